"""Answers, hardness and sampling of query graphs."""

import random
from collections import defaultdict
from dataclasses import replace

import pytest
import rdflib
import torch
from graph_oracles import W, X, Y, Z, groundings, listed, random_graph, tuples_of
from oracles import graph_of, links_of, random_links

from torch_kgcr import (
    Entity,
    InputError,
    QueryGraph,
    QuerySet,
    TripleIndex,
    Variable,
    answers,
    ask,
    hardness,
    memory_budget,
    parse_query,
    read_graph,
    reasoning_tree,
    sample_queries,
    to_sparql,
)
from torch_kgcr.graph import to_data
from torch_kgcr.query import FIT_TYPES, parse_shape, shape_name, split_shape, to_networkx
from torch_kgcr.query.graph_spelling import parse_graph
from torch_kgcr.symbolic import strata
from torch_kgcr.symbolic.fingerprint import fingerprint
from torch_kgcr.symbolic.join import Join
from torch_kgcr.symbolic.residual import residual_of
from torch_kgcr.symbolic.subgraphs import hard_and_easy, labels_of

TRIANGLE = [(X, 0, Y), (Y, 1, Z), (Z, 0, X)]


@pytest.mark.parametrize(("seed", "budget"), [(0, "1GB"), (1, "1GB"), (2, 8000)])
def test_answers_equal_brute_force(seed, budget, device, monkeypatch):
    monkeypatch.setattr("torch_kgcr.symbolic.join._WORTH_SPLITTING", 0)
    rng = random.Random(seed)
    links, queries = random_links(rng, 5, 2, 18), [random_graph(rng, 5, 2) for _ in range(40)]
    with memory_budget(budget):
        found = answers(queries, graph_of(links, 5, 2, device))
    expected = [tuples_of(query, links, 5) for query in queries]
    assert [listed(found, i) for i in range(40)] == expected and sum(map(bool, expected)) > 15


HAND_WRITTEN = [
    "SELECT * { ?a :r0 ?b . ?b :r1/^:r0 ?c . ?c :r0|:r1 ?a }",
    "SELECT ?b ?a { ?a :r0 [ :r1 ?b ] MINUS { ?a :r0 ?b } }",
    "SELECT ?a ?b { VALUES ?a { :e0 :e3 } ?a :r0 ?b FILTER NOT EXISTS { ?b :r1 ?c . ?c :r1 ?a } }",
    "SELECT ?a ?v1 { ?a :r0/:r1 ?v1 MINUS { ?a :r1 ?c } ?v1 :r0 ?c }",
    "SELECT ?a { ?a :r0 ?b { ?b :r1 ?c . ?c :r0 ?a } UNION { ?a :r1 :e2 } }",
    "SELECT ?a ?b { ?a :r0 ?b FILTER NOT EXISTS { { ?b :r0 ?a } UNION { ?a :r1 ?b } } }",
    "SELECT ?a { ?a :r0 ?a . :e0 :r0 :e1 }",
]


@pytest.mark.parametrize("seed", range(2))
def test_known_answers_equal_rdflibs(seed, tmp_path):
    rng, prefix = random.Random(seed), "PREFIX : <http://ex.org/> "
    links = random_links(rng, 5, 2, 14) | {(e, e % 2, (e + 1) % 5) for e in range(5)}
    (tmp_path / "g.ttl").write_text(prefix + "".join(f":e{h} :r{r} :e{t} .\n" for h, r, t in sorted(links)))
    kg, peer = read_graph(tmp_path / "g.ttl", split=False), rdflib.Graph().parse(tmp_path / "g.ttl")
    graphs = [random_graph(rng, 5, 2).rename(lambda e: f"e{e}", lambda r: (f"r{r}", False)) for _ in range(15)]
    for text in [*(to_sparql(graph, "http://ex.org/") for graph in graphs), *(prefix + text for text in HAND_WRITTEN)]:
        found, result = ask(kg, text), peer.query(text)
        expected = {tuple(str(row[name]) for name in found.variables or result.vars) for row in result}
        assert sorted(answer.entities for answer in found) == sorted(expected), text
        used = {(link["head"], link["relation"], link["tail"]) for answer in found for link in answer.links}
        assert used <= {tuple(map(str, triple)) for triple in peer}


def test_a_shape_has_one_name_however_it_is_written():
    one = QueryGraph(Y, [(7, 0, X), (X, 1, Y), (8, 2, Z), (Z, 3, Y), (X, 4, Z)])
    other = QueryGraph(W, [(Y, 4, X), (X, 3, W), (8, 2, X), (Y, 1, W), (7, 0, Y)])
    (batch,) = (queries := QuerySet.of([one, other, one.rename(int, lambda r: (r, r == 4))])).batches
    prints = fingerprint(batch).tolist()
    assert queries.types == ["3c"] and prints[0] == prints[1] != prints[2]
    assert [shape_name(parse_shape(name)) for name in FIT_TYPES] == list(FIT_TYPES)
    assert shape_name(parse_shape("zu:uz&zk&~uz")) == "xy:ax&xy&~xy" and to_networkx(one).number_of_edges() == 5
    assert split_shape(QueryGraph(Y, [(1, 0, X), (X, 1, Y)], [(Y, 0, 2)])) == split_shape(
        Entity(1).follow(0).follow(1) & ~Entity(2).follow(0, inverse=True)
    )
    assert parse_query(to_sparql(named := one.rename(str, lambda r: (f"r {r}", False)))) == named


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: QueryGraph("x", TRIANGLE), "distinct Variable"),
        (lambda: QueryGraph(W, TRIANGLE, [(W, 0, X)]), "no positive link with the selected variable"),
        (lambda: QueryGraph(X, [(X, Y, Z)]), "relation cannot be a variable"),
        (lambda: QueryGraph(X, [(X, 0, Variable(f"v{i}")) for i in range(8)]), "at most 8 variables"),
        (lambda: QueryGraph(X, TRIANGLE) | QueryGraph(Y, TRIANGLE), "same variables"),
        (lambda: QuerySet.of([QueryGraph(X, TRIANGLE).follow(0)]), "cannot be part of a tree"),
        (lambda: QueryGraph(X, TRIANGLE, (X, 0, Y)), "links are a list"),
        (lambda: QueryGraph(X, TRIANGLE, fixed={"x": 1}), "maps Variable objects"),
        (lambda: Variable("a b"), "letters, digits"),
        (lambda: parse_shape("y:ax&x"), "unknown query type"),
    ],
)
def test_a_malformed_query_graph_is_refused(build, words):
    with pytest.raises(InputError, match=words):
        build()


@pytest.fixture(scope="module")
def star():
    leaves = torch.arange(1, 200_001)
    return to_data(torch.stack([0 * leaves, 0 * leaves, leaves]), 200_001, 1)


def test_cycles_through_a_hub_never_list_its_paths(star):
    index = TripleIndex(star)
    triangle, square = [(X, 0, Y), (X, 0, Z), (Y, 0, Z)], [(X, 0, Y), (Z, 0, Y), (Z, 0, W), (X, 0, W)]
    for select, links, count in ([X, Y, Z], triangle, 0), (Y, square, 200_000), ([X, Y], square, 200_000):
        join = Join(index, *QuerySet.of([QueryGraph(select, links)]).batches)
        assert join.answers().shape[1] == count and join.steps < 2_000_000


def test_too_many_answers_are_refused_before_the_work_and_a_limit_ends_it(star):
    (batch,) = QuerySet.of([QueryGraph([Y, Z], [(X, 0, Y), (X, 0, Z)])]).batches
    with pytest.raises(InputError, match="100,000,000 partial groundings, which is the limit"):
        Join(TripleIndex(star), batch).answers()
    join = Join(TripleIndex(star), batch)
    assert join.answers(at_most=5).shape == (3, 5) and join.steps < 1_000_000


@pytest.mark.parametrize("seed", range(3))
def test_hardness_equals_brute_force(seed, device):
    rng = random.Random(seed)
    observed, missing = random_links(rng, 5, 2, 12), random_links(rng, 5, 2, 12)
    queries = QuerySet.of([random_graph(rng, 5, 2) for _ in range(25)])
    queries = queries.select(batch.type for batch in queries.batches if not batch.shape.is_tree)
    graphs = graph_of(observed, 5, 2, device), graph_of(missing, 5, 2, device)
    audit, expected = hardness(queries, *graphs), defaultdict(list)
    for i, query in enumerate(queries):
        shape, easy = parse_shape(shape_name(query)), tuples_of(query, observed, 5)
        for answer, case, used in groundings(query, observed | missing, 5):
            own = shape.cases[query.cases.index(case)]
            columns = frozenset(
                atom.relation for atom, link in zip(own.links, used, strict=True) if link not in observed
            )
            if answer not in easy:
                expected[i, *answer].append((residual_of(shape.select, own, columns), len(set(used) - observed)))
    pairs = [tuple(entity for entity in row if entity >= 0) for row in audit.tuples.T.tolist()]
    found = dict(zip(pairs, zip(audit.reduces_to, audit.missing_links.tolist(), strict=True), strict=True))
    assert found == {pair: (min(ways)[0].name, min(way[1] for way in ways)) for pair, ways in expected.items()}
    for (i, *answer), (label, links) in list(found.items())[::12]:
        drawn = reasoning_tree(queries[i], answer, *graphs)
        edges = [
            (drawn.nodes[h]["entity"], e["relation"], drawn.nodes[t]["entity"], e) for h, t, e in drawn.edges(data=True)
        ]
        assert (drawn.graph["reduces_to"], drawn.graph["missing_links"]) == (label, links)
        assert all((*link,) in (observed if edge["observed"] else missing - observed) for *link, edge in edges)


@pytest.mark.parametrize(
    "spelling", ["y:ax&xz&zy", "y:ax&xy&by", "y:ax&bx&xy", "y:ay&by&cy", "y:ay&xy", "y:ax&xy&bz&zy&~cx"]
)
def test_on_a_tree_the_join_gives_the_labels_of_the_walk(spelling):
    rng = random.Random(0)
    graphs, shape = [graph_of(random_links(rng, 7, 2, 15), 7, 2) for _ in range(2)], parse_graph(spelling)
    (tree,), (_, anchors, hops) = QuerySet.of([shape] * 40).batches, split_shape(shape)
    columns = {"anchors": (7, len(anchors)), "relations": (2, len(hops))}
    batch = replace(tree, shape=shape, **{name: torch.randint(n, (40, width)) for name, (n, width) in columns.items()})
    audit, index = hardness(batch.trees(), *graphs), TripleIndex(*graphs)
    label, links, table = labels_of(index, batch, hard := hard_and_easy(index, batch)[0])
    assert len(audit.residuals) > 1 and torch.equal(hard, audit.tuples) and torch.equal(links, audit.missing_links)
    assert [table[i] for i in label] == [audit.residuals[i] for i in audit.label]


def test_what_a_query_graph_reduces_to():
    assert strata("2m") == ["1p", "2i", "2m"] and strata("2nm") == ["1p", "2p"] and strata("pni-efo") == ["1p", "2i"]
    assert strata("xy:ax&xy") == ["1p", "xy:ax&xy"] and strata("3c")[-1] == "3c" and strata("xyz:xy&yz")[0] == "1p"
    kg = read_graph({"train": [("a", "r", "b"), ("b", "r", "c")], "test": [("c", "r", "a")]})
    triangle = QueryGraph([X, Y], [(X, "r", Y), (Y, "r", Z), (Z, "r", X)])
    assert reasoning_tree(triangle, ("a", "b"), kg).graph == {"reduces_to": "1p", "missing_links": 1, "answers": [0, 1]}
    with pytest.raises(InputError, match="'b', 'a' is not an answer"):
        reasoning_tree(triangle, ("b", "a"), kg)


def test_sampled_query_graphs_have_their_strata_and_keep_the_rules(umls):
    types = ["2m", "2nm", "xy:ax&xy", "xy:ax&xy|ax&by"]
    queries = sample_queries(umls, types, 6)
    audit = hardness(queries, umls.observed("test"), umls.test)
    assert [(row["type"], row["reduces_to"], row["pairs"]) for row in audit.rows()] == [
        (kind, label, 6) for kind in queries.types for label in strata(kind)
    ]
    with memory_budget("1MB"):
        assert list(sample_queries(umls, types[:1], 6)) == list(queries.select(types[:1]))
    full, query = links_of(umls.full), queries.select(["2nm"])[0]
    assert tuples_of(query, full, 135) < tuples_of(QueryGraph(query.select, query.cases[0].links), full, 135)
    assert all(len({*query.cases[0].links}) == 3 for query in queries.select(["2m"]))
    with pytest.raises(InputError, match="plus-h is defined for trees"):
        sample_queries(umls, ["3c"], sampling="plus-h")


def test_classic_samples_of_fits_types_list_all_their_hard_answers(umls):
    queries = sample_queries(umls, "fit", sampling="classic", num_queries=3)
    assert queries.types == list(FIT_TYPES) and len(queries) == 30
    whole = hardness(QuerySet(queries.batches), umls.observed("test"), umls.test)
    assert torch.equal(whole.tuples, queries.hard)
