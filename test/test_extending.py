"""A new predictor and a new solver, each one class and one line, in every part of the library."""

from types import SimpleNamespace

import pytest
import torch
from oracles import links_of
from torch.nn import BatchNorm1d, Embedding, Module, Parameter

from torch_kgcr import (
    InputError,
    as_scorer,
    evaluate_links,
    evaluate_queries,
    load_model,
    sample_queries,
    save_model,
    workflows,
)
from torch_kgcr import train as train_model
from torch_kgcr.explain import explain
from torch_kgcr.nn import CIBLE, CQD, CalibratedCQD, CQDHybrid, Solver, make_solver, register
from torch_kgcr.training import train_solver

BOUND = []


@register("neighbours")
class Neighbours(Module):
    """DistMult on each entity's vector plus the mean of its tails' vectors."""

    def __init__(self, num_nodes, num_relations, hidden_channels):
        super().__init__()
        self.hidden_channels = hidden_channels
        self.nodes, self.relations = (
            Embedding(num_nodes, hidden_channels),
            Embedding(2 * num_relations, hidden_channels),
        )
        self.norm = BatchNorm1d(hidden_channels)

    def bind(self, observed):
        BOUND.append(observed)
        (head, tail), x = observed.edge_index, self.nodes.weight
        x = self.norm(x.index_add(0, head, x[tail] / head.bincount()[head, None]))
        return SimpleNamespace(
            num_nodes=observed.num_nodes,
            num_relations=observed.num_relations,
            score_tails=lambda head, rel: (x[head] * self.relations(rel)) @ x.T,
        )


@register("last-hop")
class LastHop(Solver):
    """Scores an entity by the query's last relation alone."""

    def __init__(self, num_nodes, num_relations, scale=1.0):
        super().__init__(num_nodes, num_relations)
        self.scale, self.table = scale, Parameter(torch.zeros(2 * num_relations, num_nodes))

    def score_batch(self, batch):
        return self.scale * self.table[batch.rel_type(self.num_relations)[:, -1]]


SETTINGS = {"architecture": "neighbours", "hidden_channels": 16, "epochs": 3, "batch_size": 1000, "lr": 0.5}


def bound_by(function):
    BOUND.clear()
    function()
    return [links_of(graph) for graph in BOUND]


def test_a_model_is_bound_once_to_exactly_the_links_that_the_task_observes(umls):
    model, train, known = Neighbours(135, 46, 4), links_of(umls.train), links_of(umls.observed("test"))
    val, test = (sample_queries(umls, ["2p", "2i"], 5, split=split) for split in ("val", "test"))
    assert bound_by(lambda: evaluate_links(model, umls)) == [train]
    assert bound_by(lambda: evaluate_queries(CQDHybrid(model, umls.train), val, umls)) == [train]
    assert bound_by(lambda: evaluate_queries(CQDHybrid(model, umls.observed("test")), test, umls)) == [known]
    assert bound_by(lambda: CalibratedCQD(model, umls.observed("test")).fit(umls)) == [train]
    assert model.norm.num_batches_tracked == 0
    masked = umls.full
    masked.train_mask = torch.arange(masked.num_edges) < umls.train.num_edges
    assert bound_by(lambda: as_scorer(model, masked)) == [train]


@pytest.mark.parametrize("hide", [True, False])
def test_a_step_hides_the_links_that_it_predicts(hide, umls):
    *steps, validation = bound_by(lambda: train_model(umls, hide_targets=hide, **SETTINGS | {"epochs": 1}))
    train = links_of(umls.train)
    assert len(steps) == 11 and validation == train
    if hide:  # Each link is a target twice, once in each direction.
        assert not set.intersection(*steps) and all(470 <= len(train - step) <= 950 for step in steps)
    else:
        assert all(step == train for step in steps)


def test_one_check_refuses_whatever_has_seen_held_out_links(umls, tmp_path):
    cible, queries = CIBLE(135, 46, 2, train=umls.full), sample_queries(umls, ["1p"], 5)
    for leaky in (cible, as_scorer(cible), as_scorer(Neighbours(135, 46, 2), umls.full)):
        with pytest.raises(InputError, match="observes 661 of the test links"):
            evaluate_links(leaky, umls)
        with pytest.raises(InputError, match="observes 661 of the test links"):
            evaluate_queries(CQD(leaky, umls.train), queries, umls)
    with pytest.raises(InputError, match="observes 661 of the test links"):
        evaluate_queries(LastHop(135, 46).bind(umls.full), queries, umls)
    with pytest.raises(InputError, match="other links than the training links"):
        save_model(cible, tmp_path / "m", umls)


def test_a_model_that_was_chosen_on_the_test_links_is_refused(model, umls):
    with pytest.raises(InputError, match="chosen on 652 of this graph's test links"):
        evaluate_links(model, type(umls)(umls.train, umls.test, umls.val, umls.entities, umls.relations))


def test_a_new_predictor_trains_resumes_with_its_buffers_and_serves_the_commands(umls, tmp_path, cli):
    whole = train_model(umls, **SETTINGS)
    train_model(umls, checkpoint=tmp_path / "c", **SETTINGS | {"epochs": 2})
    torch.testing.assert_close(
        train_model(umls, checkpoint=tmp_path / "c", **SETTINGS).state_dict(), whole.state_dict()
    )
    assert whole.norm.running_mean.any() and evaluate_links(whole, umls)["mrr"] > 0.3  # Chance is about 0.05.
    save_model(whole, tmp_path / "m")
    assert evaluate_links(load_model(tmp_path / "m"), umls) == evaluate_links(whole, umls)
    result = cli.json("train", "umls", "--architecture", "neighbours", "--epochs", 1, "--out", tmp_path / "m")
    assert result["recipe"]["architecture"] == "neighbours"
    assert not cli.json("ask", "umls", "SELECT ?x { :virus :causes ?x }", "--model", tmp_path / "m")["answers"][-1][
        "known"
    ]
    with pytest.raises(InputError, match="not a factorisation model"):
        explain(whole, umls, "virus", "location_of")


def test_a_model_of_the_users_is_trained_in_place(umls):
    from torch_geometric.nn import ComplEx

    model = ComplEx(135, 46, 16)
    assert train_model(umls, model=model, epochs=3, batch_size=1000, max_facts=8) is model
    assert evaluate_links(model, umls, "val")["mrr"] == max(row["val_mrr"] for row in model.record.history) > 0.4


def test_a_new_solver_trains_on_queries_and_serves_the_commands(umls, tmp_path, cli):
    queries = sample_queries(umls, ["1p", "2p"], split="train", num_queries=400)
    val, test = (sample_queries(umls, ["2p"], 60, split=split) for split in ("val", "test"))
    solver = LastHop(135, 46, scale=2.0)
    before = evaluate_queries(solver, test, umls).mean()
    train_solver(solver, umls, queries, val, epochs=4, lr=0.2)
    after = evaluate_queries(solver, test, umls)
    assert after.mean() > 0.4 > 0.1 > before and len(solver.record.history) == 4
    save_model(solver, tmp_path / "s")
    assert load_model(tmp_path / "s").scale == 2
    assert (
        cli.json("evaluate", "umls", "--model", tmp_path / "s", "--types", "2p", "--pairs", 60)["rows"] == after.rows()
    )
    assert not cli.json("ask", "umls", "SELECT ?x { :virus :causes ?x }", "--model", tmp_path / "s")["answers"][-1][
        "known"
    ]
    with pytest.raises(InputError, match="given for train are for test"):
        train_solver(solver, umls, test, val)


def test_all_that_a_solver_has_fitted_is_in_its_state_dict(model, umls):
    queries = sample_queries(umls, ["2p", "2i"], 5)
    fitted = CalibratedCQD(model, umls.train, adapters={"2p": torch.rand(2, 10)}).fit(umls, seed=5)
    other = CalibratedCQD(model, umls.train, adapters={"2i": torch.rand(2, 10)})
    other.load_state_dict(fitted.state_dict())
    assert torch.equal(other(queries), fitted(queries))
    known = umls.observed("test")
    anew = CalibratedCQD(fitted.model, known, adapters=fitted.adapters)
    assert torch.equal(fitted.bind(known)(queries), anew(queries)) and torch.equal(other(queries), fitted(queries))


def test_a_setting_is_saved_or_refused_and_never_dropped(umls, tmp_path):
    save_model(LastHop(135, 46, scale={"a": [1, 2]}), tmp_path / "solver", umls)
    assert load_model(tmp_path / "solver").scale == {"a": [1, 2]}
    for value in (torch.tanh, torch.nn.Tanh()):
        with pytest.raises(InputError, match="cannot save the setting scale"):
            save_model(LastHop(135, 46, scale=value), tmp_path / "solver", umls)


def test_a_saved_solver_takes_settings_is_tuned_and_lends_its_predictor(model, umls, tmp_path):
    save_model(CalibratedCQD(model, umls.train, adapters={"2p": torch.ones(2, 10)}), path := tmp_path / "solver", umls)
    solver = make_solver(None, load_model(path), umls.train, beam=3)
    assert solver.beam == 3 and solver.adapters["2p"].sum() == 20
    with pytest.raises(InputError, match="beam"):
        make_solver(None, solver, umls.train, beam=0)
    with pytest.raises(InputError, match="pass solver.model"):
        evaluate_links(solver, umls)
    assert workflows.evaluate(umls, path, types=["2i"], pairs=10, tune=True).summary["rows"][0]["mrr"] > 0.3
    assert (
        workflows.explain(umls, path, "virus", "causes").summary
        == workflows.explain(umls, model, "virus", "causes").summary
    )
