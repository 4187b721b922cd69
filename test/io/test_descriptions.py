"""Display names and types."""

import pandas as pd
import pytest

from torch_kgcr import InputError, ask, read_graph

LINKS = [("D1", "treats", "S1"), ("D2", "treats", "S2"), ("D1", "binds", "P1")]


@pytest.mark.parametrize(
    "name, text",
    [
        ("n.csv", 'id,name,type\nD1,"Aspirin, plain",drug;acid\nS1,Fever,disease\nX9,Other,drug\nD2,,\n'),
        (
            "n.csv",
            "\ufeffOur terms\r\nCategory;Code;Display name\r\ndrug;D1;Aspirin, plain\r\nacid;D1 ;\r\ndisease;S1;Fever",
        ),
        ("n.tsv", "id:ID\tname\t:LABEL\nD1\tAspirin, plain\tdrug|acid\nS1\t Fever\tdisease\n"),
        (
            "n.jsonl",
            '{"id": "D1", "label": "Aspirin, plain", "kind": "drug; acid"}\n'
            '{"id": "S1", "label": "Fever", "kind": "disease"}',
        ),
    ],
)
def test_a_table_of_names_as_people_save_it(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    entities = read_graph(LINKS, split=False, names=tmp_path / name).entities
    assert entities.display == {"D1": "Aspirin, plain", "S1": "Fever"}
    assert entities.types == {"D1": ("drug", "acid"), "S1": ("disease",)}


def test_two_columns_need_no_header_and_three_do(tmp_path):
    (tmp_path / "n.txt").write_text("D1\ta, b, c\nS1\td, e, f\n")
    assert read_graph(LINKS, split=False, names=tmp_path / "n.txt").entities.display["D1"] == "a, b, c"
    assert read_graph(LINKS, split=False, types=tmp_path / "n.txt").entities.types["S1"] == ("d, e, f",)
    for text, message in (("D1,a,b\nS1,c,d", "header such as id,name,type"), ("id,name\nd1,a", "no column holds")):
        (tmp_path / "n.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            read_graph(LINKS, split=False, names=tmp_path / "n.txt")


@pytest.mark.parametrize(
    "header, columns",
    [
        ("source_id,source_name,source_type,relation,target_id,target_name,target_type", None),
        ("y_id,y_name,y_type,relation,x_id,x_name,x_type", ["y_id", "relation", "x_id"]),
    ],
)
def test_columns_of_the_links_give_names_and_types(header, columns):
    rows = [
        ("D1", "Aspirin", "drug", "treats", "S1", "Fever", "disease"),
        ("D2", "", "drug", "treats", "S1", "Pyrexia", ""),
    ]
    kg = read_graph(pd.DataFrame(rows, columns=header.split(",")), split=False, columns=columns)
    assert kg.entities.labels == {"D1": "Aspirin", "S1": "Fever", "D2": "D2"} and kg.full.num_edges == 2
    assert kg.entities.types["S1"] == ("disease",) and kg.notes == [
        "An id with several names is shown by its first: 'S1' as 'Fever'."
    ]


def test_a_type_is_one_however_it_is_capitalised():
    entities = read_graph(LINKS, split=False, types={"D1": "drug", "D2": ["Drug.", "DRUG"]}).entities
    assert entities.types == {"D1": ("drug",), "D2": ("drug",)}


def test_row_numbers_are_not_taken_for_ids(tmp_path):
    links, names = [(0, "r", 1), (1, "r", 2)], pd.DataFrame({"id": [2, 0, 1], "drug_name": ["c", "a", "b"]})
    names.to_csv(tmp_path / "n.csv")
    assert read_graph(links, split=False, names=tmp_path / "n.csv").entities.labels == {"0": "a", "1": "b", "2": "c"}
    names.rename(columns={"id": "key"}).to_csv(tmp_path / "n.csv")
    with pytest.raises(InputError, match="column 1 or 2 could hold the ids"):
        read_graph(links, split=False, names=tmp_path / "n.csv")


def test_links_and_names_may_share_a_workbook(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "b.xlsx") as writer:
        pd.DataFrame(LINKS, columns=["head", "relation", "tail"]).to_excel(writer, sheet_name="links", index=False)
        pd.DataFrame({"id": ["D1"], "name": ["Aspirin"]}).to_excel(writer, sheet_name="things", index=False)
    assert read_graph(book, split=False, names=book).entities.display == {"D1": "Aspirin"}


def test_a_question_may_use_a_name_that_only_one_has():
    names = {"D1": "Aspirin plus", "S1": "Cold", "S2": "Cold", "P1": "D2"}
    kg = read_graph(LINKS, split=False, names=names, relation_names={"treats": "is used for"})
    (answer,) = ask(kg, "SELECT ?x { :Aspirin_plus :is_used_for ?x }")
    assert (answer.entity, answer.name, answer.chain()) == ("S1", "Cold (S1)", ["Aspirin plus –is used for→ Cold (S1)"])
    assert [kg.entities[kg.entities.index(text)] for text in ("Cold (S2)", "D2", "D2 (P1)")] == ["S2", "D2", "P1"]
    with pytest.raises(InputError, match="could be <S1> or <S2>; write its id"):
        ask(kg, 'SELECT ?x { ?x :treats "Cold" }')


def test_links_that_give_types_and_names_are_never_held_out(family, tmp_path):
    lines = [f"<urn:{h}> <urn:{r}> <urn:{t}> ." for h, r, t in family]
    lines += [f'<urn:p{i}> a <urn:Person> ; rdfs:label "Nr {i}"@de, "No. {i}"@en .' for i in range(120)]
    (tmp_path / "g.ttl").write_text("\n".join(["@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .", *lines]))
    kg = read_graph(tmp_path / "g.ttl")
    assert (kg.entities.labels["urn:p7"], kg.entities.types["urn:p7"]) == ("No. 7", ("Person",))
    assert set(kg.to_frame().query("split != 'train'")["relation"]) == {"urn:parent", "urn:grandparent", "urn:knows"}
    kg = read_graph([*family, *((f"p{i}", "is", "person") for i in range(120))], type_relation="is")
    assert kg.entities.types["person"] == ("type",)
    assert kg.entities.types["p7"] == ("person",) and "is" not in set(
        kg.to_frame().query("split != 'train'")["relation"]
    )


def test_a_folders_own_names_and_types_are_read(data):
    kg = read_graph(data / "codex-s")
    assert kg.relations.labels["P101"] == "field of work" and "sovereign state" in kg.entities.types["Q1000"]
    assert read_graph(data / "wn18rr").entities.labels["00590383"] == "chieftainship, the position of chieftain"


def test_explain_shows_names(cli, model_file, umls, tmp_path):
    (tmp_path / "n.tsv").write_text("".join(f"{name}\t{name.upper()}\n" for name in umls.entities))
    arguments = "explain", "umls", "--model", model_file, "--names", tmp_path / "n.tsv", "--relation", "causes"
    assert "BACTERIUM" in cli(*arguments, "--head", "VIRUS")
