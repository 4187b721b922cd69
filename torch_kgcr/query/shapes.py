"""Shapes: queries less their names, with a spelling and, for the usual ones, a name.

A query graph's spelling has a colon: see :mod:`graph_spelling`. In a tree's, a letter is one hop from an anchor,
``>`` is one more hop, ``*`` is a free variable and ``@`` is a bare anchor.
``&``, ``|`` and ``~`` are as in Python.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import count, cycle
from string import ascii_lowercase
from typing import Any, NamedTuple

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.query.graph import QueryGraph
from torch_kgcr.query.graph_spelling import parse_graph, split_graph
from torch_kgcr.query.tree import (
    MAX_DEPTH,
    AnyEntity,
    Entity,
    Intersection,
    Name,
    Negation,
    Projection,
    Query,
    Union,
    check_query,
)
from torch_kgcr.query.unrolling import simplest

QUERY_TYPES = {
    "1p": "a",
    "2p": "a>",
    "3p": "a>>",
    "4p": "a>>>",
    "2i": "a&b",
    "3i": "a&b&c",
    "4i": "a&b&c&d",
    "pi": "a>&b",
    "ip": "(a&b)>",
    "2u": "a|b",
    "up": "(a|b)>",
    "2in": "a&~b",
    "3in": "a&b&~c",
    "inp": "(a&~b)>",
    "pin": "a>&~b",
    "pni": "~(a>)&b",
}
FIT_TYPES = {
    "pni-efo": "y:ax&by&~xy",
    "2il": "a&*>",
    "3il": "a&b&*>",
    "2m": "y:ax&xy&xy",
    "2nm": "y:ax&xy&~xy",
    "3mp": "y:ax&xz&xz&zy",
    "3pm": "y:ax&xz&zy&zy",
    "im": "y:ax&bx&xy&xy",
    "3c": "y:ax&xy&bz&zy&xz",
    "3cm": "y:ax&xy&bz&zy&xz&xy",
}
_TYPES = QUERY_TYPES | FIT_TYPES
_ALIASES = {"1p2i": "pi", "2i1p": "ip", "2u1p": "up"}


class Grounding(NamedTuple):
    """A query taken apart: the canonical spelling of its shape, and what fills the shape's columns."""

    spelling: str
    anchors: tuple[Name, ...]
    hops: tuple[tuple[Name, bool], ...]


def split_shape(query: Query) -> Grounding:
    """Takes ``query`` apart. Queries that differ only in names and in the order of parts get the same spelling."""
    match query := simplest(query):
        case QueryGraph():
            return Grounding(*split_graph(query))
        case Entity(name):
            return Grounding("@", (name,), ())
        case AnyEntity():
            return Grounding("*", (), ())
        case Projection(source, relation, inverse):
            spelling, anchors, hops = split_shape(source)
            spelling = "a" if spelling == "@" else spelling + ">"
            return Grounding(spelling, anchors, (*hops, (relation, inverse)))
        case Negation(branch):
            spelling, anchors, hops = split_shape(branch)
            return Grounding("~" + spelling, anchors, hops)
    parts = sorted(map(split_shape, query.children), key=lambda p: (p.spelling[0] == "~", -len(p.hops), p.spelling))
    return Grounding(
        "(" + ("&" if isinstance(query, Intersection) else "|").join(part.spelling for part in parts) + ")",
        tuple(anchor for part in parts for anchor in part.anchors),
        tuple(hop for part in parts for hop in part.hops),
    )


@lru_cache(maxsize=4096)
def parse_shape(text: str) -> Query:
    """The shape with this name or spelling: a canonical query whose anchors and relations are column numbers."""
    text = text.replace(" ", "")
    spelling = _TYPES.get(_ALIASES.get(text, text), text)
    if spelling.count("(") > 2 * MAX_DEPTH:
        raise InputError(f"the query type is more than {MAX_DEPTH} levels deep, which is the limit")
    try:
        tree = _parsed(spelling)
    except (IndexError, SyntaxError):
        raise unknown("query type", text, _TYPES) from None
    check_query(tree)
    return _parsed(split_shape(tree).spelling)


def _parsed(spelling: str) -> Query:
    return parse_graph(spelling) if ":" in spelling else _Parser(spelling).parse()


@lru_cache(maxsize=4096)
def shape_name(query: Query) -> str:
    """The name of the shape of ``query``, or its canonical spelling if it has none."""
    spelling = split_shape(query).spelling
    if spelling in _NAMES or ":" in spelling:
        return _NAMES.get(spelling, spelling)
    letters = cycle(ascii_lowercase)
    return re.sub("a", lambda _: next(letters), spelling[1:-1] if spelling[-1] == ")" else spelling)


def positive_hops(shape: Query) -> list[int]:
    """The columns of the hops that a reasoning tree has: those under no negation."""
    if isinstance(shape, Negation):
        return []
    if isinstance(shape, QueryGraph):
        return [int(atom.relation) for case in shape.cases for atom in case.links]
    own = [int(shape.relation)] if isinstance(shape, Projection) else []
    return [column for child in shape.children for column in positive_hops(child)] + own


def most_links(shape: Query) -> int:
    """How many links a pair misses if it takes full inference. A query graph's answer needs one case only."""
    return max(len(case.links) for case in shape.cases) if isinstance(shape, QueryGraph) else len(positive_hops(shape))


def type_names(types: Iterable[Any]) -> list[Any]:
    """Some query types, with ``fit`` written out as FIT's ten."""
    return [kind for given in types for kind in (FIT_TYPES if given == "fit" else [given])]


def last_hops(node: Query) -> list[int]:
    """The columns of the hops that end in the variable of ``node``."""
    if isinstance(node, Projection):
        return [int(node.relation)]
    return [column for child in node.children for column in last_hops(child)]


class _Parser:
    """Recursive descent over a spelling. Columns are numbered as they are met."""

    def __init__(self, spelling: str) -> None:
        self.rest = list(reversed(spelling))
        self.anchors, self.hops = count(), count()

    def parse(self) -> Query:
        tree = self.union()
        if self.rest:
            raise SyntaxError
        return tree

    def take(self, symbol: str) -> bool:
        return self.rest[-1:] == [symbol] and bool(self.rest.pop())

    def union(self) -> Query:
        branches = [self.intersection()]
        while self.take("|"):
            branches.append(self.intersection())
        return Union.of(branches)

    def intersection(self) -> Query:
        branches = [self.path()]
        while self.take("&"):
            branches.append(self.path())
        return Intersection.of(branches)

    def path(self) -> Query:
        negated = self.take("~")
        tree: Query
        if self.take("("):
            tree = self.union()
            if not self.take(")"):
                raise SyntaxError
        elif self.take("*"):
            tree = AnyEntity()
        elif self.take("@"):
            tree = Entity(next(self.anchors))
        elif self.rest.pop() in ascii_lowercase:
            tree = Entity(next(self.anchors)).follow(next(self.hops))
        else:
            raise SyntaxError
        while self.take(">"):
            tree = tree.follow(next(self.hops))
        return ~tree if negated else tree


_NAMES = {split_shape(_parsed(spelling)).spelling: name for name, spelling in _TYPES.items()}


def type_order(name: str) -> tuple[int, int, str]:
    """A sort key that puts the named types first, in the order of the papers' tables."""
    names = [*_TYPES]
    return (names.index(name) if name in names else len(names), len(name), name)
