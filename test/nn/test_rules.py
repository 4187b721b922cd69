"""Rules and RNNLogic against enumeration."""

import math
import random
from collections import Counter
from itertools import product

import pytest
import torch
from oracles import graph_of, random_links

from torch_kgcr import InputError, TripleIndex, memory_budget, read_graph, train
from torch_kgcr.nn import RNNLogic
from torch_kgcr.nn.predictors.rules import grounding
from torch_kgcr.nn.predictors.rules.generator import RuleGenerator
from torch_kgcr.nn.predictors.rules.grounding import Walks, reach
from torch_kgcr.training import mine_rules

N, R = 9, 2
LINKS = sorted(random_links(random.Random(3), N, R, 34))
BOTH_WAYS = {*LINKS, *((t, r + R, h) for h, r, t in LINKS)}
BODIES = sorted(body for length in (1, 2, 3) for body in product(range(2 * R), repeat=length))
TABLE = torch.tensor([[*body, -1, -1][:3] for body in BODIES])


def paths(head, body, links=BOTH_WAYS):
    found = [[head]]
    for rel in body:
        found = [[*path, t] for path in found for h, r, t in links if (h, r) == (path[-1], rel) and t not in path]
    return found


def reached(graph, walks, limit):
    return sorted(zip(*(part.tolist() for part in reach(TripleIndex(graph), TABLE, walks, limit)), strict=True))


def every_walk(nodes):
    return Walks.of(torch.arange(nodes), torch.zeros(nodes, dtype=torch.long), torch.full((nodes,), len(BODIES)))


@pytest.mark.parametrize("compiled", [True, False])
def test_reach_counts_the_paths_that_repeat_no_entity_and_avoid_the_hidden_link(compiled, monkeypatch):
    monkeypatch.setattr(grounding, "can_compile", lambda tensor: compiled)
    rel, tail = LINKS[0][1:]
    walks = every_walk(N)._replace(skip_rel=torch.full((N,), rel), skip_tail=torch.full((N,), tail))
    expected = Counter(
        (head * N + path[-1], i)
        for head in range(N)
        for i, body in enumerate(BODIES)
        for path in paths(head, body, BOTH_WAYS - {(head, rel, tail)})
    )
    assert reached(graph_of(LINKS, N, R), walks, 1024) == sorted((*key, count) for key, count in expected.items())


def test_both_versions_sample_a_hub_alike_and_within_the_allowance(monkeypatch):
    graph = graph_of(random_links(random.Random(0), 20, R, 400), 20, R)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    compiled, totals = reached(graph, every_walk(20), 30), Counter()
    monkeypatch.setattr(grounding, "can_compile", lambda tensor: False)
    with memory_budget("1MB"):
        assert reached(graph, every_walk(20), 30) == compiled
    for cell, body, count in compiled:
        totals[cell // 20, body] += count
    assert 20 < max(totals.values()) <= 30


@pytest.fixture(scope="module")
def model():
    return mine_rules(graph_of(LINKS, N, R), 3)


def predictions(rule):
    """The pairs that a rule predicts."""
    if rule.constants is None:
        return {(head, path[-1]) for head in range(N) for path in paths(head, rule.body)}
    return {(x, rule.constants[0]) for x in range(N) if (x, rule.body[0], rule.constants[1]) in BOTH_WAYS}


def test_a_confidence_is_true_pairs_over_five_plus_predicted_ones(model):
    for rel in range(2 * R):
        true, rules = {(h, t) for h, r, t in BOTH_WAYS if r == rel}, model.rules(rel, 10_000)
        heads = {head for head, _ in true}
        for rule in rules:
            pairs = {pair for pair in predictions(rule) if rule.constants or pair[0] in heads}
            assert rule.weight == pytest.approx(len(pairs & true) / (5 + len(pairs)))
        holding = {b for b in BODIES if sum(any(p[-1] == t for p in paths(h, b)) for h, t in true) >= 2}
        assert {rule.body for rule in rules if rule.constants is None} == holding - {(rel,)}
        assert any(rule.constants for rule in rules)


def test_a_score_is_the_noisy_or_of_the_five_best_rules_which_are_its_reasons(model):
    scorer, rel = model.bind(graph_of(LINKS, N, R)), 1
    fired = [(rule.weight, predictions(rule)) for rule in model.rules(rel, 10_000)]
    fired += [
        (rule.weight, {p[::-1] for p in predictions(rule)}) for rule in model.rules(rel + R, 10_000) if rule.constants
    ]
    scores, heads = (
        scorer.score_tails(torch.arange(N), torch.full((N,), rel)).sigmoid(),
        {h for h, r, _ in LINKS if r == rel},
    )
    for head, tail in product(range(N), repeat=2):
        best = sorted((weight for weight, pairs in fired if (head, tail) in pairs), reverse=True)[:5]
        frequency = 0.01 * sum(link[1:] == (rel, tail) for link in LINKS) / (5 + len(heads))
        assert scores[head, tail] == pytest.approx(1 - math.prod(1 - c for c in (*best, frequency)), abs=1e-5)
        reasons = scorer.reasons(head, rel, tail)
        assert [reason.weight for reason in reasons] == best
        assert all(set(reason.links) <= set(LINKS) and len(reason.links) == len(reason.rule.body) for reason in reasons)


def test_rules_with_constants_do_not_apply_to_another_graph(model):
    other = model.bind(graph_of([(0, 0, 1), (1, 0, 2), (5, 1, 6)], N, R))
    assert not any(reason.rule.constants for h, t in product(range(N), repeat=2) for reason in other.reasons(h, 0, t))


def test_a_star_of_20000_leaves_is_counted_and_scored():
    star = graph_of([(i, r, 0) for i in range(1, 20_001) for r in (0, 1)], 20_001, 2)
    rules = mine_rules(star, 3)
    assert rules.rules(0, 1)[0].weight > 0.99
    assert rules.bind(star).score_tails(torch.tensor([5]), torch.tensor([0])).argmax() == 0


def test_a_length_past_one_64_bit_number_is_refused():
    with pytest.raises(InputError, match="at most 26"):
        mine_rules(graph_of(LINKS, N, R), 27)


@torch.no_grad()
def test_the_generators_probabilities_sum_to_one_and_are_those_of_its_draws():
    generator = RuleGenerator(R, 3, 8, 8)
    chances = generator(torch.ones(len(TABLE), dtype=torch.long), TABLE)[1].exp()
    drawn = generator(torch.ones(20_000, dtype=torch.long))[0]
    assert chances.sum() == pytest.approx(1)
    torch.testing.assert_close((drawn[:, None] == TABLE).all(2).float().mean(0), chances, atol=0.01, rtol=0)


@torch.no_grad()
def test_rnnlogic_pools_the_embeddings_of_rules_by_their_paths():
    model = RNNLogic(N, R, 4, rank=0)
    model.table.relation, model.table.bodies = torch.ones(len(TABLE), dtype=torch.long), TABLE
    counts = torch.tensor([[sum(path[-1] == t for path in paths(0, body)) for body in BODIES] for t in range(N)])
    pooled = model.norm(model.pool(counts.float() @ model.embedded(torch.arange(len(TABLE))))).relu()
    expected = model.mlp(torch.cat([pooled, model.query.weight[1].expand(N, -1)], dim=1))[:, 0] * counts.any(1)
    found = model.bind(graph_of(LINKS, N, R)).score_tails(torch.tensor([0]), torch.tensor([1]))[0]
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["rules", "neurallp", "rnnlogic"])
def test_a_planted_rule_is_the_best_one(architecture, family, quick_rnnlogic):
    settings = {"lr": 0.02, "epochs": 3, "hidden_channels": 16, "batch_size": 32} if architecture != "rules" else {}
    kg = read_graph(family)
    model = train(kg, architecture=architecture, max_length=2, **settings)
    best = model.rules(kg.relations.index("grandparent"))[0]
    assert best.text(kg) == "grandparent(X, Y) ← parent(X, A), parent(A, Y)"
