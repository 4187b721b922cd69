"""A table is read by its structure. Where that leaves a choice, every line of the advice works as it stands."""

import re
import shlex

import pandas as pd
import pytest

from torch_kgcr import InputError, ask, read_graph
from torch_kgcr.cli.info import info


def links(kg):
    return sorted(" ".join(link) for link in kg.to_frame().iloc[:, :3].itertuples(index=False))


@pytest.fixture
def write(tmp_path):
    def to_file(*lines, name="g.csv"):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / name

    return to_file


@pytest.fixture
def read(monkeypatch):
    """Reads a graph with the options of a command line."""
    graphs = []

    def only_read(source, **reading):
        graphs.append(read_graph(source, split=False, **reading))
        raise StopIteration

    def run(*arguments):
        with pytest.raises(StopIteration), info.make_context("info", list(map(str, arguments))) as context:
            info.invoke(context)
        return graphs.pop()

    monkeypatch.setattr("torch_kgcr.workflows.info", only_read)
    return run


@pytest.fixture
def advice(cli, read):
    """Follows each line of a refusal. Gives the graph by the line's options, and checks the line's count of rows."""

    def follow(*arguments):
        graphs = {}
        for options, outcome in re.findall(r"(?m)^  (--.*?)  # (.*)", cli.error("info", *arguments)):
            kg = graphs[options] = read(*arguments, *shlex.split(options))
            if count := re.match(r"(\d+) rows?\b(?! to train)", outcome):
                assert kg.full.num_edges + kg.dropped["duplicate_rows"] == int(count[1]), options
        return graphs

    return follow


USES = ["a uses x", "c uses y"]
PAIRS = ["aspirin link flu", "ibuprofen link flu", "zinc link cold"]
BINDS = ["aspirin binds COX1", "ibuprofen binds COX2", "zinc binds COX1"]


def verdicts(header, true, false):
    return [header, f"a,uses,x,{true}", f"b,uses,y,{false}", f"c,uses,y,{true}"]


ASKED = {
    "any words": (verdicts("source,relation,target,Urteil", "gut", "schlecht"), "--where Urteil=gut", USES),
    "a flag of either sense": (verdicts("head,relation,tail,revoked", False, True), "--where revoked=false", USES),
    "spaces": (verdicts("head,relation,tail,Peer review", "is ok", "no"), "--where 'Peer review=is ok'", USES),
    "a date or none": (verdicts("head,relation,tail,withdrawn", "", "2024-01-02"), "--where withdrawn=", USES),
    "a label with a role's name": (verdicts("head,relation,tail,target", 1, 0), "--where target=1", USES),
    "other names": (
        [*verdicts("user,verb,tool,state", "on", "off"), "d,uses,x,off"],
        "--columns user,verb,tool --where state=on",
        USES,
    ),
    "two marks": (
        ["head,relation,tail,state,by", "a,uses,x,on,ann", "b,uses,y,off,ann", "c,uses,y,on,bob"],
        "--where state=on --ignore by",
        USES,
    ),
    "one denial in all rows": (["head,relation,tail,holds", "a,uses,x,0", "c,uses,y,0"], "--ignore holds", USES),
    "provenance": (
        ["drug,relation,target,source", "aspirin,binds,COX1,db1", "ibuprofen,binds,COX2,db2", "zinc,binds,COX1,db1"],
        "--columns drug,relation,target",
        BINDS,
    ),
    "provenance beside ids": (
        ["source,cid,relation,target", "db1,2244,binds,COX1", "db2,3672,binds,COX2", "db1,5090,binds,COX1"],
        "--columns cid,relation,target",
        ["2244 binds COX1", "3672 binds COX2", "5090 binds COX1"],
    ),
    "a score": (
        ["Export", "drug,disease,score", "aspirin,flu,0.9", "ibuprofen,flu,0.4", "zinc,cold,0.3"],
        "--columns drug,disease",
        PAIRS,
    ),
    "a bare score": (["aspirin,flu,0.9", "ibuprofen,flu,0.4", "zinc,cold,0.3"], "--columns 1,2", PAIRS),
    "a bare count": (["aspirin,flu,90", "ibuprofen,flu,41", "zinc,cold,33"], "--columns 1,2", PAIRS),
    "a header of three words": (
        ["drug,effect,protein", *(link.replace(" ", ",") for link in BINDS)],
        "--header 1 --columns 1,2,3",
        BINDS,
    ),
    "paired columns": (
        ["kind,a_key,a_db,b_key,b_db", "binds,10,p,21,q", "binds,21,q,32,q", "hits,10,p,32,q"],
        "--columns a_key,kind,b_key",
        ["10 binds 21", "10 hits 32", "21 binds 32"],
    ),
    "a null": (["a,uses,x", r"\N,uses,x", "c,uses,y"], r"--missing-values '\N'", USES),
    "a repeated marker": (["a,uses,x", "NULL,uses,x", "b,uses,NULL", "c,uses,y"], "--missing-values NULL", USES),
    "a word among ids": (["1,r,2", "2,r,3", "3,r,NA"], "--missing-values NA", ["1 r 2", "2 r 3"]),
    "ragged rows": (
        ["a\tuses\tx", "c\tuses\ty\tsince\t2012", "d\tuses\ty"],
        "--columns 1,2,3 --ignore 4,5",
        [*USES, "d uses y"],
    ),
    "a late wide row": (
        [*["a\tuses\tx"] * 300, "c\tuses\ty\tsince\t2012\t2013"],
        "--columns 1,2,3 --ignore 4,5,6",
        USES,
    ),
    "quotes of both kinds": (['"Big" Day|by|a', '"Up"|by|b'], "--quotes keep", ['"Big" Day by a', '"Up" by b']),
}


@pytest.mark.parametrize("case", ASKED)
def test_every_choice_works_and_one_is_right(case, advice, write):
    lines, options, expected = ASKED[case]
    assert links(advice(write(*lines))[options]) == expected


def test_a_column_of_three_values_may_be_a_split(advice, write):
    path = write("head,relation,tail,part", "a,r,b,fit", "b,r,c,fit", "c,r,a,tune", "a,r,c,final")
    assert advice(path)["--splits fit,tune,final"].to_frame()["split"].tolist() == ["train", "train", "val", "test"]


def test_a_verdict_with_typing_errors_still_has_few_values():
    states = ["on", "off"] * 100 + [f"typo {i}" for i in range(12)]
    frame = pd.DataFrame({"head": range(212), "relation": "r", "tail": "t", "state": states})
    with pytest.raises(InputError, match="--where state=on  # 100 rows"):
        read_graph(frame)


def test_where_keeps_each_value_that_it_is_given(read, write):
    path = write("head,relation,tail,denied", "a,uses,x,False", "b,uses,y,True", "c,uses,y,")
    kg = read(path, "--where", "denied=false", "--where", "denied=")
    assert links(kg) == links(read_graph(path, split=False, where={"denied": [False, ""]})) == USES
    assert kg.dropped["rows_where_denied_is_not_false_or_blank"] == 1
    with pytest.raises(InputError, match="unknown denied 'flase'"):
        read_graph(path, where={"denied": ["flase", ""]})


def test_an_empty_relation_column_gets_the_advice_for_its_own_ends(cli, read, write):
    path = write("source,relation,target", "a,,x", "c,,y")
    assert "pass --columns source,target" in cli.error("info", path)
    assert links(read(path, "--columns", "source,target")) == ["a link x", "c link y"]


def test_rows_with_a_blank_name_are_left_out_on_request(cli, read, write):
    path = write("a,uses,x", "b,uses,", "c,uses,y")
    assert "the 1 row with a blank, pass --missing-values ''" in cli.error("info", path)
    assert links(read(path, "--missing-values", "")) == USES


PRIMEKG = "relation,display_relation,x_index,x_id,x_type,x_name,x_source,y_index,y_id,y_type,y_name,y_source"
UNASKED = {
    "kgx": (
        [
            "id,subject,predicate,object,category,negated,provided_by",
            "1,a,uses,x,A,False,p",
            "2,b,uses,y,A,True,q",
            "3,c,uses,y,B,,q",
        ],
        USES,
    ),
    "primekg": (
        [PRIMEKG, "ppi,binds,0,7,gene,G,NCBI,1,7,drug,D,DB", "ppi,blocks,1,7,drug,D,DB,0,7,gene,G,NCBI"],
        ["0 ppi 1", "1 ppi 0"],
    ),
    "our predictions": (["head,relation,tail,score,reasons,rules", "a,uses,x,1,p,", "c,uses,y,0,q,r"], USES),
    "measurements": (
        ["source,relation,target,weight,seen", "a,uses,x,0.5,2020-01-01", "c,uses,y,0.7,2021-01-01"],
        USES,
    ),
    "provenance beside a subject": (["subject,predicate,object,source", "a,uses,x,web", "c,uses,y,book"], USES),
    "ends that share names": (
        ["source,type,target,paper", *(f"e{i},r,e{i + 1},doi{i}" for i in range(4))],
        [f"e{i} r e{i + 1}" for i in range(4)],
    ),
    "a stray word among weights": (
        ["source,relation,target,weight", "a,uses,x,n/a", *(f"a{i},uses,x,0.{i}" for i in range(10))],
        ["a uses x", *(f"a{i} uses x" for i in range(10))],
    ),
    "a space after each comma": (
        ["a, uses, x", 'c, uses,"y,z"', 'd, uses, "y, z"'],
        ["a uses x", "c uses y,z", "d uses y, z"],
    ),
    "a quote in a name": (
        [*["Big Day|by|a"] * 300, '"Big" Day|by|b', 'Rome, Ohio|by|5" Cy'],
        ['"Big" Day by b', "Big Day by a", 'Rome, Ohio by 5" Cy'],
    ),
    "CSV's own quotes": (['"""Big"" Day",by,"a,""b"" c"', '5" disk,by,b'], ['"Big" Day by a,"b" c', '5" disk by b']),
}


@pytest.mark.parametrize("case", UNASKED)
def test_a_published_layout_or_the_only_reading_is_read_unasked(case, write):
    lines, expected = UNASKED[case]
    assert links(read_graph(write(*lines), split=False)) == expected


def test_a_column_that_a_published_layout_lacks_is_asked_about(advice, write):
    path = write("id,subject,predicate,object,state", "1,a,uses,x,on", "2,b,uses,y,off", "3,c,uses,y,on")
    assert links(advice(path)["--where state=on"]) == USES


def test_years_with_a_leading_zero_are_numbers_and_months_are_not(advice, write):
    years = [*range(1981, 1999), 966, 2001]
    rows = [f"e{i % 4}\tr\tf{i % 5}\tsince\t{year:04}" for i, year in enumerate(years)]
    kg = advice(write(*rows), "--temporal")["--columns 1,2,3"]
    assert kg.to_frame().iloc[0].tolist() == ["e2", "r", "f3", "train"]  # The link of the year 966.
    months = [f"a{i},r,b,{month}" for i, month in enumerate(["0115", "1214", "0215"])]
    with pytest.raises(InputError, match="may be a number or a date"):
        read_graph(write(*months), temporal=True)


def test_held_out_links_of_another_graph_are_not_set_against_train(advice, write, tmp_path):
    for name, row in {"train": "a\tr\tb", "msg": "x\tr\ty", "valid": "y\tr\tx", "test": "x\tr\tx"}.items():
        write(row, name=f"{name}.txt")
    kg = advice(tmp_path)["--splits msg.txt,valid.txt,test.txt"]
    assert kg.to_frame().to_numpy().tolist() == [
        ["x", "r", "y", "train"],
        ["y", "r", "x", "val"],
        ["x", "r", "x", "test"],
    ]
    assert read_graph(tmp_path, splits=["msg.txt", "-", "test.txt"]).notes == ["Files not read: train.txt, valid.txt."]


def test_a_folders_table_that_holds_no_links_is_no_split(write, tmp_path):
    write("a\tr\tb", name="train.txt")
    write("a\tred\tround", "b\tblue\tflat", name="Merkmale.tsv")
    write("r\trelates\tto anything", name="Kanten.tsv")
    assert read_graph(tmp_path, split=False).notes == []


GRAPH = ["head,relation,tail", "D1,treats,S1", "D2,treats,S2"]
NAMES = {"D1": "Aspirin", "D2": "Zinc", "S1": "Flu"}
TYPES = {"D1": ("drug",), "D2": ("drug",), "S1": ("disease",)}
NAME_TABLES = {
    "two types": (
        ["id,name,type,category", "D1,Aspirin,pill,drug", "D2,Zinc,salt,drug", "S1,Flu,,disease"],
        "id,name,category",
    ),
    "a type in another word": (
        ["id,name,Gattung,type", "D1,Aspirin,drug,x", "D2,Zinc,drug,y", "S1,Flu,disease,z"],
        "id,name,Gattung",
    ),
    "two ids": (
        ["old_id,new_id,name,type", "D2,D1,Aspirin,drug", "S1,D2,Zinc,drug", "S2,S1,Flu,disease"],
        "new_id,name,type",
    ),
    "no header": (["D1,Aspirin,drug", "D2,Zinc,drug", "S1,Flu,disease"], "1,2,3"),
}


@pytest.mark.parametrize("case", NAME_TABLES)
def test_every_choice_for_a_table_of_names_works_and_one_is_right(case, advice, write):
    lines, columns = NAME_TABLES[case]
    entities = advice(write(*GRAPH), "--names", write(*lines, name="n.csv"))[f"--name-columns {columns}"].entities
    assert (entities.display, entities.types) == (NAMES, TYPES)


def test_the_advice_for_types_and_for_relation_names_works(advice, write):
    kinds = write("D1,drug,a", "D2,drug,a", "S1,disease,b", name="t.csv")
    assert advice(write(*GRAPH), "--types-file", kinds)["--type-columns 1,2"].entities.types == TYPES
    choices = advice(write(*GRAPH), "--relation-names", write("treats,heals,heilt", name="r.csv"))
    assert choices["--relation-name-columns 1,3"].relations.display == {"treats": "heilt"}


def test_kgx_nodes_have_their_type_in_category_and_other_columns_are_named(write):
    path = write("id,category,name,type", "D1,biolink:Drug,Aspirin,SO:1", "S1,biolink:Disease,Flu,", name="n.csv")
    kg = read_graph(write(*GRAPH), split=False, names=path)
    assert kg.entities.types == {"D1": ("biolink:Drug",), "S1": ("biolink:Disease",)}
    assert kg.notes == [f"Columns of {path} not read: type."]


def test_a_column_that_refers_to_other_rows_is_no_second_id(advice, write):
    path = write("key,name,parent", "D1,Aspirin,S1", "D2,Zinc,S1", "S1,Flu,S2", name="n.csv")
    choices = advice(write(*GRAPH), "--names", path)
    assert list(choices) == ["--name-columns key,name,parent", "--name-columns key,name"]
    assert choices["--name-columns key,name"].entities.display == NAMES


def test_the_advice_on_quotes_works_for_a_table_of_names(advice, write):
    path = write("id,name", 'D1,"Big" Day', 'D2,"Up"', name="n.csv")
    assert advice(write(*GRAPH), "--names", path)["--quotes keep"].entities.display == {"D1": '"Big" Day', "D2": '"Up"'}


def test_a_name_with_the_delimiter_in_it_is_not_cut(write):
    path = write("id,name", "D1,Aspirin, plain", "D2,Zinc", name="n.csv")
    with pytest.raises(InputError, match="n.csv, line 2: more than 2 fields"):
        read_graph(write(*GRAPH), split=False, names=path)


def test_ids_names_and_types_are_found_in_any_form_of_an_accent_and_any_case(write):
    graph = write("head,relation,tail", "Zo\u00eb,knows,p2", "p2,knows,p3")
    names = write("id,name,type", "Zoe\u0308,Zoe\u0308 B,PERSON", "p2,Rene\u0301,person", "p3,Cy,person", name="n.csv")
    kg = read_graph(graph, split=False, names=names)
    assert [answer.entity for answer in ask(kg, 'SELECT ?x { ?x :knows "Ren\u00e9"; a :person }')] == ["Zo\u00eb"]
    assert kg.entities.index("Zo\u00eb B") == kg.entities.index("Zoe\u0308 B") == kg.entities.index("Zoe\u0308") == 0


def test_curly_quotes_find_their_entity_and_are_pointed_out_among_links(write):
    graph = write("head,relation,tail", "Crohn's,affects,gut")
    names = write("id,name", "Crohn\u2019s,IBD", name="n.csv")
    assert read_graph(graph, split=False, names=names).entities.display == {"Crohn's": "IBD"}
    kg = read_graph([("Crohn's", "r", "Crohn\u2019s")], split=False)
    assert kg.num_nodes == 2 and "look alike" in kg.notes[0]
