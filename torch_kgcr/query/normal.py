"""A tree in disjunctive normal form."""

from functools import lru_cache

from torch_kgcr.errors import InputError
from torch_kgcr.query.tree import AnyEntity, Entity, Intersection, Query
from torch_kgcr.query.walk import walk

MAX_DISJUNCTS = 64


@lru_cache(maxsize=4096)
def disjuncts(shape: Query) -> tuple[Query, ...]:
    """Shapes without a union, on the same columns, whose answers together are those of ``shape``."""
    return tuple(walk(shape, _Disjuncts()))


def check_disjuncts(count: int) -> None:
    """Refuses a normal form that is too long."""
    if count > MAX_DISJUNCTS:
        raise InputError(f"the query's unions multiply out to more than {MAX_DISJUNCTS} cases, which is the limit")


class _Disjuncts:
    def anchor(self, column: int) -> list[Query]:
        return [Entity(column)]

    def everything(self) -> list[Query]:
        return [AnyEntity()]

    def project(self, source: list[Query], column: int) -> list[Query]:
        return [tree.follow(column) for tree in source]

    def intersect(self, left: list[Query], right: list[Query]) -> list[Query]:
        check_disjuncts(len(left) * len(right))
        return [one & other for one in left for other in right]

    def unite(self, left: list[Query], right: list[Query]) -> list[Query]:
        check_disjuncts(len(left) + len(right))
        return left + right

    def subtract(self, kept: list[Query], negated: list[Query]) -> list[Query]:
        return [Intersection.of([tree, *(~other for other in negated)]) for tree in kept]
