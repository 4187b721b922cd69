"""A table is read as it is meant, or refused with an option that then reads it so."""

import bz2
import json
import lzma
import random
import re
import zipfile

import networkx as nx
import pandas as pd
import pytest

from torch_kgcr import InputError, read_graph

ENTITIES = ["zinc", "Köln", "flu", "TP53", "Zoë", "cold", "fever", "aspirin"]
EVERY = [(h, r, t) for h in ENTITIES for r in ("binds", "causes", "treats") for t in ENTITIES]
LINKS = random.Random(0).sample(EVERY, 36)
PAIRS = sorted({(h, "link", t) for h, _, t in LINKS})
SPLIT = ["train"] * 24 + ["val"] * 4 + ["test"] * 8


def rows(template, header="", links=LINKS):
    labels = [
        {"odd": 0, "sign": -1, "flag": False, "verdict": "incorrect", "mark": ""},
        {"odd": 1, "sign": 1, "flag": True, "verdict": "correct", "mark": "x"},
    ]
    lines = [template.format(h=h, r=r, t=t, i=i, split=SPLIT[i], **labels[i % 2]) for i, (h, r, t) in enumerate(links)]
    return "\n".join([header] * bool(header) + lines) + "\n"


def names(kg):
    return sorted(kg.to_frame().iloc[:, :3].itertuples(index=False, name=None))


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


TSV = rows("{h}\t{r}\t{t}")
READ = {
    "neo4j.csv": rows("{h},{t},{r}", ":START_ID,:END_ID,:TYPE"),
    "spaces.csv": rows("{h},{t},{r},0.5", ":START_ID(Thing),:END_ID(Thing),:TYPE,weight:float"),
    "apoc.csv": rows(",,,{h},{t},{r}", "_id,_labels,name,_start,_end,_type\n1,:Drug,zinc,,,"),
    "links.jsonl": "".join(json.dumps({"head": h, "relation": r, "tail": t, "by": [1]}) + "\n" for h, r, t in LINKS),
    "lists.ndjson": "".join(json.dumps(link) + "\n" for link in LINKS),
    "spaces.txt": rows("{h} {r}  {t}"),
    "named.txt": rows("{h} {t} {r}", "head tail relation"),
    "g.tsv.bz2": bz2.compress(TSV.encode()),
    "g.tsv.xz": lzma.compress(TSV.encode()),
    "gephi.csv": rows("{h},{t},Directed,{r}", "Source,Target,Type,Label"),
    "all_true.csv": rows("{h},{r},{t},1", "head,relation,tail,label"),
    "no_split.csv": rows("{h},{r},{t},1.{i}", "head,relation,tail,fold_change"),
    "typed.csv": rows("{h},thing,{r},{t},thing", "head,head_type,relation,tail,tail_type"),
}


@pytest.mark.parametrize("name", READ)
def test_what_cannot_mean_anything_else_is_read(name, tmp_path):
    assert names(read_graph(write(tmp_path / name, READ[name]))) == sorted(LINKS)


TRUE = LINKS[1::2]
TYPED = [(f"drug:{i % 6}", "hits", f"protein:{i // 6}") for i in range(36)]
BY_TYPE = "".join(f"drug,{i % 6},hits,protein,{i // 6}\n" for i in range(36))
THREE_TYPES = "x_type,head,relation,y_type,tail,rel_type\n" + BY_TYPE.replace("\n", ",a\n")
MARKED = rows("{h},{r},{t},{mark}", "head,relation,tail,use")
REFUSED = {
    "label": (rows("{h},{r},{t},{sign}", "head,relation,tail,label"), "--where label=1", TRUE),
    "label or relation": (rows("{h},{r},{t},{odd}", "source,interaction,target,label"), "--where label=1", TRUE),
    "any flag": (rows("{h},{r},{t},{flag}", "head,relation,tail,checked"), "--where checked=true", TRUE),
    "negated": (rows("{h},{r},{t},{flag}", "head,relation,tail,negated"), "--where negated=false", LINKS[::2]),
    "a verdict": (rows("{h},{r},{t},{verdict}", "head,relation,tail,review"), "--where review=correct", TRUE),
    "marked": (MARKED.replace("use", "negated", 1), "--where negated=", LINKS[::2]),
    "qualifier": (MARKED.replace(",x", ",NOT"), "--where use=", LINKS[::2]),
    "marked as test": (MARKED.replace(",x", ",test"), "--ignore use", LINKS),
    "no split": (rows("{h},{r},{t},train", "head,relation,tail,by").replace("train", "bus", 9), "--ignore by", LINKS),
    "short splits": (rows("{h},{r},{t},{split:.2}", "head,relation,tail,use"), "--ignore use", LINKS),
    "namespaces": ("head_ns,head,relation,tail_ns,tail\n" + BY_TYPE, "--entity-types head_ns,tail_ns", TYPED),
    "three types": (THREE_TYPES, "--entity-types x_type,y_type", TYPED),
    "no header": (rows("{h}\t{r}\t{t}\t{sign}"), "--where 4=1", TRUE),
    "a flag of no account": (rows("{h},{r},{t},{odd}", "head,relation,tail,old"), "--ignore old", LINKS),
    "types": ("head_type,head,relation,tail_type,tail\n" + BY_TYPE, "--entity-types head_type,tail_type", TYPED),
    "kinds": ("from_kind,from_id,rel,to_kind,to_id\n" + BY_TYPE, "--entity-types from_kind,to_kind", TYPED),
    "relation last": (rows("{h}\t{t}\t{r}"), "--columns 1,3,2", LINKS),
    "relation first": (rows("{r}\t{h}\t{t}"), "--columns 2,1,3", LINKS),
    "own header": (rows("{h},{r},{t}", "Drug (name),Effect,Disease/Gene"), "--header 1 --columns 1,2,3", LINKS),
    "two texts": (rows("{h},{t},{r},web", "source,target,type,origin"), "--columns source,type,target", LINKS),
    "weight": (rows("{h},{t},0.{i}", "source,target,weight"), "--columns source,target", PAIRS),
    "bare weight": (rows("{h} {t} 0.{i}"), "--columns 1,2", PAIRS),
    "pairs": (rows("{h}\t{t}"), "--columns 1,2", PAIRS),
    "windows": (rows("{h},{r},{t}").encode("cp1252"), "--encoding cp1252", LINKS),
    "unicode text": (TSV.encode("utf-16"), "--encoding utf-16", LINKS),
    "four words": (rows("{h} {r} {t} 0.{i}"), "--delimiter space", LINKS),
}  # fmt: skip


@pytest.mark.parametrize("case", REFUSED)
def test_the_option_that_a_refusal_names_reads_the_file_rightly(case, cli, tmp_path, monkeypatch):
    content, option, expected = REFUSED[case]
    path, graphs = write(tmp_path / "g.csv", content), []
    assert re.search(re.escape(option) + r"(?![\w=]|,\w)", cli.error("info", path))
    monkeypatch.setattr("torch_kgcr.workflows.inspection.graph_health", lambda kg: graphs.append(kg) or {})
    cli("info", path, *option.split(), "--json")
    assert names(graphs[0]) == sorted(expected)


def test_a_refusal_shows_the_first_rows_as_they_would_be_read(tmp_path):
    with pytest.raises(InputError, match=re.escape(repr((LINKS[0][0], LINKS[0][2], LINKS[0][1])))):
        read_graph(write(tmp_path / "g.tsv", rows("{h}\t{t}\t{r}")))


def test_rows_and_columns_that_are_left_out_are_counted(tmp_path):
    path = write(tmp_path / "g.csv", rows("{h},{r},{t},{odd},0.{i}", "head,relation,tail,label,weight"))
    kg = read_graph(path, where={"label": 1})
    assert (kg.dropped["rows_where_label_is_not_1"], kg.notes) == (18, ["Columns not read: weight."])
    with pytest.raises(InputError, match="unknown label 'yes'; choose from"):
        read_graph(path, where={"label": "yes"})


def test_only_some_files_of_a_folder_need_have_labels(tmp_path):
    write(tmp_path / "train.txt", rows("{h}\t{r}\t{t}", links=LINKS[:30]))
    write(tmp_path / "test.txt", rows("{h}\t{r}\t{t}\t{sign}", links=LINKS[30:]))
    assert names(read_graph(tmp_path, where={4: 1})) == sorted(LINKS[:30] + LINKS[31::2])


def test_neo4js_id_spaces_keep_entities_apart(tmp_path):
    path = write(tmp_path / "g.csv", ":START_ID(Person),:END_ID(Film),:TYPE\n1,1,made\n")
    assert names(read_graph(path, split=False)) == [("Person:1", "made", "Film:1")]


def test_integer_ids_that_became_floats_are_the_same_entities(tmp_path):
    frame = pd.DataFrame({"head": [7, 8], "relation": "r", "tail": [8.0, 7.0]})
    frame.to_parquet(tmp_path / "g.parquet")
    frame.to_csv(tmp_path / "g.csv", index=False)
    for source in (frame, tmp_path / "g.parquet", tmp_path / "g.csv"):
        assert read_graph(source, split=False).entities.names == ["7", "8"]


def test_a_quoted_name_may_have_several_lines(tmp_path):
    path = write(
        tmp_path / "g.csv", 'head,relation,tail\r\nshop,at,"1 Main St\r\nSpringfield, IL, USA"\r\nshop,sells,tea'
    )
    assert names(read_graph(path, split=False))[0] == ("shop", "at", "1 Main St\nSpringfield, IL, USA")


def follows(kg):
    return kg.to_frame().to_numpy().tolist() == [[*link, split] for link, split in zip(LINKS, SPLIT, strict=True)]


def split_files(folder, stems, template="{h}\t{r}\t{t}"):
    for stem, split in zip(stems, ("train", "val", "test"), strict=True):
        write(folder / stem, rows(template, links=[x for x, s in zip(LINKS, SPLIT, strict=True) if s == split]))


@pytest.mark.parametrize(
    "stems", [("train.tsv", "eval.tsv", "test_set.tsv"), ("kg_train.txt", "kg-valid.txt", "kg_test_triples.txt")]
)
def test_files_that_say_their_split_are_followed_in_a_folder_or_a_zip(stems, tmp_path):
    split_files(tmp_path / "graph", stems)
    write(tmp_path / "graph/README.txt", "About")
    with zipfile.ZipFile(tmp_path / "graph.zip", "w") as archive:
        for stem in stems:
            archive.write(tmp_path / "graph" / stem, f"graph/{stem}")
    assert follows(read_graph(tmp_path / "graph")) and follows(read_graph(tmp_path / "graph.zip"))


def test_a_zip_of_one_file_is_that_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "g.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("links.tsv", TSV)
        archive.writestr("__MACOSX/._links.tsv", "")
    assert names(read_graph(tmp_path / "g.zip")) == sorted(LINKS)


@pytest.mark.parametrize(
    "stems",
    [
        ("train.tsv", "a.tsv", "b.tsv"),
        ("train.tsv", "valid.tsv", "test_2024.tsv"),
        ("train.tsv", "valid.tsv", "testA.tsv"),
        ("train.tsv", "valid.dat", "tst.dat"),
    ],
)
def test_a_file_that_may_be_a_split_is_not_passed_over(stems, tmp_path):
    split_files(tmp_path, stems)
    with pytest.raises(InputError, match="cannot tell whether .* is a split"):
        read_graph(tmp_path)


def test_a_folders_other_tables_are_named_and_its_programs_and_false_links_are_not(tmp_path):
    split_files(tmp_path, ("train.tsv", "valid.tsv", "extra.tsv"))
    for name in ("test.py", "test_neg.txt"):
        write(tmp_path / name, TSV)
    assert read_graph(tmp_path).notes == ["Files not read: extra.tsv."]


def test_nested_fields_and_a_split_column_that_holds_nothing_out_are_named(tmp_path):
    assert read_graph(write(tmp_path / "g.jsonl", READ["links.jsonl"])).notes == ["Columns not read: by."]
    path = write(tmp_path / "g.csv", rows("{h},{r},{t},train", "head,relation,tail,split"))
    assert "--ignore split" in read_graph(path).notes[0]


def test_the_labels_of_a_networkx_graph_count_as_a_tables_do():
    graph = nx.MultiDiGraph([(h, t, {"relation": r, "label": i % 2}) for i, (h, r, t) in enumerate(LINKS)])
    with pytest.raises(InputError, match="--where label=1"):
        read_graph(graph)
    assert names(read_graph(graph, where={"label": 1}, split=False)) == sorted(TRUE)


def test_a_split_column_is_followed_or_refused(tmp_path):
    text = rows("{h},{r},{t},{split}", "head,relation,tail,usage")
    assert follows(read_graph(write(tmp_path / "g.csv", text)))
    numbers = text.replace("usage", "split").replace("train", "0").replace("val", "1").replace("test", "2")
    with pytest.raises(InputError, match="--splits 0,1,2"):
        read_graph(write(tmp_path / "g.csv", numbers))
    assert follows(read_graph(tmp_path / "g.csv", splits=[0, 1, 2]))
    assert (
        read_graph(write(tmp_path / "g.csv", rows("{h},{r},{t},train", "head,relation,tail,split"))).test.num_edges == 0
    )
    with pytest.raises(InputError, match="Leave out --temporal"):
        read_graph(
            write(tmp_path / "g.csv", rows("{h},{r},{t},{split},{i}", "head,relation,tail,split,time")), temporal=True
        )


def test_an_openke_folder_has_the_relation_last_and_its_names_apart(tmp_path):
    relations = ["binds", "causes", "treats"]
    for stem, split in (("train", "train"), ("valid", "val"), ("test", "test")):
        ids = [
            f"{ENTITIES.index(h)} {ENTITIES.index(t)} {relations.index(r)}\n"
            for (h, r, t), part in zip(LINKS, SPLIT, strict=True)
            if part == split
        ]
        write(tmp_path / f"{stem}2id.txt", f"{len(ids)}\n" + "".join(ids))
    assert read_graph(tmp_path).num_relations == read_graph(tmp_path / "train2id.txt").num_relations == 3
    for kind, known in (("entity", ENTITIES), ("relation", relations)):
        write(tmp_path / f"{kind}2id.txt", f"{len(known)}\n" + "".join(f"{x}\t{i}\n" for i, x in enumerate(known)))
    assert follows(read_graph(tmp_path))
    write(tmp_path / "test2id.txt", "9\n0 1 2\n")
    with pytest.raises(InputError, match="test2id.txt is truncated"):
        read_graph(tmp_path)


def test_two_forms_of_an_accent_are_one_name_and_other_look_alikes_are_pointed_out(tmp_path):
    kg = read_graph(write(tmp_path / "g.tsv", TSV + "Ko\u0308ln\tBINDS\tzinc.\n"))
    assert set(kg.entities) == {*ENTITIES, "zinc."}
    assert [note.split(": ")[1] for note in kg.notes] == ["'binds' and 'BINDS'.", "'zinc' and 'zinc.'."]
