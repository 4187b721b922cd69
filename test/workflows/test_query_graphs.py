"""Query graphs through the commands."""

import json
from unittest.mock import patch

import pandas as pd
import pytest
import torch

from torch_kgcr import (
    InputError,
    QueryGraph,
    Variable,
    ask,
    read_graph,
    read_queries,
    sample_queries,
    workflows,
    write_queries,
)
from torch_kgcr.graph import triples_of
from torch_kgcr.nn import BetaE, ComplEx

PAIRS = "SELECT ?drug ?disease { :virus :causes ?disease . ?drug :treats ?disease }"
TYPES = "2p,2nm,xy:ax&xy"


@pytest.mark.parametrize("compress", [False, True])
def test_a_folder_gives_back_trees_and_graphs_in_their_order(compress, umls, tmp_path):
    queries = sample_queries(umls, [*TYPES.split(","), "xy:xy&~(xz&yz)&x=a|ax&xy"], sampling="classic", num_queries=3)
    queries = queries[torch.randperm(len(queries))]
    write_queries(tmp_path / "bench", umls, queries, compress=compress)
    write_queries(tmp_path / "bench", umls, queries, compress=compress, overwrite=True)
    read = read_queries(tmp_path / "bench", umls)
    assert list(read) == list(queries) and {*map(tuple, read.hard.T.tolist())} == {*map(tuple, queries.hard.T.tolist())}
    other = umls.sort_names()
    renamed = read_queries(tmp_path / "bench", other)
    assert list(map(other.decode, renamed)) == list(map(umls.decode, queries)) and (renamed.hard == -1).any()


def test_the_documented_format_can_be_written_by_hand(umls, tmp_path):
    line = {"select": ["?a", "?b"], "cases": [{"links": [[3, 2, "?a"], ["?b", 5, "?a"]]}], "hard": [[1, 2]]}
    (path := tmp_path / "test-query-graphs.jsonl").write_text(json.dumps(line) + "\r\n\n")
    queries = read_queries(tmp_path, umls)
    assert repr(queries[0]) == "QueryGraph(?x ?y: 1(3, ?x) & 2(?x, ?y))" and queries.hard.T.tolist() == [[0, 1, 2]]
    for bad, words in (
        ({"hard": [[1]]}, "needs 2 entities"),
        ({"cases": [{}]}, "expected a JSON"),
        ({"hard": [[1, "a"]]}, "an id"),
    ):
        path.write_text("\n" + json.dumps(line | bad))
        with pytest.raises(InputError, match=f"line 2: .*{words}"):
            read_queries(tmp_path, umls)


def test_generate_audit_evaluate_and_compare_take_query_graphs(cli, model_file, tmp_path):
    bench, report = tmp_path / "bench", tmp_path / "report"
    made = cli.json("generate", "umls", "--types", TYPES, "--pairs", 4, "--out", bench)
    assert cli.json("audit", bench)["rows"] == made["rows"] and len(made["rows"]) == 6
    alone = cli.json("evaluate", bench, "--model", model_file, "--solver", "fit")
    both = cli.json("compare", bench, "--model", model_file, "--solvers", "fit,calibrated", "--out", report)
    assert both["solvers"]["fit"]["tuples"] == alone["tuples"] and "unrolls" in both["caveats"][0]
    assert (
        both["solvers"]["calibrated"]["tuples"][-1]["joint_mrr"]
        > both["solvers"]["frequency"]["tuples"][-1]["joint_mrr"]
    )
    assert set(pd.read_csv(report / "pairs.csv").dropna()["answer_2"]) <= set(read_graph("umls").entities)
    assert "multiply" in cli("evaluate", bench, "--model", model_file, "--tune", "--pairs", 2, "--solver", "fit")


def test_ask_gives_tuples_in_the_order_of_the_select_with_the_known_ones_first(cli, model_file, umls, tmp_path):
    found = cli.json("ask", "umls", PAIRS, "--model", model_file)["answers"]
    links = {tuple(row[:3]) for row in umls.to_frame().to_numpy()}
    known = {(drug, ill) for drug, rel, ill in links if rel == "treats" and ("virus", "causes", ill) in links}
    assert {tuple(row["entities"]) for row in found[:-10]} == known and "entity" not in found[0]
    assert [row["known"] for row in found] == [True] * len(known) + [False] * 10
    for row in found:
        drug, ill = row["entities"]
        own = {(link["head"], link["relation"], link["tail"]): link["known"] for link in row["links"]}
        assert own == {link: link in links for link in (("virus", "causes", ill), (drug, "treats", ill))}
    assert "?disease" in cli("ask", "umls", PAIRS + " LIMIT 3", "--out", tmp_path / "pairs.csv")
    table = pd.read_csv(tmp_path / "pairs.csv")
    assert len(table) == 3 and list(table)[2:5] == ["?drug", "?disease", "score"]


@pytest.mark.parametrize("solver", ["cqd", "calibrated"])
def test_no_tuple_is_predicted_that_a_known_link_rules_out(solver, umls, model):
    found = ask(
        umls, "SELECT ?a ?b { :virus :causes ?a . ?a :affects ?b MINUS { ?a :process_of ?b } }", model, solver=solver
    )
    ruled_out = {(head, tail) for head, rel, tail, _ in umls.to_frame().to_numpy() if rel == "process_of"}
    assert not found[-1].known and not ruled_out & {answer.entities for answer in found}


def test_types_narrow_each_variable_of_a_tuple():
    kg = read_graph([("a", "r", "b"), ("c", "r", "b"), ("b", "r", "a")], split=False)
    kg = kg.described({"a": "Aspirin"}, {"a": "drug", "b": "disease", "c": "food"})
    (answer,) = (found := ask(kg, "SELECT ?y ?x { ?x a :drug ; :r ?y } LIMIT 1"))
    assert answer.entities == ("b", "a") and found.rows()[0]["names"] == ["b", "Aspirin"]
    assert list(found.to_frame())[:4] == ["?y", "?y name", "?x", "?x name"]
    assert (
        "cannot apply to 'b'"
        in ask(
            kg.with_splits([triples_of(kg.train)[:, :2], *[triples_of(kg.val)] * 2]), "SELECT * { :b :r ?x . ?x :r ?y }"
        ).notes[0]
    )


def test_ask_refuses_what_it_cannot_list_or_predict(umls, monkeypatch):
    with pytest.raises(InputError, match="BetaE knows trees only"):
        ask(umls, PAIRS, BetaE(135, 46, 4, 4))
    monkeypatch.setattr("torch_kgcr.workflows.asker.MOST_TUPLES", 5)
    with pytest.raises(InputError, match="over 5 known answers"):
        ask(umls, PAIRS)
    assert len(ask(umls, PAIRS, top=5)) == 5


def test_trees_that_are_taken_from_among_tuples_are_plain_trees(umls, model):
    queries = sample_queries(umls, ["2p", "xy:ax&xy"], sampling="classic", num_queries=2)
    assert len(queries.hard) == 3 and len(queries.select(["2p"]).hard) == 2
    given = {"mine": torch.rand(4, 2, 135)}
    own = workflows.compare(umls, queries=queries, scores=given, types=["2p"]).report.solvers["mine"]
    whole = workflows.compare(umls, model, queries, solvers=["cqd", "fit"], scores=given, beam=2)
    assert torch.equal(own.ranks, whole.report.solvers["mine"].ranks[: len(own.ranks)])
    assert whole.summary["solvers"]["cqd"]["settings"]["beam"] == 2 and len(ask(umls, PAIRS + " LIMIT 0", model)) == 0


def test_compare_says_when_fit_cannot_take_the_queries():
    links = [(f"e{i}", relation, f"e{i}") for i in range(6) for relation in ("likes", "knows")]
    links += [("e0", "knows", f"e{i}") for i in range(1, 6)]
    kg = read_graph({"train": links[1:], "test": links[:1]})
    loop = QueryGraph(x := Variable("x"), [(x, "likes", x), ("e0", "knows", x)])
    with patch.object(workflows.methods.log, "info") as note:
        result = workflows.compare(kg, ComplEx(kg.num_nodes, kg.num_relations, 4), kg.encode([loop]))
    assert "fit" not in result.summary["solvers"]
    assert any("fit is left out" in call.args[0] for call in note.call_args_list)
