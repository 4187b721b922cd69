"""The one walk over a query tree."""

from collections import defaultdict
from collections.abc import Callable, Sequence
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


def walk(shape: Query, algebra: Algebra[V]) -> V:
    """Folds ``shape`` from its leaves to its root. Negated branches come after the positive ones."""
    match shape:
        case Entity(column):
            return algebra.anchor(int(column))
        case AnyEntity():
            return algebra.everything()
        case Projection(source, column):
            if isinstance(algebra, _Replay):
                return algebra.made.pop(int(column))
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
    levels, replays = defaultdict(list), [_Replay(algebra) for algebra in algebras]

    def height(tree: int, node: Query) -> int:
        below = max((height(tree, child) for child in node.children), default=0)
        if isinstance(node, Projection):
            levels[below].append((tree, node))
        return below + isinstance(node, Projection)

    for level in range(max((height(tree, shape) for tree, shape in enumerate(shapes)), default=0)):
        steps = [Step(tree, int(hop.relation), walk(hop.source, replays[tree])) for tree, hop in levels[level]]  # type: ignore[arg-type, var-annotated]
        for step, value in zip(steps, project(steps), strict=True):
            replays[step.tree].made[step.column] = value
    return [walk(shape, replay) for shape, replay in zip(shapes, replays, strict=True)]  # type: ignore[arg-type]


class _Replay:
    """An algebra whose hops are made already. Each is used once."""

    def __init__(self, algebra: Any) -> None:
        self.algebra, self.made = algebra, dict[int, Any]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.algebra, name)
