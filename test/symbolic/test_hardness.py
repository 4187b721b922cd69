from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import answer_set, as_query, fewest_missing, graph_of, random_case, residuals, size

from torch_kgcr import (
    Entity,
    InputError,
    QuerySet,
    answers,
    hardness,
    memory_budget,
    read_graph,
    read_queries,
    reasoning_tree,
)
from torch_kgcr.query import shape_name
from torch_kgcr.symbolic import strata

seeds, budgets = st.integers(0, 9999), st.sampled_from([600, "1GB"])


def labels(audit):
    pairs = zip(audit.query.tolist(), audit.answer.tolist(), strict=True)
    return dict(zip(pairs, zip(audit.reduces_to, audit.missing_links.tolist(), strict=True), strict=True))


@given(seed=seeds, budget=budgets)
def test_answers_equal_the_oracles(seed, budget, device):
    links, _, queries = random_case(seed)
    with memory_budget(budget):
        found = answers(queries * 2, graph_of(links, 7, 2, device))
    assert found.T.tolist() == [
        [i, e] for i, query in enumerate(queries * 2) for e in sorted(answer_set(query, links, 7))
    ]


@given(seed=seeds, budget=budgets)
def test_hardness_equals_the_easiest_of_all_trees(seed, budget, device):
    observed, missing, queries = random_case(seed)
    full = observed | missing
    with memory_budget(budget):
        found = labels(hardness(queries * 2, graph_of(observed, 7, 2, device), graph_of(missing, 7, 2, device)))
    for i, query in enumerate(queries):
        for answer in answer_set(query, full, 7) - answer_set(query, observed, 7):
            assert found[i, answer] == found.pop((i + len(queries), answer))
            label, links = found.pop((i, answer))
            trees = residuals(query, answer, observed, full, 7)
            easiest = {shape_name(as_query(t)) if t else "negation" for t in trees if size(t) == min(map(size, trees))}
            assert label in (easiest or {"no-tree"})
            assert links == fewest_missing(query, answer, observed, full, 7)
    assert not found


@given(seed=seeds, budget=budgets)
def test_a_link_that_several_hops_can_use_counts_once(seed, budget, device):
    observed, missing, queries = random_case(seed, num_nodes=6, num_relations=1)
    observed = set(sorted(observed)[::4])
    with memory_budget(budget):
        found = labels(hardness(queries, graph_of(observed, 6, 1, device), graph_of(missing, 6, 1, device)))
    for (i, answer), (_, links) in found.items():
        assert links == fewest_missing(queries[i], answer, observed, observed | missing, 6)


def test_two_branches_that_end_in_one_missing_link_reduce_to_2i_and_need_one_link():
    query = Entity(0).follow(0).follow(1) & Entity(1).follow(1)
    assert labels(hardness([query], graph_of([(0, 0, 1)], 3, 2), graph_of([(1, 1, 2)], 3, 2))) == {(0, 2): ("2i", 1)}


def test_two_missing_links_side_by_side_are_easier_than_two_in_a_row():
    query = (Entity(0).follow(0) & Entity(1).follow(0)).follow(1)
    observed, missing = [(2, 1, 4), (0, 0, 3)], [(0, 0, 2), (1, 0, 2), (1, 0, 3), (3, 1, 4)]
    assert labels(hardness([query], graph_of(observed, 5, 2), graph_of(missing, 5, 2))) == {(0, 4): ("2i", 2)}


def test_a_union_needs_every_branch_for_a_tree():
    audit = hardness(
        [Entity(0).follow(0) | Entity(1).follow(0)],
        graph_of([], 4, 1),
        graph_of([(0, 0, 2), (1, 0, 2), (0, 0, 3)], 4, 1),
    )
    assert labels(audit) == {(0, 2): ("2u", 1), (0, 3): ("no-tree", 1)}
    assert audit.summary() == [
        {"type": "2u", "queries": 1, "trivial": 0, "pairs": 2, "partial": 0, "full": 1, "no_tree": 1}
    ]


def test_a_double_negation_can_cost_nothing():
    a, b, c = (Entity(0).follow(r) for r in range(3))
    audit = hardness([a & ~(b & ~c)], graph_of([(0, 0, 1), (0, 1, 1)], 2, 3), graph_of([(0, 2, 1)], 2, 3))
    assert labels(audit) == {(0, 1): ("negation", 0)}


def test_listed_answers_that_are_not_hard_say_so():
    queries = QuerySet(QuerySet.of([Entity(0).follow(0)]).batches, hard=torch.tensor([[0, 0, 0], [1, 2, 3]]))
    assert hardness(queries, graph_of([(0, 0, 1)], 4, 1), graph_of([(0, 0, 2)], 4, 1)).reduces_to == [
        "trivial",
        "1p",
        "no-answer",
    ]


def test_the_strata_are_the_specified_ones():
    assert {name: " ".join(strata(name)) for name in ("4p", "3i", "pi", "ip", "2u", "up", "pni", "3in", "inp")} == {
        "4p": "1p 2p 3p 4p",
        "3i": "1p 2i 3i",
        "pi": "1p 2i 2p pi",
        "ip": "1p 2i 2p ip",
        "2u": "2u",
        "up": "1p 2u up",
        "pni": "1p",
        "3in": "1p 2i",
        "inp": "1p 2p",
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_reasoning_tree_is_a_real_grounding_with_the_audits_label(seed, device):
    observed, missing, queries = random_case(seed, queries=12)
    graphs = graph_of(observed, 7, 2, device), graph_of(missing, 7, 2, device)
    for (i, answer), (label, links) in labels(hardness(queries, *graphs)).items():
        tree = reasoning_tree(queries[i], answer, *graphs)
        assert (tree.graph, tree.nodes[0]["entity"]) == ({"reduces_to": label, "missing_links": links}, answer)
        used = {
            (tree.nodes[h]["entity"], e["relation"], tree.nodes[t]["entity"]): e["observed"]
            for h, t, e in tree.edges(data=True)
        }
        assert all(link in observed | missing and seen == (link in observed) for link, seen in used.items())
        if "~" not in repr(queries[i]):  # The tree's links alone give the same label.
            only = [graph_of([link for link in used if used[link] == seen], 7, 2, device) for seen in (True, False)]
            assert labels(hardness([queries[i]], *only))[0, answer][0] == label


def test_a_reasoning_tree_by_name():
    kg = read_graph({"train": [("a", "r", "b")], "test": [("c", "s", "b")]})
    query = Entity("a").follow("r").follow("s", inverse=True)
    tree = reasoning_tree(query, "c", kg)
    assert dict(tree.nodes(data="entity")) == {0: "c", 1: "b", 2: "a"}
    assert list(tree.edges(data="observed")) == [(0, 1, False), (2, 1, True)]
    with pytest.raises(InputError, match="'a' is not an answer"):
        reasoning_tree(query, "a", kg)


NELL = """1p 1p/1 27041; 2p 1p/1 58001 2p/2 1456; 3p 1p/1 66940 2p/1 75 2p/2 2940 3p/2 9 3p/3 96;
2i 1p/1 21483 2i/1 1 2i/2 1373; 3i 1p/1 21010 2i/1 2 2i/2 2895 3i/3 127;
pi 1p/1 23465 2i/1 22244 2i/2 989 2p/2 292 pi/2 394 pi/3 29; ip 1p/1 66999 2i/2 839 2p/1 161 2p/2 1527 ip/2 12 ip/3 86;
2u 2u/1 1158 no-tree/1 58258; up 1p/1 48967 2u/1 687 up/1 5 up/2 57 no-tree/1 25530 no-tree/2 951; 2in 1p/1 51474;
pni 1p/1 51813; 3in 1p/1 41807 2i/1 5 2i/2 2700; inp 1p/1 49335 2p/2 2250; pin 1p/1 62479 2p/2 1414"""


def test_nell_has_the_published_counts(data, cli):
    expected = Counter()
    for kind, *cells in map(str.split, NELL.split(";")):
        expected.update({(kind, label): int(count) for label, count in zip(cells[::2], cells[1::2], strict=True)})
    rows = cli.json("audit", data / "queries/NELL-betae")["rows"]
    assert {(row["type"], "{reduces_to}/{missing_links}".format(**row)): row["pairs"] for row in rows} == expected


@pytest.mark.parametrize(
    ("graph", "folder", "split"),
    [
        ("WN18RR-QA", "WN18RR-QA", "val"),
        ("WN18RR-QA", "WN18RR-QA", "test"),
        ("NELL-betae", "NELL-q2b", "test"),
        ("FB15k-237-betae", "FB15k-237-q2b", "test"),
    ],
)
def test_computed_answers_equal_the_published_ones(data, graph, folder, split):
    kg = read_graph(data / "queries" / graph)
    published = read_queries(data / "queries" / folder, kg, split)
    audit = hardness(QuerySet(published.batches), kg.observed(split), kg.split(split))

    def keys(query, answer):
        return (query * kg.num_nodes + answer).sort().values

    assert torch.equal(keys(audit.query, audit.answer), keys(*published.hard))
    if published.easy is not None:
        assert torch.equal(keys(*answers(published, kg.observed(split))), keys(*published.easy))
