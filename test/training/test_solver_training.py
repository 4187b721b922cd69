"""Training solvers on queries, in our loop and in a user's."""

import pytest
import torch
import torch_geometric.loader

from torch_kgcr import (
    InputError,
    answers,
    evaluate_queries,
    load_model,
    read_graph,
    sample_queries,
    save_model,
    train,
)
from torch_kgcr.nn import GNNQE, ULTRA, AnswerFrequency, BetaE, make_solver
from torch_kgcr.training import make_recipe, solver_presets

QUICK = {"epochs": 2, "max_steps": 2, "batch_size": 16, "val_queries": 1, "hidden_channels": 8}
LOADERS = [torch.utils.data.DataLoader, torch_geometric.loader.DataLoader]


@pytest.fixture(scope="module")
def queries(umls):
    return sample_queries(umls, ["1p", "3i", "pin", "up", "*>&a"], split="train", num_queries=20)


@pytest.fixture(scope="module")
def small(family):
    return read_graph(family)


@pytest.fixture(autouse=True)
def few_types(monkeypatch):
    monkeypatch.setattr("torch_kgcr.symbolic.sampling.QUERY_TYPES", ["2p", "2in"])


@pytest.mark.parametrize("loader", LOADERS)
def test_a_loader_gives_each_query_once_with_an_answer_and_non_answers(loader, umls, queries):
    true, seen = torch.zeros(len(queries), 135, dtype=torch.bool), []
    true[tuple(answers(queries, umls.train))] = True
    for batch in loader(queries.with_negatives(50, 135), batch_size=32, shuffle=True):
        own = true[batch.position]
        assert list(batch.queries) == list(queries[batch.position])
        assert own.gather(1, batch.answer[:, None]).all() and not own.gather(1, batch.negatives).any()
        assert torch.equal(batch.num_answers, own.sum(1)) and batch.negatives.shape[1] == 50
        seen += batch.position.tolist()
    assert sorted(seen) == list(range(len(queries))) != seen


def test_negatives_are_uniform_and_need_all_answers(umls, queries):
    (batch,) = LOADERS[0](queries[:1].with_negatives(100_000, 135))
    counts = batch.negatives[0].bincount()
    assert (counts > 0).sum() == 135 - batch.num_answers and counts.max() < 1.3 * counts[counts > 0].min()
    test = sample_queries(umls, ["2p"], 5)
    assert next(iter(LOADERS[0](test, batch_size=2))).negatives.shape == (2, 0)
    with pytest.raises(InputError, match="all answers"):
        test.with_negatives(4, 135)


@pytest.mark.parametrize("name", ["betae", "cone", "clmpt", "gnn-qe", "ultraquery"])
def test_a_solver_resumes_to_the_same_weights_and_is_saved_whole(name, small, tmp_path, interrupt_epoch):
    first = {"start": train(small, "plain", hidden_channels=8, epochs=1)} if name == "clmpt" else {}
    whole, begun = train(small, architecture=name, **QUICK, **first), interrupt_epoch(2)
    cut, resumed = (train(small, architecture=name, checkpoint=tmp_path / "run", **QUICK, **first) for _ in range(2))
    assert cut.record.interrupted and begun == [0, 1, 1] and resumed.record.history == whole.record.history
    save_model(resumed, tmp_path / "solver")
    loaded, test = load_model(tmp_path / "solver"), sample_queries(small, ["2p", "2u"], 10)
    assert type(loaded) is type(whole) and loaded.record.recipe == whole.record.recipe
    assert torch.equal(evaluate_queries(loaded, test, small).ranks, evaluate_queries(whole, test, small).ranks)


def test_gnnqe_learns_a_rule_that_holds_on_other_entities(small, other_family):
    solver = train(small, architecture="gnn-qe", num_layers=2, epochs=1, max_steps=60, val_queries=1, lr=0.02)
    other = solver.record.align(read_graph(other_family))
    test = sample_queries(other, ["1p", "2p"], 30)
    counted = evaluate_queries(AnswerFrequency(other.num_nodes, 3), test, other).mean()
    assert evaluate_queries(solver, test, other).mean() > 2 * counted
    with pytest.raises(InputError, match="observes .* test links"):
        evaluate_queries(solver.bind(other.full), test, other)


def test_a_given_solver_is_trained_in_place_and_a_start_is_not(umls, queries):
    solver = BetaE(135, 46, 8, 16)
    before = solver.nodes.clone()
    assert train(umls, model=solver, queries=queries, **QUICK) is solver and not torch.equal(solver.nodes, before)
    before = solver.nodes.clone()
    further = train(umls, start=solver, queries=queries, **QUICK)
    assert torch.equal(solver.nodes, before) and 0 < (further.nodes - before).abs().max() < 0.1
    tuned = train(umls, architecture="ultraquery", start=ULTRA(8, 6), queries=queries, **QUICK)
    assert tuned.threshold == 0 and tuned.model.hidden_channels == 8


def test_the_authors_recipes_have_their_published_settings(umls):
    betae, cone = (make_recipe("authors", umls, architecture=name) for name in ("betae", "cone"))
    assert (betae.epochs * betae.max_steps, betae.batch_size, betae.lr, betae.decay) == (450_000, 512, 1e-4, 0.2)
    solver = cone.build(umls.train)
    assert (solver.hidden_channels, solver.margin, solver.negatives, solver.binary) == (800, 30, 128, True)
    solver = make_recipe("authors-nell", umls, architecture="gnn-qe").build(umls.train)
    assert isinstance(solver, GNNQE) and solver.concat_layers and solver.query_weights(torch.tensor([3])) == 3


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"all_links": True}, "for a link predictor"), ({"fusion": True}, "fusion"), ({"recipe": "n3"}, "its recipe is")],
)
def test_a_solver_refuses_what_only_a_predictor_takes(settings, words, umls):
    with pytest.raises(InputError, match=words):
        train(umls, architecture="betae", **settings)


def test_an_untrained_solver_is_never_made_by_name(model, umls):
    with pytest.raises(InputError, match="--architecture cone"):
        make_solver("cone", model, umls.train)


def test_the_commands_train_on_a_folders_queries_and_use_the_solver(cli, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(solver_presets._ON_A_CPU, "cone", QUICK | {"mlp_channels": 8})
    cli("generate", "umls", "--types", "2p,2in", "--pairs", 5, "--train-queries", 9, "--out", "bench")
    monkeypatch.setattr("torch_kgcr.training.queries.QueryTask._drawn", None)
    summary = cli.json("train", "bench", "--architecture", "cone", "--out", "cone.safetensors")
    assert summary["recipe"]["architecture"] == "cone" and 0 < summary["val_query_mrr"] < 1 > summary["test"]["mrr"]
    alone = cli.json("evaluate", "bench", "--model", "cone.safetensors")
    both = cli.json("compare", "bench", "--model", "cone.safetensors", model_file, "--solvers", "cqd")["solvers"]
    assert alone["solver"] == "cone" and both["cone"]["rows"] == alone["rows"] and "umls/cqd" in both
    asked = cli.json("ask", "umls", "SELECT ?x { :virus :causes ?x }", "--model", "cone.safetensors")["answers"]
    assert sum(not answer["known"] for answer in asked) == 10
    assert "kgcr train and then" in cli.error("run", "umls", "--architecture", "cone")


def test_a_setting_that_a_solver_lacks_is_refused(umls):
    for build in (train, lambda kg, **settings: make_recipe("default", kg, **settings)):
        with pytest.raises(InputError, match="n3 is no setting of BetaE"):
            build(umls, architecture="betae", n3=5)
