"""The one walk over a query tree."""

from typing import Protocol, TypeVar

from torch_kgcr.query.tree import AnyEntity, Entity, Intersection, Negation, Projection, Query

V = TypeVar("V")


class Algebra(Protocol[V]):
    """What the nodes of a tree mean. In a shape, anchors and relations are column numbers."""

    def anchor(self, column: int) -> V:
        """The value of an anchor."""

    def everything(self) -> V:
        """The value of a free variable."""

    def project(self, source: V, column: int) -> V:
        """``source`` after one hop."""

    def intersect(self, left: V, right: V) -> V:
        """Both."""

    def unite(self, left: V, right: V) -> V:
        """Either."""

    def subtract(self, kept: V, negated: V) -> V:
        """``kept`` and not ``negated``."""


def walk(shape: Query, algebra: Algebra[V]) -> V:
    """Folds ``shape`` from its leaves to its root. Negated branches come after the positive ones."""
    match shape:
        case Entity(column):
            return algebra.anchor(int(column))
        case AnyEntity():
            return algebra.everything()
        case Projection(source, column):
            return algebra.project(walk(source, algebra), int(column))
    join = algebra.intersect if isinstance(shape, Intersection) else algebra.unite
    first, *rest = sorted(shape.children, key=lambda branch: isinstance(branch, Negation))
    value = walk(first, algebra)
    for branch in rest:
        if isinstance(branch, Negation):
            value = algebra.subtract(value, walk(branch.branch, algebra))
        else:
            value = join(value, walk(branch, algebra))
    return value
