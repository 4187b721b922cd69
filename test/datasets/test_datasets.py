import gzip
import hashlib
import shutil

import pytest

from torch_kgcr import InputError, TripleIndex, read_graph, sample_queries, write_queries
from torch_kgcr.datasets import ICEWS18, NELL995, WN18RR, CoDExS, FB15k237, GraIL, PlusH, RNNLogic
from torch_kgcr.datasets.graphs import checksum


def test_text_files_are_downloaded_once_and_checked(server, tmp_path, monkeypatch):
    folder, url = server
    for name, text in {"train": "a\tr\tb\n", "valid": "b\tr\tc\n", "test": "c\ts\ta\n"}.items():
        (folder / f"{name}.txt").write_text(text)
    with pytest.raises(InputError, match="checksum of WN18RR"):
        WN18RR(tmp_path / "set", url=url)
    assert not list((tmp_path / "set/raw").iterdir())
    monkeypatch.setattr(WN18RR, "sha256", checksum(read_graph(folder)))
    dataset = WN18RR(tmp_path / "set", url=url)
    assert dataset.kg.to_frame().equals(read_graph(folder).to_frame())
    assert dataset[0].test_mask.tolist() == [False, False, True] and len(TripleIndex(dataset[0]).tails) == 2
    assert WN18RR(tmp_path / "set", url=f"{url}/gone").kg.entities == dataset.kg.entities
    assert read_graph(dataset).to_frame().equals(dataset.kg.to_frame())
    marked = WN18RR(tmp_path / "marked", url=url, pre_transform=lambda data: data.update({"mark": 7}))
    assert marked[0].mark == 7 and marked.kg.entities == dataset.kg.entities
    with pytest.raises(InputError, match="cannot download .*/gone/train.txt"):
        WN18RR(tmp_path / "other", url=f"{url}/gone")


def test_icews18_gets_its_names_from_the_id_files(server, tmp_path, monkeypatch):
    folder, url = server
    texts = {
        "train": "0    \t0  \t1\t0\t0\n",
        "valid": "1\t0\t0\t24\t0\n",
        "test": "1\t0\t1\t48\t0\n",
        "entity2id": 'A "x"\t0\nB\t1\n',
        "relation2id": "r\t0\n",
    }
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
    expected = read_graph({"train": [('A "x"', "r", "B")], "val": [("B", "r", 'A "x"')], "test": [("B", "r", "B")]})
    monkeypatch.setattr(ICEWS18, "sha256", checksum(expected))
    assert ICEWS18(tmp_path / "set", url=url).kg.to_frame().equals(expected.to_frame())


@pytest.mark.parametrize(
    ("kind", "arguments", "inside"),
    [(NELL995, (), "NELL-betae"), (PlusH, ("ICEWS18+H",), "iscqa-compl-benchmarks/new_benchmarks/ICEWS18+H")],
)
def test_archives_are_checked_and_unpacked(kind, arguments, inside, server, umls, tmp_path, monkeypatch):
    (folder, url), content = server, tmp_path / "content" / inside
    queries = sample_queries(umls, ["2p"], 10)
    write_queries(content, umls, queries)
    if kind is PlusH:
        (content / "KG_splits").mkdir()
        for name in ("train.txt", "valid.txt", "test.txt"):
            (content / name).rename(content / "KG_splits" / name)
    shutil.make_archive(folder / "all", "zip", tmp_path / "content")
    with pytest.raises(InputError, match="expected checksum"):
        kind(tmp_path / "set", *arguments, url=f"{url}/all.zip")
    monkeypatch.setattr(kind, "checksum", "sha256:" + hashlib.sha256((folder / "all.zip").read_bytes()).hexdigest())
    dataset = kind(tmp_path / "set", *arguments, url=f"{url}/all.zip")
    assert dataset.kg.to_frame().equals(umls.to_frame()) and set(dataset.queries()) == set(queries)
    assert read_graph(content).to_frame().equals(umls.to_frame())


@pytest.mark.parametrize(
    ("kind", "arguments", "source", "sizes"),
    [
        (FB15k237, (), "fb15k-237", (14_541, 237, 272_115)),
        (WN18RR, (), "wn18rr", (40_943, 11, 86_835)),
        (RNNLogic, ("umls",), "umls-rnnlogic", (135, 46, 1959)),
        (RNNLogic, ("kinship",), "kinship-rnnlogic", (104, 25, 3206)),
        (ICEWS18, (True,), "icews18", (20_840, 250, 213_304)),
        (NELL995, (), "queries/NELL-betae", (63_361, 200, 114_213)),
    ],
)
def test_real_files_in_raw_need_no_download(kind, arguments, source, sizes, data, server, tmp_path):
    raw = tmp_path.joinpath("set", *arguments * (kind is RNNLogic), "raw")
    raw.mkdir(parents=True)
    for path in (data / source).glob("*.gz"):
        plain = path.name == "test.txt.gz"
        (raw / (path.stem if plain else path.name)).write_bytes(
            gzip.decompress(path.read_bytes()) if plain else path.read_bytes()
        )
    kg = kind(tmp_path / "set", *arguments, url=server[1]).kg
    assert (kg.num_nodes, kg.num_relations, kg.train.num_edges) == sizes


def test_a_failed_checksum_leaves_the_users_file(server, tmp_path):
    folder, url = server
    (folder / "KG_data.zip").write_text("theirs")
    for kind, name in ((NELL995, "KG_data.zip"), (WN18RR, "train.txt")):
        (raw := tmp_path / kind.__name__ / "raw").mkdir(parents=True)
        (raw / name).write_text("a\tr\tb\n")
        for other in ("valid.txt", "test.txt"):
            (folder / other).write_text("b\tr\ta\n")
        with pytest.raises(InputError, match="checksum"):
            kind(raw.parent, url=f"{url}/KG_data.zip" if kind is NELL995 else url)
        assert [(path.name, path.read_text()) for path in raw.iterdir()] == [(name, "a\tr\tb\n")]


@pytest.mark.parametrize(
    ("name", "entities"), [("codex-s", 2034), ("grail/fb237_v1", 1594), ("grail/wn18rr_v1_ind", 922)]
)
def test_codex_and_grail_download_with_their_checksums(name, entities, data, server, tmp_path):
    folder, url = server
    for split in ("train", "valid", "test"):
        (folder / f"{split}.txt").write_bytes(gzip.decompress((data / name / f"{split}.txt.gz").read_bytes()))
    dataset = CoDExS(tmp_path / "d", url=url) if name == "codex-s" else GraIL(tmp_path / "d", name[6:], url=url)
    assert dataset.kg.num_nodes == entities
