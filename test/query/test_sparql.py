import random

import pytest
import rdflib
from hypothesis import given
from hypothesis import strategies as st
from oracles import answer_set, random_links, random_tree

from torch_kgcr import AnyEntity, Entity, InputError, ask, parse_query, read_graph, to_sparql
from torch_kgcr.query import parse_select
from torch_kgcr.query.sparql import parse_text

A, B = Entity("a"), Entity("b")


@pytest.mark.parametrize(
    ("where", "query"),
    [
        (":a :r ?x", A.follow("r")),
        ("?x :r :a", A.follow("r", inverse=True)),
        ("?x :r ?y", AnyEntity().follow("r", inverse=True)),
        (":a :r/^:s ?x", A.follow("r").follow("s", inverse=True)),
        ("?x ^(:r/:s) :a", A.follow("r").follow("s")),
        (":a :r|:s ?x", A.follow("r") | A.follow("s")),
        (":a :r [ :s ?x ]", A.follow("r").follow("s")),
        (":a :r ?x MINUS { :b :s ?x }", A.follow("r") & ~B.follow("s")),
        ("FILTER (NOT EXISTS { :b :s ?x }) :a :r ?x", A.follow("r") & ~B.follow("s")),
        ('"New York" :is%20in ?x', Entity("New York").follow("is in")),
        (r":50\%_a <has%20a> ?x", Entity("50%_a").follow("has a")),
        ("</m/027rn> <concept:r> ?x", Entity("/m/027rn").follow("concept:r")),
        ("7 :r ?x", Entity('"7"^^<http://www.w3.org/2001/XMLSchema#integer>').follow("r")),
    ],
)
def test_patterns_become_trees(where, query):
    assert parse_query(f"SELECT ?x WHERE {{ {where} }}") == query


def test_prefix_and_limit():
    query, limit = parse_select("PREFIX ex: <http://ex.org/> select distinct * { ex:a%20b ex:r ?who } LIMIT 3")
    assert (query, limit) == (Entity("http://ex.org/a%20b").follow("http://ex.org/r"), 3)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("SELECT ?x { ?x :r ?y FILTER NOT EXISTS { ?x :s ?z FILTER NOT EXISTS { ?z :s ?y } } }", "inside a negation"),
        ("SELECT ?x { { :a :r ?x } UNION { :b :r ?y } }", "a branch of the union has no .* \\?x"),
        ("SELECT ?x { MINUS { :b :r ?x } :a :r ?x }", "MINUS that shares no variable"),
        ("SELECT ?x { :a ?p ?x }", "variable as a relation"),
        ("SELECT ?x { :a :r+ ?x }", "operator \\+"),
        ("SELECT ?x { :a !:r ?x }", "operator !"),
        ("SELECT ?x { :a :r ?x OPTIONAL { ?x :s ?y } }", "OPTIONAL"),
        ("SELECT ?x { :a :r ?x FILTER (?x != :b) }", "FILTER other than"),
        ("SELECT ?x { :a :r ?x FILTER (!NOT EXISTS { ?x :r :b }) }", "FILTER other than"),
        ("SELECT ?x { :a :r ?x } ORDER BY ?x", "ORDER BY"),
        ("SELECT ?x { :a :r ?x } OFFSET 2", "OFFSET"),
        ("SELECT ?x FROM <urn:g> { :a :r ?x }", "FROM"),
        ("SELECT ?x { VALUES ?x { :a UNDEF } }", "UNDEF"),
        ("SELECT (COUNT(?x) AS ?n) { :a :r ?x }", "aggregate"),
        ("SELECT ?x { { SELECT ?x { :a :r ?x } } }", "subquery"),
        ("ASK { :a :r :b }", "ASK"),
        ("SELECT ?y { :a :r ?x }", "\\?y is in no positive"),
        ("SELECT ?x { ex:a :r ?x }", "unknown prefix 'ex:'"),
        ("SELECT ?x { a r ?x", "cannot parse"),
        ("SELECT ?x " + "{" * 500 + "}" * 500, "limit"),
        ("SELECT ?x { :a " + "/".join(["(:r|:s)"] * 40) + " ?x }", "limit"),
    ],
)
def test_other_forms_are_refused_by_name(text, named):
    with pytest.raises(InputError, match=named):
        parse_query(text)


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=8))
def test_any_name_prints_and_parses(name):
    query = Entity(name).follow(name)
    assert parse_query(to_sparql(query)) == query


def test_a_file_holds_many_queries():
    text = "PREFIX e: <urn:e:>\nSELECT ?x { e:a e:r ?x } LIMIT 1\n# SELECT }\n\n"
    text += "select ?select {\n e:b e:r ?select };\n# end"
    assert parse_text(text, "f") == [(1, Entity("urn:e:a").follow("urn:e:r")), (5, Entity("urn:e:b").follow("urn:e:r"))]


HAND_WRITTEN = [
    ":e0 :r0 ?y . { ?y :r0 ?x } UNION { ?x :r1 ?y }",
    ":e0 (:r0|^:r1)/:r1 ?x",
    "?x ^(:r0/:r1)|:r0 :e1",
    "?y :r0 ?x MINUS { ?y :r1 :e2 }",
    "?x :r0 :e1 MINUS { ?x :r1 ?y } ?y :r0 ?x . :e3 :r1 ?y",
    "?x :r0 ?y { ?x :r1 ?z FILTER NOT EXISTS { ?z :r0 ?w } }",
    "?x :r0 ?a FILTER NOT EXISTS { ?x :r1 ?y . ?y :r0 :e0 } FILTER NOT EXISTS { ?y :r1 ?x . :e1 :r0 ?y }",
    "?x :r0 ?a MINUS { ?x :r1 ?y MINUS { ?y :r0 :e2 } }",
    "{ :e0 :r0 ?y . ?y :r0 ?x } UNION { ?y :r1 :e1 . ?x :r0 ?y }",
    "{ ?x :r0 ?y } UNION { ?x :r1 :e1 } MINUS { ?y :r1 ?x }",
    "{ ?x :r0 ?y } UNION { ?x :r1 :e1 } FILTER NOT EXISTS { ?x :r0 ?y . ?y :r1 :e2 }",
]


@pytest.mark.parametrize("seed", range(4))
def test_known_answers_equal_rdflibs(seed, tmp_path):
    rng = random.Random(seed)
    links = random_links(rng, 6, 2, 14) | {(e, e % 2, (e + 1) % 6) for e in range(6)}
    prefix = "PREFIX : <http://ex.org/> "
    (tmp_path / "g.ttl").write_text(prefix + "".join(f":e{h} :r{r} :e{t} .\n" for h, r, t in sorted(links)))
    kg, peer = read_graph(tmp_path / "g.ttl", split=False), rdflib.Graph().parse(tmp_path / "g.ttl")
    trees = [random_tree(rng, 6, 2, depth=2, leaves=False) for _ in range(20)]
    texts = [to_sparql(tree.rename(lambda e: f"e{e}", lambda r: (f"r{r}", False)), "http://ex.org/") for tree in trees]
    for i, text in enumerate(texts + [f"SELECT ?x {{ {where} }}" for where in HAND_WRITTEN]):
        expected = {str(row.x) for row in peer.query(prefix + text)}
        assert {answer.entity for answer in ask(kg, prefix * (i % 2) + text.removeprefix(prefix))} == expected, text
        if i < len(trees):
            assert expected == {f"http://ex.org/e{e}" for e in answer_set(trees[i], links, 6)}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        # The first branch leaves ?x unbound, so MINUS keeps its solution, which then joins with c r c.
        ("{ :a :q ?y } UNION { ?x :p ?y } MINUS { ?x :r ?x } ?x :r ?z", ["c"]),
        ("{ :a :q ?y } UNION { ?x :r ?y } MINUS { ?x :r ?x } ?x :r ?z", ["c"]),
        ("{ :c :q ?y } UNION { ?x :r ?y } MINUS { ?x :r ?x } ?x :r ?z", []),
        # For a filter, an unbound ?x is free, and c r c removes the first branch's solution.
        ("{ { :a :q ?y } UNION { ?x :p ?y } FILTER NOT EXISTS { ?x :r ?x } } ?x :p|:q ?z", ["a"]),
        ("{ { :a :q ?y } UNION { ?x :r ?y } FILTER NOT EXISTS { ?x :r ?x } } ?x :p ?z", []),
    ],
)
def test_a_negation_shares_only_the_variables_that_a_branch_of_a_union_binds(where, expected):
    kg = read_graph([("a", "p", "b"), ("c", "r", "c"), ("a", "q", "d")], split=False)
    assert [answer.entity for answer in ask(kg, f"SELECT ?x {{ {where} }}")] == expected
