import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import TableModel, answer_set, graph_of, links_of, random_case, random_links, rank
from torch_geometric.nn import kge

from torch_kgcr import (
    Entity,
    InputError,
    KnowledgeGraph,
    as_scorer,
    evaluate_links,
    evaluate_queries,
    memory_budget,
    read_graph,
    sample_queries,
)
from torch_kgcr.evaluation import queries as query_evaluation
from torch_kgcr.nn import CQD, ComplEx, CQDHybrid, make_solver
from torch_kgcr.training import tune_solver

ONE_LINK = KnowledgeGraph(graph_of([], 9, 1), test=graph_of([(0, 0, 1)], 9, 1))


@given(seed=st.integers(0, 999), rows=st.sampled_from([1, 7, 1000]))
def test_link_metrics_equal_the_oracles_in_any_chunks(seed, rows, device):
    rng = random.Random(seed)
    kg = KnowledgeGraph(*(graph_of(random_links(rng, 8, 2, 20), 8, 2, device) for _ in range(3)))
    table = torch.tensor(rng.choices([-torch.inf, 0.0, 1.0, 2.0, torch.inf], k=256)).view(8, 4, 8)  # Many ties.
    true, test = ({f for h, r, t in links_of(data) for f in ((h, r, t), (t, r + 2, h))} for data in (kg.full, kg.test))
    ranks = np.array([rank(table[h, r].tolist(), t, {f[2] for f in true if f[:2] == (h, r)}) for h, r, t in test])
    with memory_budget(rows * 8 * 32):
        metrics = evaluate_links(TableModel(table).to(device), kg)
    assert metrics == pytest.approx(
        {"mrr": (1 / ranks).mean(), "mr": ranks.mean()} | {f"hits@{k}": (ranks <= k).mean() for k in (1, 3, 10)}
    )


def test_equal_scores_rank_in_the_middle():
    assert evaluate_links(TableModel(torch.zeros(9, 2, 9)), ONE_LINK)["mr"] == (9 + 1) / 2


def test_nan_is_an_error():
    with pytest.raises(InputError, match="NaN"):
        evaluate_links(TableModel(torch.full((9, 2, 9), torch.nan)), ONE_LINK)
    with pytest.raises(InputError, match="NaN"):
        evaluate_queries(torch.full((1, 9), torch.nan), [Entity(0).follow(0)], ONE_LINK)


def test_links_of_all_splits_are_filtered():
    kg = read_graph({"train": [("a", "r", "b")], "val": [("a", "r", "d")], "test": [("a", "r", "c")]})
    table = torch.zeros(4, 2, 4)
    table[0, 0], table[3, 1, 0] = torch.tensor([0.0, 3.0, 2.0, 1.0]), 1
    assert evaluate_links(TableModel(table), kg)["mr"] == 1


@given(seed=st.integers(0, 999), budget=st.sampled_from([1, 1600, "1GB"]))
def test_query_ranks_equal_the_oracles(seed, budget, device):
    observed, missing, queries = random_case(seed)
    kg = KnowledgeGraph(graph_of(observed, 7, 2, device), test=graph_of(missing, 7, 2, device))
    scores = torch.randint(3, (len(queries), 7), generator=torch.Generator().manual_seed(seed)).float()
    expected = []
    for query, row in zip(queries, scores.tolist(), strict=True):
        easy, full = answer_set(query, observed, 7), answer_set(query, observed | missing, 7)
        expected += [rank(row, answer, easy | full) for answer in sorted(full - easy)]
    before = scores.clone()
    with memory_budget(budget):
        assert evaluate_queries(scores, queries, kg).ranks.tolist() == expected
    assert torch.equal(scores, before)


def test_metrics_average_over_answers_then_queries_then_strata():
    kg = KnowledgeGraph(
        graph_of([(0, 0, 1), (5, 0, 6)], 9, 2),
        test=graph_of([(1, 1, 2), (1, 1, 3), (6, 1, 2), (0, 0, 7), (7, 1, 4)], 9, 2),
    )
    order = torch.tensor([0.0, 0, 9, 7, 1, 8, 6, 5, 0])  # 2 ranks 1st, 3 2nd and 4 4th.
    results = evaluate_queries(
        lambda batch: order.expand(len(batch), 9), [Entity(e).follow(0).follow(1) for e in (0, 5)], kg
    )
    assert {row["reduces_to"]: (row["queries"], row["pairs"], row["mrr"]) for row in results.rows()} == {
        "1p": (2, 3, (0.75 + 1) / 2),
        "2p": (1, 1, 0.25),
        "all": (2, 4, pytest.approx((1.75 / 3 + 1) / 2)),
        "balanced": (2, 4, (0.875 + 0.25) / 2),
    }
    assert (results.rows()[0]["mrr_low"], results.rows()[0]["mrr_high"]) == (0.75, 1)


def test_undrawn_hard_answers_are_filtered_and_a_callable_sees_no_answers(umls):
    full = links_of(umls.full)

    def oracle(batch):
        assert batch.hard is None and batch.easy is None
        return np.array([[e in truth for e in range(135)] for truth in (answer_set(q, full, 135) for q in batch)])

    assert evaluate_queries(oracle, sample_queries(umls, ["2p"], 20), umls).ranks.max() == 1


def test_leaks_and_wrong_shapes_are_refused(model, umls):
    queries = sample_queries(umls, ["1p"], 10, split="val")
    with pytest.raises(InputError, match="observes 652 of the val links"):
        evaluate_queries(CQDHybrid(model, umls.observed("test")), queries, umls)
    with pytest.raises(InputError, match="the split has changed"):
        evaluate_links(model, KnowledgeGraph(umls.test, umls.val, umls.train, umls.entities, umls.relations))
    with pytest.raises(InputError, match="scores have shape"):
        evaluate_queries(torch.zeros(3, 3), queries, umls)


def test_an_interrupted_evaluation_resumes_to_the_same_ranks(model, umls, tmp_path, monkeypatch):
    queries, path = sample_queries(umls, ["1p", "2p", "2i"], 20), tmp_path / "ranks"
    whole, solver = CQD(model), CQD(model)
    monkeypatch.setattr(query_evaluation, "fitting", lambda *_: 20)
    expected = evaluate_queries(whole, queries, umls).ranks
    monkeypatch.setattr(query_evaluation, "CHECKPOINT_SECONDS", 0)

    def stop(*_):
        if path.exists():
            raise KeyboardInterrupt

    with solver.register_forward_pre_hook(stop), pytest.raises(KeyboardInterrupt):
        evaluate_queries(solver, queries, umls, checkpoint=path)
    assert torch.equal(evaluate_queries(solver, queries, umls, checkpoint=path).ranks, expected)
    assert solver.rows_scored == whole.rows_scored
    assert not torch.equal(evaluate_queries(CQD(model, beam=1), queries, umls, checkpoint=path).ranks, expected)


def test_tuning_reports_the_validation_mrr_of_what_it_returns(model, umls):
    queries = sample_queries(umls, ["2p", "2i"], 60, split="val")
    for name in ("cqd-hybrid", "calibrated"):
        settings, mrr = tune_solver(name, model, umls, queries, adapter_steps=40)
        assert evaluate_queries(
            make_solver(name, model, umls.train, **settings), queries, umls
        ).mean() == pytest.approx(mrr)
        assert mrr > tune_solver(name, ComplEx(135, 46, 4), umls, queries)[1] + 0.2
    settings, mrr = tune_solver("cqd", model, umls, queries, grid={"beam": (32, 1, 2)}, normalization="sigmoid")
    poor = evaluate_queries(CQD(model, beam=1, normalization="sigmoid"), queries, umls).mean()
    assert settings == {"beam": 32} and mrr > poor + 0.05
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    with pytest.raises(InputError, match="chosen on validation queries"):
        tune_solver("cqd", model, umls, sample_queries(umls, ["1p"], 5))


def test_a_data_with_edge_masks_serves_as_the_graph(model, umls):
    data = umls.full
    for split in ("train", "val", "test"):
        data[f"{split}_mask"] = torch.tensor((umls.to_frame()["split"] == split).tolist())
    with torch.no_grad():
        table = TableModel(
            model.score_tails(*torch.cartesian_prod(torch.arange(135), torch.arange(92)).T).view(135, 92, 135)
        )
    assert evaluate_links(table, data) == evaluate_links(table, umls)
    assert list(sample_queries(data, ["2p"], 5)) == list(sample_queries(umls, ["2p"], 5))
    with pytest.raises(InputError, match="holds no links out"):
        evaluate_links(table, umls.train)
    with pytest.raises(InputError, match="answers for the val split"):
        evaluate_queries(CQD(table), sample_queries(umls, ["1p"], 5, split="val"), umls, "test")


MIRRORED = {"train": [("a", "r", "b"), ("c", "r", "d")], "test": [("b", "r", "a"), ("a", "r", "d")]}


def test_metrics_come_with_and_without_the_links_that_a_mirror_gives_away():
    kg, table = read_graph(MIRRORED), torch.zeros(4, 2, 4)
    table[1, 0, 0] = table[0, 1, 1] = 1  # It knows the mirrored link, and ties the other with two rivals.
    plain, metrics = (evaluate_links(TableModel(table), kg, details=details) for details in (False, True))
    assert type(plain) is dict and plain == metrics  # TensorBoard takes no subclass.
    assert (metrics["mr"], metrics.mirrored, metrics.without_mirrors["mr"]) == (1.5, 1, 2)
    assert "without the 1 links" in repr(metrics)
    results = evaluate_queries(table[:2, 0], [Entity("a").follow("r"), Entity("b").follow("r")], kg)
    assert [(row["mrr"], row["mrr_without_mirrors"]) for row in results.rows()] == [(0.75, 0.5)] * 3


def test_tf32_and_autocast_are_off_while_ranking_and_come_back():
    seen = []

    class Watching(TableModel):
        def score_tails(self, *rows):
            seen.append((torch.get_float32_matmul_precision(), torch.is_autocast_enabled("cpu")))
            return super().score_tails(*rows)

    model = Watching(torch.zeros(9, 2, 9))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            evaluate_links(model, ONE_LINK)
            evaluate_queries(CQD(model), [Entity(0).follow(0)], ONE_LINK)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(seen) == {("highest", False)}


def test_a_checkpoint_does_not_serve_another_model_inside_as_scorer(umls, tmp_path, monkeypatch):
    monkeypatch.setattr(query_evaluation, "CHECKPOINT_SECONDS", 0)
    queries = sample_queries(umls, ["1p"], 20)
    for _ in range(2):
        solver = CQD(as_scorer(kge.DistMult(135, 46, 4)))
        resumed = evaluate_queries(solver, queries, umls, checkpoint=tmp_path / "c")
        assert torch.equal(resumed.ranks, evaluate_queries(solver, queries, umls).ranks)
