"""What 0.2.0 saved still opens, resumes and gives the numbers that it gave."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from torch_kgcr import (
    evaluate_queries,
    load_model,
    parse_query,
    predict,
    read_graph,
    read_queries,
    save_model,
    to_sparql,
    train,
)
from torch_kgcr.nn import make_solver

FOLDER = Path(__file__).with_name("format-2")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ROWS = torch.tensor([0, 3]), torch.tensor([1, 7])


@pytest.fixture(scope="module")
def kg():
    return read_graph(FOLDER / "benchmark")


@pytest.fixture(scope="module")
def queries(kg):
    """Three positive queries and two negated ones."""
    return kg.encode([parse_query(text) for text in EXPECTED["queries"]])


def as_saved_and_saved_again(name, folder):
    old = load_model(FOLDER / f"{name}.safetensors")
    save_model(old, folder / "again")
    return old, load_model(folder / "again")


def assert_scores(found, expected):
    torch.testing.assert_close(found, torch.tensor(expected), rtol=1e-4, atol=1e-6)


def assert_rows(found, expected):
    """Each row has labels, and then one number."""
    assert [row[:-1] for row in found] == [row[:-1] for row in expected]
    assert [row[-1] for row in found] == pytest.approx([row[-1] for row in expected], rel=1e-4)


def test_a_fusion_keeps_its_scores_predictions_and_tuned_settings(kg, tmp_path):
    for fusion in as_saved_and_saved_again("fusion", tmp_path):
        assert_scores(fusion.score_tails(*ROWS), EXPECTED["fusion"])
        assert list(fusion.record.solvers.items()) == list(EXPECTED["tuned"].items())
    found = predict(fusion, kg, top=5)[["head", "relation", "tail", "score"]].to_numpy().tolist()
    assert_rows(found, EXPECTED["predicted"])


def test_a_bare_embedding_of_all_links_keeps_its_probabilities(kg, tmp_path):
    for model in as_saved_and_saved_again("all-links", tmp_path):
        found = predict(model, kg, top=5)[["head", "relation", "tail", "score"]].to_numpy().tolist()
        assert_rows(found, EXPECTED["all_links"])


@pytest.mark.parametrize("name", ["cqd", "cqd-hybrid", "qto", "calibrated"])
def test_a_solver_on_a_fusion_has_the_settings_that_were_tuned(name, kg, queries):
    solver = make_solver(name, load_model(FOLDER / "fusion.safetensors"), kg.train)
    with torch.no_grad():
        assert_scores(solver(queries), EXPECTED["on_fusion"][name])


@pytest.mark.parametrize("name", ["cqd", "cqd-hybrid", "calibrated", "betae"])
def test_a_saved_solver_keeps_its_settings_and_scores(name, kg, queries, tmp_path):
    for solver in as_saved_and_saved_again(name, tmp_path):
        with torch.no_grad():
            assert_scores(solver.bind(kg.train)(queries), EXPECTED["solvers"][name])


def test_a_checkpoint_with_compile_resumes_to_the_losses_that_it_would_have_had(kg, tmp_path):
    checkpoint = shutil.copy(FOLDER / "default.checkpoint", tmp_path)
    model = train(kg, checkpoint=checkpoint, hidden_channels=4, epochs=5, alternatives=(), fusion=False, batch_size=50)
    losses = [row["loss"] for row in EXPECTED["resumed"]["history"]]
    assert [row["loss"] for row in model.record.history] == pytest.approx(losses, rel=1e-4)


def test_a_checkpoint_with_compile_resumes_to_what_it_would_have(kg, tmp_path, interrupt_epoch, monkeypatch):
    """Ten neighbours span all 8 dimensions, so rounding steers the gradient. The tensor version rounds as 0.2.0 did."""
    monkeypatch.setattr("torch_kgcr.nn.regularizers.compile.sizes_are_free", lambda facts: False)
    checkpoint = shutil.copy(FOLDER / "default.checkpoint", tmp_path)
    begun = interrupt_epoch(None)
    model = train(kg, checkpoint=checkpoint, hidden_channels=4, epochs=5, alternatives=(), fusion=False, batch_size=50)
    assert begun == [3, 4]
    assert model.record.history == [pytest.approx(row, rel=1e-4) for row in EXPECTED["resumed"]["history"]]
    assert_scores(model.score_tails(*ROWS), EXPECTED["resumed"]["scores"])


def test_a_folder_of_query_graphs_gives_its_queries_answers_and_metrics(kg):
    expected, queries = EXPECTED["benchmark"], read_queries(FOLDER / "benchmark", kg)
    assert [to_sparql(kg.decode(query)) for query in queries] == expected["queries"]
    assert sorted(queries.hard.T.tolist()) == expected["hard"]
    solver = make_solver("qto", load_model(FOLDER / "fusion.safetensors"), kg.observed("test"))
    rows = evaluate_queries(solver, queries, kg).rows()
    found = [[row[key] for key in ("type", "reduces_to", "pairs", "mrr")] for row in rows]
    assert_rows(found, expected["rows"])
