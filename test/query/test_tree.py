import subprocess
import sys

import pytest

from torch_kgcr import Entity, InputError, QuerySet
from torch_kgcr.query import QUERY_TYPES, parse_shape, shape_name, to_networkx

a, b, c = (Entity(i).follow(0) for i in range(3))


def test_operators_flatten_and_cancel():
    assert (a & (b & c)).branches == (a, b, c)
    assert ((a | b) | c).branches == (a, b, c)
    assert ~~a == a
    assert a & b != a | b


@pytest.mark.parametrize("name", QUERY_TYPES)
def test_a_named_type_keeps_its_name(name):
    assert shape_name(parse_shape(name)) == name


def test_the_order_of_branches_does_not_change_the_type():
    assert shape_name(b & a.follow(1)) == shape_name(a.follow(1) & b) == "pi"
    assert shape_name(~a & b.follow(1)) == "pin"
    assert shape_name(~a.follow(1) & b) == "pni"


def test_the_papers_names_are_accepted():
    assert [shape_name(parse_shape(name)) for name in ("1p2i", "2i1p", "2u1p")] == ["pi", "ip", "up"]


def test_an_unnamed_shape_has_one_spelling_that_parses():
    spelling = shape_name(c & (a | b).follow(0))
    assert spelling == shape_name((b | a).follow(3) & c) == "(a|b)>&c"
    assert shape_name(parse_shape(spelling)) == spelling


@pytest.mark.parametrize("text", ["7p", "", "a&", "(a", "a b"])
def test_an_unknown_type_is_refused(text):
    with pytest.raises(InputError, match="unknown query type"):
        parse_shape(text)


@pytest.mark.parametrize("query", [~a, ~a & ~b, a | ~b, (~a).follow(0)])
def test_negation_needs_a_positive_branch(query):
    with pytest.raises(InputError, match="nothing but negation"):
        QuerySet.of([query])


def test_depth_and_size_are_limited():
    deep = wide = a
    for _ in range(5000):
        deep = deep.follow(0)
    for _ in range(30):
        wide = wide.follow(0) | wide.follow(1)  # 2**30 leaves, if anything walked them.
    for query in (deep, wide):
        with pytest.raises(InputError, match="which is the limit"):
            QuerySet.of([query])


def test_queries_and_help_need_no_torch():
    code = (
        "import sys; from torch_kgcr import Entity; from torch_kgcr.cli import main;"
        "main(['--help'], standalone_mode=False); main(['train', '--help'], standalone_mode=False);"
        "print({'torch', 'matplotlib', 'rdflib', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_a_query_as_a_networkx_graph():
    graph = to_networkx(a & ~b)
    assert [kind for _, kind in graph.nodes(data="kind")] == [
        "Intersection",
        "Projection",
        "Entity",
        "Negation",
        "Projection",
        "Entity",
    ]
    assert sorted(graph.edges) == [(1, 0), (2, 1), (3, 0), (4, 3), (5, 4)]
