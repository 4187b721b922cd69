import random
from collections import Counter

import pytest
import torch
from oracles import answer_set, graph_of, links_of, random_links

from torch_kgcr import Entity, InputError, KnowledgeGraph, hardness, memory_budget, sample_queries
from torch_kgcr.query import QUERY_TYPES, Intersection, Negation, Projection
from torch_kgcr.symbolic import strata

N = 150


@pytest.fixture(scope="module")
def kg(device):
    rng = random.Random(0)
    return KnowledgeGraph(*(graph_of(random_links(rng, N, 30, count), N, 30, device) for count in (2500, 300, 1000)))


@pytest.fixture(scope="module")
def balanced(kg):
    return sample_queries(kg, pairs=20)


def unordered(query):
    if isinstance(query, Projection):
        return unordered(query.source), query.relation, query.inverse
    return (type(query), frozenset(map(unordered, query.children))) if query.children else query


def test_every_stratum_is_filled_with_what_it_says(kg, balanced):
    rows = hardness(balanced, kg.observed("test"), kg.test).rows()
    assert [(row["type"], row["reduces_to"], row["pairs"]) for row in rows] == [
        (t, s, 20) for t in QUERY_TYPES for s in strata(t)
    ]
    assert {row["reduces_to"]: row["missing_links"] for row in rows if row["type"] == "up"} == {
        "1p": 1,
        "2u": 1,
        "up": 2,
    }
    assert not balanced.shortfall


def test_queries_are_distinct_and_well_formed(kg, balanced):
    queries, full = list(balanced), links_of(kg.observed("test")) | links_of(kg.test)
    assert len(set(map(unordered, queries))) == len(queries)
    for query in queries:
        for node in query.nodes():
            assert len(set(map(unordered, node.children))) == len(node.children)
            if isinstance(node, Projection) and isinstance(node.source, Projection):
                assert (node.relation, node.inverse) != (node.source.relation, not node.source.inverse)
    for query in balanced.select(["2in", "3in", "pin", "pni"]):
        positive = Intersection.of(branch for branch in query.branches if not isinstance(branch, Negation))
        assert answer_set(query, full, N) < answer_set(positive, full, N)


def test_no_query_anchor_or_relation_dominates(kg, balanced, umls):
    for row in hardness(balanced, kg.observed("test"), kg.test).concentration(kg):
        assert max(row["anchor_share"], row["relation_share"]) < 0.2
    audit = hardness(sample_queries(umls, ["2p"], 300, max_answers=40), umls.observed("test"), umls.test)
    assert max(Counter(zip(audit.query.tolist(), audit.reduces_to, strict=True)).values()) == 10
    assert (audit.easy_answers + torch.bincount(audit.query)).max() <= 40


def test_a_seed_gives_one_set_whatever_the_budget_and_the_other_types(kg, balanced):
    with memory_budget("20KB"):
        again = sample_queries(kg, ["inp"], 20)
    assert list(again) == list(balanced.select(["inp"])) != list(sample_queries(kg, ["inp"], 20, seed=1))
    assert torch.equal(again.hard, balanced.select(["inp"]).hard)


def test_weights_and_a_users_own_tree(kg):
    tree = Entity(0).follow(0).follow(0) & Entity(0).follow(0).follow(0)
    queries = sample_queries(kg, ["2p", tree], 10, weights={"1p": 0.5, "2p/2p": 2, "pi": 0})
    assert {
        (row["type"], row["reduces_to"]): row["pairs"] for row in hardness(queries, kg.observed("test"), kg.test).rows()
    } == {
        ("2p", "1p"): 5,
        ("2p", "2p"): 20,
        **{("a>&b>", label): 10 for label in ("2i", "2p", "a>&b>")},
        ("a>&b>", "1p"): 5,
    }
    with pytest.raises(InputError, match="unknown stratum '3p'"):
        sample_queries(kg, ["2p"], weights={"3p": 1})


def test_a_stratum_that_cannot_be_filled_comes_back_short():
    hub = [(0, 0, tail) for tail in range(1, 31)]
    kg = KnowledgeGraph(graph_of([(31, 1, 0)], 32, 2), test=graph_of(hub, 32, 2))
    queries = sample_queries(kg, ["1p", "4i"], pairs=100)
    assert queries.shortfall[("1p", "1p")] == 40  # It takes all 60, though one query then gives 30.
    assert queries.shortfall[("4i", "2i")] == 100


@pytest.mark.parametrize("split", ["val", "test"])
def test_classic_queries_have_all_their_hard_answers(kg, split):
    queries = sample_queries(kg, ["2p", "2in", "up"], 50, sampling="classic", split=split)
    observed = links_of(kg.observed(split))
    full = observed | links_of(kg.split(split))
    for i, query in enumerate(queries):
        hard = answer_set(query, full, N) - answer_set(query, observed, N)
        assert hard and set(queries.hard[1, queries.hard[0] == i].tolist()) == hard


def test_training_queries_see_train_alone(kg):
    queries, train = sample_queries(kg, ["2p", "2in"], split="train", num_queries=15), links_of(kg.train)
    assert len(queries) == 30
    for i, query in enumerate(queries):
        assert set(queries.hard[1, queries.hard[0] == i].tolist()) == answer_set(query, train, N)


def test_no_balanced_pair_needs_fewer_distinct_links_than_its_label(umls):
    rows = hardness(sample_queries(umls, ["pi"], 100), umls.observed("test"), umls.test).rows()
    assert [(row["reduces_to"], row["missing_links"]) for row in rows] == [("1p", 1), ("2i", 2), ("2p", 2), ("pi", 3)]
