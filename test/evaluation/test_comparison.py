import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import TableModel, answer_set, gap, graph_of, random_case, rank
from scipy.stats import bootstrap

from torch_kgcr import Entity, InputError, KnowledgeGraph, QuerySet, evaluate_queries, memory_budget, sample_queries
from torch_kgcr.evaluation import Comparison
from torch_kgcr.nn import CQD, AnswerFrequency, Distrust, RelaxedPaths, make_solver
from torch_kgcr.report import comparison_latex, published_mrr
from torch_kgcr.training import tune_solver


@given(seed=st.integers(0, 999), budget=st.sampled_from([1, "1GB"]))
def test_matched_ranks_equal_the_oracles(seed, budget, device):
    observed, missing, queries = random_case(seed, queries=12)
    kg = KnowledgeGraph(graph_of(observed, 7, 2, device), test=graph_of(missing, 7, 2, device))
    scores = torch.randint(3, (len(queries), 7), generator=torch.Generator().manual_seed(seed)).float()
    expected = []
    for query, row in zip(queries, scores.tolist(), strict=True):
        easy, full = answer_set(query, observed, 7), answer_set(query, observed | missing, 7)
        gaps = [gap(query, entity, observed, 7) for entity in range(7)]
        for answer in sorted(full - easy):
            expected.append(rank(row, answer, easy | full | {e for e in range(7) if gaps[e] != gaps[answer]}))
    with memory_budget(budget):
        assert evaluate_queries(scores, queries, kg).matched_ranks.tolist() == expected


def test_distrust_wins_full_inference_by_plain_ranks_and_nothing_by_matched_ones(model, umls):
    queries, observed = sample_queries(umls, ["2i", "3i"], 60, sampling="plus-h"), umls.observed("test")
    results = {kind.__name__: evaluate_queries(kind(model, observed), queries, umls) for kind in (CQD, Distrust)}
    hardest = Comparison(results, "all links").difference("Distrust", "CQD")
    assert hardest["low"] > 0.1 and hardest["matched_mrr"] == 0
    assert Comparison(results).difference("Distrust", "CQD")["matched_high"] < 0


def test_the_counting_baselines_by_hand(device):
    observed = graph_of([(0, 0, 1), (3, 0, 1), (3, 0, 2), (1, 1, 2), (2, 1, 0), (3, 1, 0)], 4, 2, device)
    path, other = Entity(0).follow(0).follow(1), Entity(3).follow(0)
    queries = [path, path & other, path | other, path & ~other]
    frequency = [[3, 1, 2, 1], [3, 3, 4, 1], [4, 4, 4, 2], [3, 1, 2, 1]]
    # An entity other than the anchor starts a path with the weight 1/4.
    paths = [[0.25, 0, 1.25, 0], [0, 0, 1.25, 0], [0.25, 1.25, 2.25, 0], [0.25, 0, 1.25, 0]]
    for kind, expected in ((AnswerFrequency, frequency), (RelaxedPaths, paths)):
        assert kind(4, 2).to(device).bind(observed)(queries).exp().cpu().numpy() == pytest.approx(np.array(expected))


@pytest.mark.parametrize("normalization", ["softmax", "sigmoid", "minmax"])
def test_distrust_counts_an_observed_link_as_false(normalization):
    model, query = TableModel(torch.tensor([1.0, 3, 2]).expand(3, 2, 3).clone()), [Entity(0).follow(0)]
    scores = Distrust(model, graph_of([(0, 0, 1)], 3, 1), normalization=normalization)(query)[0]
    assert scores[1] == 0 < scores[2]


@pytest.fixture(scope="module")
def close(umls):
    """Two solvers that differ by much less than their queries do."""
    queries = sample_queries(umls, ["1p"], sampling="classic", num_queries=300)
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(300, 135, generator=generator)
    scores[tuple(queries.hard)] += 2
    better = scores.index_put(tuple(queries.hard), scores[tuple(queries.hard)] + 0.05)
    return {"a_1": evaluate_queries(scores, queries, umls), "b": evaluate_queries(better, queries, umls)}


def test_a_difference_is_paired_as_scipys_is(close):
    comparison = Comparison(close)
    (difference,) = comparison.differences()
    one, other = (close[name].by_query(torch.arange(len(close[name].ranks)))[:, 0].numpy() for name in ("b", "a_1"))
    expected = bootstrap((one - other,), np.mean, method="percentile", random_state=0).confidence_interval
    assert (difference["solver"], difference["mrr"]) == ("b", pytest.approx((one - other).mean()))
    assert (difference["low"], difference["high"]) == pytest.approx(tuple(expected), rel=0.1)
    assert (
        difference["low"] > 0 and comparison.matrix("mrr_low")["b"]["1p"] < comparison.matrix("mrr_high")["a_1"]["1p"]
    )


def test_the_latex_table_has_the_best_in_bold_and_published_rows_below(close):
    lines = comparison_latex(Comparison(close), published=published_mrr("fb15k237")).splitlines()[1:]
    assert lines[2] == r"solver & 1p & mean \\" and lines[4].startswith(r"a\_1 & ") and "textbf" not in lines[4]
    assert lines[5].startswith(rf"b & \textbf{{{100 * close['b'].mean('all'):.1f}}}{{\tiny$\pm$")
    assert lines[6:8] == [r"\midrule", r"GNN-QE (paper) & 42.8 & 42.8 \\"]


def test_results_of_other_queries_are_refused(close, umls):
    other = evaluate_queries(AnswerFrequency(135, 46), sample_queries(umls, ["1p"], 5), umls)
    with pytest.raises(InputError, match="the same queries"):
        Comparison(close | {"other": other})


def test_tuning_on_both_kinds_of_queries_maximises_the_mean_of_their_mrrs(model, umls):
    classic = sample_queries(umls, ["2p", "2i"], sampling="classic", split="val", num_queries=20)
    sets = {"mrr": QuerySet(classic.batches, split="val"), "matched_mrr": sample_queries(umls, ["2p"], 20, split="val")}

    def objective(weight):
        solver = make_solver("calibrated", model, umls.train, observed_weight=weight)
        plain, matched = (evaluate_queries(solver, queries, umls) for queries in sets.values())
        return (plain.mean("all") + matched.mean("balanced", "matched_mrr")) / 2

    weights = (0.001, 0.01, 0.9)
    settings, score = tune_solver("calibrated", model, umls, sets, grid={"observed_weight": weights})
    assert (settings["observed_weight"], score) == (
        max(weights, key=objective),
        pytest.approx(max(map(objective, weights))),
    )
