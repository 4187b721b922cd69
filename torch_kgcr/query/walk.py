"""The one walk over a query tree."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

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


def walk(shape: Query, algebra: Algebra[V], made: Mapping[Query, list[V]] | None = None) -> V:
    """Folds ``shape`` from its leaves to its root. Negated branches come after the positive ones.

    If the values of the topmost hops are ``made`` already, they are taken out of there, and nothing below is visited.
    """
    match shape:
        case Entity(column):
            return algebra.anchor(int(column))
        case AnyEntity():
            return algebra.everything()
        case Projection(source, column):
            return algebra.project(walk(source, algebra), int(column)) if made is None else made[shape].pop()
    first, *rest = sorted(shape.children, key=lambda branch: isinstance(branch, Negation))
    value = walk(first, algebra, made)
    for branch in rest:
        if isinstance(branch, Negation):
            value = algebra.subtract(value, walk(branch.branch, algebra, made))
        else:
            join = algebra.intersect if isinstance(shape, Intersection) else algebra.unite
            value = join(value, walk(branch, algebra, made))
    return value


class Step(NamedTuple, Generic[V]):
    """One hop that is due: the number of its tree, its column, and the value that it starts from."""

    tree: int
    column: int
    source: V


def walk_in_step(
    shapes: Sequence[Query], algebras: Sequence[Any], project: Callable[[list[Step[V]]], list[V]]
) -> list[V]:
    """:func:`walk` for several trees, whose hops are made together so that they can share work.

    Args:
        shapes: The trees.
        algebras: The algebra of each. It needs no ``project``.
        project: Makes hops. It gets all that have no hop below them, then all that are one further up, and so on.

    Returns:
        The value of each tree.
    """
    levels: dict[int, list[tuple[int, Projection]]] = defaultdict(list)
    made: list[dict[Query, list[V]]] = [defaultdict(list) for _ in shapes]

    def height(tree: int, node: Query) -> int:
        below = max((height(tree, child) for child in node.children), default=0)
        if isinstance(node, Projection):
            levels[below].append((tree, node))
        return below + isinstance(node, Projection)

    for level in range(max((height(tree, shape) for tree, shape in enumerate(shapes)), default=0)):
        steps = [Step(i, int(hop.relation), walk(hop.source, algebras[i], made[i])) for i, hop in levels[level]]
        for (tree, hop), value in zip(levels[level], project(steps), strict=True):
            made[tree][hop].append(value)
    return list(map(walk, shapes, algebras, made))
