"""Solvers and metrics on query graphs, against every assignment of the variables."""

import math
import random
from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from graph_oracles import X, Y, assignments, grounded, of_type, random_graph, tuples_of
from oracles import graph_of, random_links

from torch_kgcr import InputError, KnowledgeGraph, QueryGraph, QuerySet, TripleIndex, evaluate_queries, memory_budget
from torch_kgcr.nn import FIT, QTO, AnswerFrequency, BetaE, CalibratedCQD, ComplEx, CQDHybrid
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.query import FIT_TYPES, split_shape
from torch_kgcr.query.graph_spelling import parse_graph

N = 5


class Symmetric:
    """Gives a link one truth value, from whichever end it is scored."""

    def __init__(self, links):
        self.links, self.data, self.num_nodes, self.num_relations = links, graph_of(links, N, 2), N, 2
        table = torch.rand(2, N, N) ** 2 * 0.9 + 0.01
        self.table = torch.cat([table, table.transpose(1, 2)])

    def score_tails(self, head_index, rel_type):
        return self.table[rel_type, head_index].logit()

    def truth(self, link):
        return 1.0 if link in self.links else float(self.table[link[1], link[0], link[2]])

    def solver(self, kind, monkeypatch, **settings):
        monkeypatch.setattr("torch_kgcr.nn.solvers.search.qto.softmax_", torch.sigmoid)
        monkeypatch.setattr(FIT, "scale", lambda _, softmax, *rows: torch.ones(len(softmax)))
        monkeypatch.setattr(BoundFusion, "logits", lambda own, head, rel, rerank: self.unobserved(own, head, rel))
        return kind(self, self.data, **settings)

    def unobserved(self, solver, head, rel):
        return self.score_tails(head, rel).index_put(solver.observed.lookup(head, rel), torch.tensor(-math.inf))

    def values(self, query, case):
        """The truth of each grounding, by its answer."""
        found = defaultdict(list)
        for values in assignments(case.variables, N):
            value = math.prod(self.truth(grounded(atom, values)) for atom in case.links)
            value *= math.prod(1 - self.truth(grounded(atom, values)) for (atom,) in case.negated)
            found[tuple(values[own] for own in query.select)].append(
                value * all(values[v] == e.name for v, e in case.fixed)
            )
        return found


def either(values):
    return 1 - math.prod(1 - value for value in values)


def marginal(scores, place, combine):
    return [combine(value for answer, value in scores.items() if answer[place] == entity) for entity in range(N)]


@torch.no_grad()
@pytest.mark.parametrize("seed", range(3))
def test_fit_and_the_search_over_groundings_find_the_best_grounding(seed, monkeypatch):
    rng = random.Random(seed)
    model = Symmetric(random_links(rng, N, 2, 9))
    queries = [of_type(rng, name, N, 2) for name in FIT_TYPES if ":" in FIT_TYPES[name]]
    queries += [query for _ in range(15) if len((query := random_graph(rng, N, 2, plain=True)).cases) == 1]
    fit = model.solver(FIT, monkeypatch, threshold=1e-6)
    monkeypatch.setattr(QTO, "scale", FIT.scale)
    search = model.solver(QTO, monkeypatch, threshold=1e-6, negation_scale=1.0, beam=10**6)
    for solver in (fit, search):
        for query, found in zip(queries, solver(queries).view(len(queries), -1, N), strict=True):
            best = {answer: max(values) for answer, values in model.values(query, *query.cases).items()}
            expected = [marginal(best, place, max) for place in range(query.arity)]
            assert torch.allclose(found[: query.arity], torch.tensor(expected), atol=1e-5), query


@torch.no_grad()
@pytest.mark.parametrize(
    "name", ["pni-efo", "2m", "2nm", "im", "3c", "3cm", "xy:ax&xy&~xy", "xy:xy&xz&yz", "y:ax&xy&xy|ay"]
)
def test_with_an_unbounded_beam_our_solver_is_the_noisy_or_of_all_groundings(name, monkeypatch):
    rng = random.Random(0)
    model = Symmetric(random_links(rng, N, 2, 9))
    solver, query = model.solver(CalibratedCQD, monkeypatch, beam=10**6, observed_weight=1.0), of_type(rng, name, N, 2)
    cases = [model.values(query, case) for case in query.cases]
    expected = {answer: either(value for case in cases for value in case[answer]) for answer in cases[0]}
    if name == "pni-efo":  # All groundings of an answer share its link from the anchor, which counts once.
        (atom,) = (atom for atom in query.cases[0].links if Y in atom)
        shared = {answer: model.truth(grounded(atom, {Y: answer[0]})) for answer in expected}
        expected = {answer: own * either(value / own for value in cases[0][answer]) for answer, own in shared.items()}
    scores = [marginal(expected, place, either) for place in range(query.arity)]
    assert torch.allclose(solver([query]).view(-1, N), torch.tensor(scores), atol=2e-3)

    known, best = tuples_of(query, model.links, N), solver.best(query, top=N**2)
    unknown = {answer: value for answer, value in expected.items() if answer not in known and value > 0}
    assert {found.entities: found.score for found in best} == pytest.approx(unknown, abs=2e-3)
    assert [found.score for found in best] == sorted((found.score for found in best), reverse=True)
    for entities, _, (links, unnegated, worth, _) in best:
        assert worth == pytest.approx(max(value for case in cases for value in case[entities]), abs=2e-3)
        assert worth == pytest.approx(unnegated * math.prod(link.score for link in links if not link.negated), abs=1e-5)
        assert all(link.score == pytest.approx(model.truth(link[:3]), abs=2e-3) for link in links)
    assert solver.explain(query, [best[0].entities]) == [best[0].account.links]


@torch.no_grad()
@pytest.mark.parametrize("spelling", ["y:ax&xz&zy", "y:ax&xy&by", "y:ax&bx&xy", "y:ay&xy", "y:ax&xy&~bx"])
@pytest.mark.parametrize("kind", [CalibratedCQD, CQDHybrid, FIT])
def test_on_a_tree_the_search_over_groundings_gives_the_scores_of_the_walk(kind, spelling):
    observed, shape = graph_of(random_links(random.Random(0), 7, 2, 15), 7, 2), parse_graph(spelling)
    # Min-max has no truth value for a single link: the walk takes its range over a beam, and the search over a row.
    settings = {FIT: {}, CQDHybrid: {"beam": 10**6, "normalization": "softmax"}, CalibratedCQD: {"beam": 10**6}}[kind]
    solver = kind(ComplEx(7, 2, 4, init_scale=0.7), observed, **settings)
    (tree,), (_, anchors, hops) = QuerySet.of([shape] * 10).batches, split_shape(shape)
    batch = replace(
        tree, shape=shape, anchors=torch.randint(7, (10, len(anchors))), relations=torch.randint(2, (10, len(hops)))
    )
    assert torch.allclose(solver.score_graphs(batch)[:, 0], solver(batch.trees()), atol=2e-3)


@torch.no_grad()
def test_fit_scales_a_rows_softmax_so_that_its_observed_tails_sum_to_their_number():
    class Fixed:
        num_nodes, num_relations = 5, 1

        def score_tails(self, head_index, rel_type):
            return torch.tensor([0.1, 0.3, 0.0995, 0.5, 0.0005]).log().repeat(len(head_index), 1)

    solver = FIT(Fixed(), graph_of({(0, 0, 0), (0, 0, 1)}, 5, 1))
    scores = solver([QueryGraph(X, [(head, 0, X)]) for head in (0, 2)])
    assert scores.flatten().tolist() == pytest.approx([1, 1, 0.4975, 0.999, 0, 0.1, 0.3, 0.0995, 0.5, 0])
    with pytest.raises(InputError, match="FIT takes single links"):
        solver([QueryGraph(X, [(X, 0, X)])])


@torch.no_grad()
def test_a_narrow_beam_still_follows_observed_links_whatever_the_batch(model, umls, device):
    rng, observed = random.Random(0), umls.train.clone().to(device)
    queries = [random_graph(rng, 135, 3) for _ in range(8)] + [of_type(rng, "3c", 135, 3) for _ in range(4)]
    solver = CalibratedCQD(ComplEx(135, 46, 4, init_scale=0.5).to(device), observed, beam=3, observed_weight=1.0)
    together = solver(queries)
    with memory_budget("100KB"):
        assert all(
            torch.allclose(row[: q.arity], solver([q]).view(-1, 135), atol=1e-4)
            for row, q in zip(together, queries, strict=True)
        )
    both = QueryGraph([X, Y], [(X, 0, Y), (X, 1, Y)])
    index = TripleIndex(observed).triples().T.tolist()
    known = {(h, t) for h, r, t in index if r == 0} & {(h, t) for h, r, t in index if r == 1}
    assert {found.entities for found in solver.best(both, 1000, known=True) if found.score > 0.99999} >= known


def test_a_solver_of_trees_answers_the_unrolled_query():
    solver = BetaE(N, 2, 4, 8)
    unrolled = QueryGraph(Y, [(0, 0, X), (X, 1, Y), (0, 0, Z := type(X)("z")), (Y, 0, Z)])
    assert torch.allclose(solver([QueryGraph(Y, [(0, 0, X), (X, 1, Y), (Y, 0, X)])]), solver([unrolled]), atol=1e-5)
    links = [(0, 0, X), (X, 1, Y)]
    parts = solver([QueryGraph(Y, links), QueryGraph(X, links)])
    assert torch.allclose(solver([QueryGraph([Y, X], links)])[0], parts, atol=1e-5)


def test_the_three_metrics_of_tuples_by_hand():
    # Easy: (0, 1). Hard: (0, 2) and (3, 4).
    kg = KnowledgeGraph(graph_of({(0, 0, 1)}, N, 1), None, graph_of({(0, 0, 2), (3, 0, 4)}, N, 1))
    scores = torch.tensor([[[4.0, 5, 1, 3, 2], [4, 5, 3, 2, 1]]])  # Places from 0: x 1 0 4 2 3, and y 1 0 2 3 4.
    results = evaluate_queries(scores, [QueryGraph([X, Y], [(X, 0, Y)])], kg)
    # Joint: (0, 1) is at 1 + 1, (0, 2) at 6 + 1 and (3, 4) at 21 + 2. Filtered parts: (2, 2) and (2, 3).
    assert results.ranks.tolist() == [7 - 1 + 1, 23 - 2 + 1]
    row, total = results.tuple_rows()
    assert total == row | {"hard_variables": "all"} and row["hard_variables"] == "2"
    assert row["joint_mrr"] == pytest.approx((1 / 7 + 1 / 22) / 2) == results.mean("all")
    assert row["multiply_mrr"] == pytest.approx((1 / 2 + 1 / 6**0.5) / 2)
    assert row["marginal_mrr"] == pytest.approx((1 / 2 + (1 / 2 + 1 / 3) / 2) / 2)  # x has the hard value 3 alone.
    assert (row["multiply_hits@1"], row["multiply_hits@3"], row["joint_hits@10"]) == (0, 1, 0.5)
    with pytest.raises(InputError, match="2 answer variables"):
        evaluate_queries(scores[:, 0], [QueryGraph([X, Y], [(X, 0, Y)])], kg)


def test_a_tuple_of_known_parts_has_no_marginal_metric_and_a_cycle_has_plain_ranks():
    kg = KnowledgeGraph(graph_of({(0, 0, 1), (1, 0, 2), (2, 0, 1)}, N, 1), None, graph_of({(0, 0, 2), (1, 0, 0)}, N, 1))
    pairs, loop = QueryGraph([X, Y], [(X, 0, Y), (2, 0, X)]), QueryGraph(X, [(X, 0, Y), (Y, 0, X)])
    results = evaluate_queries(AnswerFrequency(N, 1), [pairs, loop], kg)
    assert [row["hard_variables"] for row in results.tuple_rows()] == ["1", "all"]
    scores = torch.tensor([[2.0, 9, 9, 3, 2]])
    assert evaluate_queries(scores, [loop], kg).ranks.tolist() == [2.5]
    kg = KnowledgeGraph(graph_of({(0, 0, 1), (2, 0, 3)}, N, 1), None, graph_of({(0, 0, 3)}, N, 1))
    row = evaluate_queries(AnswerFrequency(N, 1), [QueryGraph([X, Y], [(X, 0, Y)])], kg).tuple_rows()[0]
    assert (row["hard_variables"], row["marginal_mrr"]) == ("0", None)
