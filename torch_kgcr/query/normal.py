"""A tree in disjunctive normal form."""

from functools import lru_cache

from torch_kgcr.query.graph import check_cases
from torch_kgcr.query.tree import AnyEntity, Entity, Intersection, Query
from torch_kgcr.query.walk import walk


@lru_cache(maxsize=4096)
def disjuncts(shape: Query) -> tuple[Query, ...]:
    """Shapes without a union, on the same columns, whose answers together are those of ``shape``."""
    return tuple(walk(shape, _Disjuncts()))


class _Disjuncts:
    def anchor(self, column: int) -> list[Query]:
        return [Entity(column)]

    def everything(self) -> list[Query]:
        return [AnyEntity()]

    def project(self, source: list[Query], column: int) -> list[Query]:
        return [tree.follow(column) for tree in source]

    def intersect(self, left: list[Query], right: list[Query]) -> list[Query]:
        check_cases(len(left) * len(right))
        return [one & other for one in left for other in right]

    def unite(self, left: list[Query], right: list[Query]) -> list[Query]:
        check_cases(len(left) + len(right))
        return left + right

    def subtract(self, kept: list[Query], negated: list[Query]) -> list[Query]:
        return [Intersection.of([tree, *(~other for other in negated)]) for tree in kept]
