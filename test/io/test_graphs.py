import gzip

import networkx as nx
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import FB15k_237

from torch_kgcr import InputError, ask, read_graph
from torch_kgcr.io import files

LINKS = [
    ("NA", "r", "nan"),
    ("null", "r_inverse", "None"),
    ("007", "r", "1e3"),
    ("7", "r", "2024-01-02"),
    ("New York", "r", "é"),
]


def names(kg):
    return list(kg.to_frame().iloc[:, :3].itertuples(index=False, name=None))


def lines(template):
    return "".join(template.format(h=h, r=r, t=t) for h, r, t in LINKS)


def read(tmp_path, name, text, **options):
    content = text if isinstance(text, bytes) else text.encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return read_graph(tmp_path / name, **{"split": False} | options)


CLEAN = {
    "g.tsv": lines("{h}\t{r}\t{t}\n"),
    "g.txt.gz": lines("{h}\t{r}\t{t}\n"),
    "marked.tsv": "\ufeffhead\trelation\ttail\n" + lines("{h}\t{r}\t{t}\n").rstrip(),
    "windows.csv": "Export of 2024\r\n\r\nObject;Note;SUBJECT;Predicate\r\n" + lines("{t};a, b, c;{h};{r}\r\n;;;\r\n"),
    "provenance.csv": "source,subject,predicate,object,type\n" + lines("web,{h},{r},{t},fact\n"),
    "cytoscape.csv": "Source,Interaction,Target\n" + lines("{h},{r},{t}\n"),
    "typed.csv": "head, relation, tail\n" + lines("{h}, {r}, {t}\n"),
    "quoted.tsv": lines('"{h}"\t"{r}"\t"{t}"\n'),
    "trailing.csv": lines("{h},{r},{t},\n"),
    "short.csv": "head,relation,tail,note\n" + lines("{h},{r},{t}\n"),
    "gap.tsv": lines("{h}\t\t{r}\t{t}\n"),
    "mac.csv": lines("{h},{r},{t}\r"),
    "timed.txt": lines("{h}\t{r}\t{t}\t24\n"),
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_file_as_people_save_it_gives_the_same_graph(name, tmp_path):
    assert names(read(tmp_path, name, CLEAN[name])) == LINKS


def test_numeric_names_keep_their_spelling(tmp_path):
    assert read(tmp_path, "g.tsv", "007\t1\t1.0\n7\t01\t1\n").entities.names == ["007", "1.0", "7", "1"]


def test_a_lone_quote_in_a_tab_separated_file_is_a_letter(tmp_path):
    assert names(read(tmp_path, "g.tsv", '"a\tr\t5" disk\nb\tr\t"c"\n')) == [('"a', "r", '5" disk'), ("b", "r", '"c"')]


def test_a_repeated_header_is_dropped_and_counted(tmp_path):
    kg = read(tmp_path, "g.csv", "head,relation,tail\na,r,b\nhead,relation,tail\nb,r,c\n")
    assert (len(names(kg)), kg.dropped["repeated_headers"]) == (2, 1)


RING = "".join(f"e{i},r,e{(i + 1) % 6}\n" for i in range(6))


@pytest.mark.parametrize(
    ("text", "message", "way_out"),
    [
        ("a\tr\tb\n\nc\tr\n", r"g.csv, line 3: expected head, relation and tail, found 2 fields", None),
        ("a,r\n" + RING, r"line 1: expected head, relation and tail, found 2", None),
        ("head,relation,tail\nParis, Texas,in,USA\n", "line 2: more than 3 fields", None),
        (RING * 50 + "a,b,c,d,e,f\n", "line 301: more than 3 fields", None),
        (RING + '"a,r,b\n', "line 7: a quote is never closed", None),
        ('"a,r,b\nc,r,d\ne",r,f\n' + RING, "runs over the next rows", None),
        ("", "is empty", None),
        ("head,relation,tail\n", "has no links", None),
        ("é,r,b\n".encode("cp1252"), "not UTF-8", None),
        ("a,r,b\n".encode("utf-16"), "not UTF-8", None),
        ("drug,effect,disease\n" + RING, "(?s)header or a link.*--columns", {"columns": ["drug", "effect", "disease"]}),
        ("head,tail,a,b\nx,y,r,s\n", "which column is the relation", {"columns": ["head", "b", "tail"]}),
        ("head,relation,tail,subject,object\na,r,b,c,d\n", "which column is the head", {"columns": [1, 2, 3]}),
        ("a,b;r,s;c\n", "--delimiter", {"delimiter": ";"}),
        (RING + "e0 ,r,e2\n", "line 7: 'e0 ' and 'e0' differ only by spaces", {"spaces": "strip"}),
        ("".join(f"{i},a,r,b{i}\n" for i in range(5)), "row numbers", {"columns": [2, 3, 4]}),
        ("a,r,b\nhead,relation,tail\nc,r,d\n", "--header 2", {"header": 2}),
    ],
)
def test_a_bad_or_ambiguous_file_names_the_cause(text, message, way_out, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "g.csv", text)
    if way_out:
        assert read(tmp_path, "g.csv", text, **way_out).num_relations == 1


def test_damaged_and_oversized_files_are_refused(tmp_path, monkeypatch):
    (tmp_path / "g.tsv.gz").write_bytes(gzip.compress(RING.encode() * 99)[:-9])
    with pytest.raises(InputError, match="g.tsv.gz is truncated"):
        read_graph(tmp_path / "g.tsv.gz")
    for name in ("g.parquet", "g.xlsx", "g.ttl"):
        with pytest.raises(InputError, match=name):
            read(tmp_path, name, "not that")
    with pytest.raises(InputError, match="no such file or folder"):
        read_graph(tmp_path / "absent")
    monkeypatch.setattr(files, "_ALWAYS_ALLOWED", 2**20)
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        read(tmp_path, "bomb.csv.gz", "a,r,b\n" * 10**6)


def test_splits_that_meet_names_in_different_orders_share_ids(tmp_path):
    for name, text in {
        "train.tsv": "a\tr\tb\n",
        "dev.csv": "tail,relation,head\na,s,c\n",
        "test.txt": "b\tr\tc",
    }.items():
        (tmp_path / name).write_text(text)
    kg = read_graph(tmp_path)
    assert kg.to_frame().to_numpy().tolist() == [
        ["a", "r", "b", "train"],
        ["c", "s", "a", "val"],
        ["b", "r", "c", "test"],
    ]
    for exported in (kg.to_frame(), kg.to_networkx()):
        assert read_graph(exported).to_frame().equals(kg.to_frame())


def test_parquet_excel_and_python_objects(tmp_path):
    frame = pd.DataFrame(LINKS, columns=["Source", "Relation", "Target"]).assign(weight=1.5).iloc[:, ::-1]
    frame.to_parquet(tmp_path / "g.parquet")
    with pd.ExcelWriter(tmp_path / "g.xlsx") as book:
        pd.DataFrame({"About": ["an export"]}).to_excel(book, sheet_name="notes", index=False)
        frame.to_excel(book, sheet_name="links", startrow=2, startcol=1, index=False)
    graph = nx.MultiDiGraph([(h, t, {"relation": r}) for h, r, t in LINKS])
    for source in (
        tmp_path / "g.parquet",
        tmp_path / "g.xlsx",
        frame,
        LINKS,
        iter(LINKS),
        graph,
        pd.DataFrame(LINKS, columns=list("abc")),
    ):
        assert names(read_graph(source, split=False)) == LINKS
    with pytest.raises(InputError, match="row 2: expected head, relation and tail, found 2"):
        read_graph([("a", "r", "b"), ("a", "r", None)])


def test_pyg_graphs_keep_their_ids_and_masks():
    data = Data(edge_index=torch.tensor([[2, 0], [1, 1]]), edge_type=torch.tensor([1, 0]), num_nodes=4)
    assert names(read_graph(data, split=False)) == [("2", "1", "1"), ("0", "0", "1")]
    hetero = HeteroData(author={"num_nodes": 1}, paper={"num_nodes": 2})
    hetero["author", "writes", "paper"].edge_index = torch.tensor([[0], [1]])
    cites = hetero["paper", "cites", "paper"]
    cites.edge_index = torch.tensor([[0, 1], [1, 0]])
    cites.train_mask, cites.test_mask = torch.tensor([True, False]), torch.tensor([False, True])
    assert read_graph(hetero).to_frame().to_numpy().tolist() == [
        ["author:0", "writes", "paper:1", "train"],
        ["paper:0", "cites", "paper:1", "train"],
        ["paper:1", "cites", "paper:0", "test"],
    ]


def test_rdf_keeps_iris_literals_and_blank_nodes(tmp_path):
    turtle = '@prefix ex: <http://ex.org/> .\nex:a ex:r [ ex:s "x y", "x"@EN ] ; a ex:T, <http://other.org/T> .'
    kg = read(tmp_path, "g.ttl.gz", turtle)
    assert set(kg.entities) == {"http://ex.org/a", "_:b0", "x y", '"x"@en', "http://ex.org/T", "http://other.org/T"}
    assert [answer.entity for answer in ask(kg, 'SELECT ?x { ?x :r/:s "x"@en ; a <http://ex.org/T> }')] == [
        "http://ex.org/a"
    ]
    with pytest.raises(InputError, match="'T' could be <http://ex.org/T> or <http://other.org/T>"):
        ask(kg, "SELECT ?x { ?x a :T }")
    assert names(read(tmp_path, "g.nt", "<urn:a> <urn:r> <urn:b> .\r\n")) == [("urn:a", "urn:r", "urn:b")]


def test_a_temporal_split_keeps_each_links_first_time(tmp_path):
    rows = [f"e{i % 3},r{i // 9},e{i // 3 % 3},2024-01-{i + 1:02}" for i in range(19)]
    rows[18] = "e1,r0,new,2024-01-19"
    text = "\n".join(["head,relation,tail,date", "e0,r0,e0,2024-02-01", *reversed(rows)])
    kg = read(tmp_path, "g.csv", text, temporal=True)
    assert names(kg) == [tuple(row.split(",")[:3]) for row in rows[:18]]
    assert (kg.train.num_edges, kg.dropped["duplicate_rows"], kg.dropped["late_links_with_unseen_names"]) == (15, 1, 1)
    with pytest.raises(InputError, match="line 2: cannot order the time '01/02/2024'"):
        read(tmp_path, "g.csv", text.replace("2024-02-01", "01/02/2024"), temporal=True)


def test_icews18_by_time_is_the_plus_h_graph(data):
    ours, theirs = read_graph(data / "icews18", temporal=True), read_graph(data / "queries/ICEWS18+H")
    for split in ("train", "val", "test"):
        assert torch.equal(ours.split(split).edge_index, theirs.split(split).edge_index)
        assert torch.equal(ours.split(split).edge_type, theirs.split(split).edge_type)
    assert ours.relations == theirs.relations


def test_a_split_column_is_kept(tmp_path):
    text = "head,relation,tail,Split\na,r,b,Train\nb,r,c,dev\nc,r,a,test\n"
    assert read(tmp_path, "g.csv", text, split=True).to_frame()["split"].tolist() == ["train", "val", "test"]
    with pytest.raises(InputError, match="line 4: unknown split 'tset'"):
        read(tmp_path, "g.csv", text.replace("test", "tset"))


def test_rel_link_pred_data_keeps_its_splits_and_loses_its_inverses():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), edge_type=torch.tensor([0, 1]), num_nodes=4)
    for tail, stem in enumerate(("train", "valid", "test"), start=1):
        data[f"{stem}_edge_index"], data[f"{stem}_edge_type"] = torch.tensor([[0], [tail]]), torch.tensor([0])
    rows = read_graph(data).to_frame().to_numpy().tolist()
    assert rows == [["0", "0", "1", "train"], ["0", "0", "2", "val"], ["0", "0", "3", "test"]]


def test_a_pyg_dataset_that_loads_one_split_gives_all_three(tmp_path):
    (tmp_path / "raw").mkdir()
    for stem, text in {"train": "a\tr\tb\nb\tr\tc\n", "valid": "c\tr\ta\n", "test": "a\ts\tc\n"}.items():
        (tmp_path / "raw" / f"{stem}.txt").write_text(text)
    train, val, test = (FB15k_237(str(tmp_path), split) for split in ("train", "val", "test"))
    rows = [["0", "0", "1", "train"], ["1", "0", "2", "train"], ["2", "0", "0", "val"], ["0", "1", "2", "test"]]
    for source in (train, test, (train, val, test), {"train": train, "val": val, "test": test}):
        assert read_graph(source).to_frame().to_numpy().tolist() == rows
    assert train[0].num_edges == 2  # The caller's dataset still holds its own split.


@pytest.mark.parametrize("part", [pd.DataFrame(LINKS), LINKS, pd.DataFrame(LINKS).to_numpy(), nx.path_graph(3), Data()])
def test_a_list_of_tables_is_not_a_list_of_triples(part):
    with pytest.raises(InputError, match="a list of 2 graphs or tables; join them"):
        read_graph([part, part])
