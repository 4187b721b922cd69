"""What is left of a reasoning tree or subgraph when its observed links are contracted."""

from __future__ import annotations

import random
from collections import defaultdict
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from torch_kgcr.query import Entity, Intersection, Query, Union, parse_shape, shape_name, walk
from torch_kgcr.query.graph import Case, QueryGraph, Variable
from torch_kgcr.query.shapes import most_links, positive_hops
from torch_kgcr.symbolic.contraction import contracted

_MOST_PATTERNS = 1024


class Residual(NamedTuple):
    """A contracted tree. Residuals sort from easy to hard, and the name breaks ties.

    Attributes:
        links: Its links, all of them missing.
        hops: Its depth.
        name: The name of its shape.
        implied: The links that it takes to answer it: a sum over intersections and a minimum over unions.
    """

    links: int
    hops: int
    name: str
    implied: int

    def is_full_multi_link(self, shape: Query) -> bool:
        """Whether this is full inference on a shape with several links to predict."""
        return self.links == most_links(shape) > 1

    def after_missing_link(self) -> Residual:
        """What is left if one more hop is missing."""
        if self == NO_TREE:
            return self
        source = Entity(0) if self == TRIVIAL else parse_shape(self.name)
        return Residual(self.links + 1, self.hops + 1, shape_name(source.follow(0)), self.implied + 1)

    def intersect(self, other: Residual) -> Residual:
        """What is left of an intersection."""
        if NO_TREE in (self, other) or TRIVIAL in (self, other):
            return max(self, other)
        return self._join(other, Intersection, self.implied + other.implied)

    def unite(self, other: Residual) -> Residual:
        """What is left of a union. Its tree needs every branch, and costs nothing if one is wholly observed."""
        if NO_TREE in (self, other):
            return NO_TREE
        if TRIVIAL in (self, other):
            return TRIVIAL
        return self._join(other, Union, min(self.implied, other.implied))

    def _join(self, other: Residual, kind: type[Intersection | Union], implied: int) -> Residual:
        name = shape_name(kind.of([parse_shape(self.name), parse_shape(other.name)]))
        return Residual(self.links + other.links, max(self.hops, other.hops), name, implied)


TRIVIAL = Residual(0, 0, "trivial", 0)
NEGATION = Residual(0, 1, "negation", 0)  # A hard answer that costs nothing: a missing link undoes a double negation.
NO_TREE = Residual(10**6, 0, "no-tree", 0)
NO_ANSWER = Residual(10**6, 1, "no-answer", 0)  # An answer file lists it, but the graph does not bear it out.
NOT_STRATA = frozenset(residual.name for residual in (TRIVIAL, NEGATION, NO_TREE, NO_ANSWER))


class _OneTree:
    """The residual and the missing links of the one tree whose hops in ``missing`` are missing."""

    def __init__(self, missing: frozenset[int]) -> None:
        self.missing = missing

    def anchor(self, column: int) -> tuple[Residual, int]:
        return TRIVIAL, 0

    def everything(self) -> tuple[Residual, int]:
        return TRIVIAL, 0

    def project(self, source: tuple[Residual, int], column: int) -> tuple[Residual, int]:
        return (source[0].after_missing_link(), source[1] + 1) if column in self.missing else source

    def intersect(self, left: tuple[Residual, int], right: tuple[Residual, int]) -> tuple[Residual, int]:
        return left[0].intersect(right[0]), left[1] + right[1]

    def unite(self, left: tuple[Residual, int], right: tuple[Residual, int]) -> tuple[Residual, int]:
        return left[0].unite(right[0]), min(left[1], right[1])

    def subtract(self, kept: tuple[Residual, int], negated: tuple[Residual, int]) -> tuple[Residual, int]:
        return kept


@lru_cache(maxsize=2**16)
def residual_of(select: tuple[Variable, ...], case: Case, missing: frozenset[int]) -> Residual:
    """What is left of one case of a query graph if its links in the columns ``missing`` are missing."""
    return Residual(len(missing), *contracted(select, case, missing), len(missing)) if missing else TRIVIAL


def _one_grounding(shape: Query, missing: frozenset[int]) -> tuple[Residual, int]:
    if not isinstance(shape, QueryGraph):
        return walk(shape, _OneTree(missing))
    columns = [missing & {atom.relation for atom in case.links} for case in shape.cases]
    residual = min(residual_of(shape.select, case, own) for case, own in zip(shape.cases, columns, strict=True))
    return residual, residual.links


@lru_cache(maxsize=256)
def patterns(shape: Query) -> dict[Residual, list[frozenset[int]]]:
    """Each stratum of a shape, easiest first, with the sets of missing hops that give it.

    Past ten hops there are too many sets to try, and a fixed sample of every size stands for them.
    """
    hops = positive_hops(shape)
    if 2 ** len(hops) <= _MOST_PATTERNS:
        sets = [frozenset(hop for hop in choice if hop is not None) for choice in product(*([None, h] for h in hops))]
    else:
        draw = random.Random(0)
        sets = [frozenset(draw.sample(hops, 1 + i % len(hops))) for i in range(_MOST_PATTERNS)]
    found = defaultdict(list)
    for missing in sets:
        residual, links = _one_grounding(shape, missing)
        if residual != TRIVIAL and links == residual.implied:
            found[residual].append(missing)
    return dict(sorted(found.items()))


def strata(query_type: str) -> list[str]:
    """Returns the names of what pairs of ``query_type`` can reduce to, easiest first: 1p, 2i and 3i for ``"3i"``."""
    return [residual.name for residual in patterns(parse_shape(query_type))]
