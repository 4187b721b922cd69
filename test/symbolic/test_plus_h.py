import random
from collections import Counter
from itertools import combinations
from math import prod

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import answer_set, graph_of, links_of, random_links
from scipy.stats import chisquare

from torch_kgcr import KnowledgeGraph, hardness, memory_budget, read_graph, sample_queries
from torch_kgcr.graph import QueryBatch
from torch_kgcr.query import QUERY_TYPES, parse_shape
from torch_kgcr.symbolic import strata
from torch_kgcr.symbolic.fingerprint import fingerprint
from torch_kgcr.symbolic.grounding import Grounder
from torch_kgcr.symbolic.plus_h import Admission, _Search
from torch_kgcr.symbolic.residual import patterns
from torch_kgcr.symbolic.witnesses import Witnesses

N = 60


@pytest.fixture(scope="module")
def kg(device):
    rng = random.Random(0)
    return KnowledgeGraph(*(graph_of(random_links(rng, N, 30, count), N, 30, device) for count in (2500, 300, 2000)))


@pytest.fixture(scope="module")
def queries(kg):
    return sample_queries(kg, pairs=20, sampling="plus-h")


def test_every_stratum_is_filled_and_1p_is_whole(kg, queries):
    counts = hardness(queries, kg.observed("test"), kg.test).to_frame().groupby(["type", "reduces_to"])["pairs"].sum()
    expected = {(kind, label): 20 for kind in QUERY_TYPES for label in strata(kind)}
    assert counts.to_dict() == expected | {("1p", "1p"): 2 * kg.test.num_edges} and not queries.shortfall
    assert all(len(fingerprint(batch).unique()) == len(batch) for batch in queries.batches)


def test_a_negation_query_loses_an_observed_answer(kg, queries):
    observed, full = links_of(kg.observed("test")), links_of(kg.full)
    negating = queries.select(["2in", "3in", "inp", "pin", "pni"])
    assert all(answer_set(query, observed, N) - answer_set(query, full, N) for query in negating)


def test_a_seed_gives_one_set_whatever_the_budget(kg, queries):
    with memory_budget("100KB"):
        again = sample_queries(kg, ["3i", "pi"], 20, sampling="plus-h")
    assert list(again) == list(queries.select(["3i", "pi"]))
    assert torch.equal(again.hard, queries.select(["3i", "pi"]).hard)


def test_other_strata_are_filled_where_full_inference_cannot_be():
    chains = [(3 * i, i, 3 * i + 1) for i in range(40)], [(3 * i + 1, 40 + i, 3 * i + 2) for i in range(40)]
    kg = KnowledgeGraph(graph_of(chains[0], 120, 80), test=graph_of(chains[1], 120, 80))
    queries = sample_queries(kg, ["2p"], 10, sampling="plus-h")
    assert queries.shortfall == {("2p", "2p"): 10} and queries.hard.shape[1] == 10


def test_a_graph_with_one_relation_is_filled_too():
    rng = random.Random(0)
    kg = KnowledgeGraph(
        graph_of(random_links(rng, 100, 1, 400), 100, 1), test=graph_of(random_links(rng, 100, 1, 150), 100, 1)
    )
    assert sample_queries(kg, ["2i"], 30, sampling="plus-h").hard.shape[1] == 60


def one_by_one(rows, room):
    """Steps 5 to 7 of the procedure, for rows of anchors, relations and the answers in each stratum."""
    target, total, counts, result = sum(room), 0, (Counter(), Counter()), []
    for *parts, available in rows:
        taken = list(map(min, available, room))
        size = sum(taken)
        too_common = any(
            count[part] == max(count.values(), default=0) and 5 * (count[part] + size) >= total + size
            for ids, count in zip(parts, counts, strict=True)
            for part in ids
        )
        if not taken[-1] or (10 * total >= target and too_common):
            taken, size = [0] * len(room), 0
        for ids, count in zip(parts, counts, strict=True):
            count.update(dict.fromkeys(ids, size))
        room, total = [left - used for left, used in zip(room, taken, strict=True)], total + size
        result.append(taken)
    return result


@given(seed=st.integers(0, 999), room=st.integers(1, 400))
def test_a_batch_is_admitted_as_a_loop_would_admit_it(seed, room, device):
    rng = random.Random(seed)
    rows = [[[int(size * rng.random() ** 2) for _ in "ab"] for size in (30, 12, 4)] for _ in range(600)]
    anchors, relations, available = torch.tensor(rows, device=device).unbind(1)
    admission = Admission(anchors.new_tensor([room, room]), 1, 30, 12)
    batch = QueryBatch.directed(parse_shape("2i"), anchors, relations, 12)
    assert admission.offer(batch, available).tolist() == one_by_one(rows, [room, room])


@pytest.mark.parametrize(("kind", "count"), [("3i", 3), ("4i", 3), ("4i", 4)])
def test_the_shortcut_for_stars_draws_as_blind_walks_would(kind, count, device):
    rng, shape = random.Random(1), parse_shape(kind)
    missing = random_links(rng, 5, 2, 12)
    observed = random_links(rng, 5, 2, 10) - missing

    def into(entity, links):
        return {(h, r) for h, r, t in links if t == entity} | {(t, r + 2) for h, r, t in links if h == entity}

    full, chances = observed | missing, Counter()
    for start in (entity for entity in range(5) if into(entity, missing)):
        fan = Counter(relation for _, relation in into(start, full))
        for branches in map(frozenset, combinations(into(start, full), int(kind[0]))):
            if any(branches <= into(a, full) and len(branches & into(a, missing)) >= count for a in range(5)):
                chances[branches] += prod(1 / (len(fan) * fan[relation]) for _, relation in branches)

    grounder = Grounder(graph_of(observed, 5, 2, device), graph_of(missing, 5, 2, device))
    generator = torch.Generator().manual_seed(0)
    search = _Search(grounder, shape, dict.fromkeys(patterns(shape), 1), generator)
    batch = search._thinned(Witnesses(grounder, count).draw(shape, 40_000, generator), count)
    rows = torch.stack([batch.anchors, batch.rel_type(2)], dim=2).tolist()
    drawn = Counter(frozenset(map(tuple, row)) for row in rows)
    assert drawn.keys() <= chances.keys() and len(chances) > 10
    scale = len(rows) / sum(chances.values())
    assert chisquare([drawn[query] for query in chances], [scale * p for p in chances.values()]).pvalue > 0.001


def test_fb15k_237_has_the_published_1p_queries(data):
    assert len(sample_queries(read_graph(data / "queries/FB15k-237-betae"), "1p", sampling="plus-h")) == 22_812
