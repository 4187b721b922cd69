"""Shapes: trees less their names, with a spelling and, for sixteen of them, a name.

In a spelling, a letter is one hop from an anchor, ``>`` is one more hop, ``*`` is a free variable and ``@`` is a bare
anchor. ``&``, ``|`` and ``~`` are as in Python.
"""

import re
from functools import lru_cache
from itertools import count, cycle
from string import ascii_lowercase
from typing import NamedTuple

from torch_kgcr.errors import InputError, unknown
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
_ALIASES = {"1p2i": "pi", "2i1p": "ip", "2u1p": "up"}


class Grounding(NamedTuple):
    """A query taken apart: the canonical spelling of its shape, and what fills the shape's columns."""

    spelling: str
    anchors: tuple[Name, ...]
    hops: tuple[tuple[Name, bool], ...]


def split_shape(query: Query) -> Grounding:
    """Takes ``query`` apart. Trees that differ only in names and in the order of branches get the same spelling."""
    match query:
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
    """The shape with this name or spelling: a canonical tree whose anchors and relations are column numbers."""
    text = text.replace(" ", "")
    spelling = QUERY_TYPES.get(_ALIASES.get(text, text), text)
    if spelling.count("(") > 2 * MAX_DEPTH:
        raise InputError(f"the query type is more than {MAX_DEPTH} levels deep, which is the limit")
    try:
        tree = _Parser(spelling).parse()
    except (IndexError, SyntaxError):
        raise unknown("query type", text, QUERY_TYPES) from None
    check_query(tree)
    return _Parser(split_shape(tree).spelling).parse()


@lru_cache(maxsize=4096)
def shape_name(query: Query) -> str:
    """The name of the shape of ``query``, or its canonical spelling if it has none."""
    spelling = split_shape(query).spelling
    if spelling in _NAMES:
        return _NAMES[spelling]
    letters = cycle(ascii_lowercase)
    return re.sub("a", lambda _: next(letters), spelling[1:-1] if spelling[-1] == ")" else spelling)


def positive_hops(shape: Query) -> list[int]:
    """The columns of the hops that a reasoning tree has: those under no negation."""
    if isinstance(shape, Negation):
        return []
    own = [int(shape.relation)] if isinstance(shape, Projection) else []
    return [column for child in shape.children for column in positive_hops(child)] + own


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


_NAMES = {split_shape(_Parser(spelling).parse()).spelling: name for name, spelling in QUERY_TYPES.items()}


def type_order(name: str) -> tuple[int, int, str]:
    """A sort key that puts the named types first, in the order of the papers' tables."""
    names = [*QUERY_TYPES]
    return (names.index(name) if name in names else len(names), len(name), name)
