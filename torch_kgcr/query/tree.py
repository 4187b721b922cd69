"""Query trees."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from torch_kgcr.errors import InputError

MAX_DEPTH = 64
MAX_NODES = 512

Name = str | int


class Query:
    """A tree that denotes a set of entities. Build one with :class:`Entity`, :meth:`follow`, ``&``, ``|`` and ``~``.

    A string is a name of the graph and an integer is an id. For cycles or several answer variables, see
    :class:`QueryGraph`.
    """

    __slots__ = ()
    is_tree = True

    @property
    def arity(self) -> int:
        """The number of answer variables."""
        return 1

    def follow(self, relation: Name, inverse: bool = False) -> Query:
        """Returns the query for the tails of ``relation`` from these entities or, with ``inverse``, for its heads."""
        return Projection(self, relation, inverse)

    def __and__(self, other: Query) -> Query:
        return Intersection.of([self, other])

    def __or__(self, other: Query) -> Query:
        return Union.of([self, other])

    def __invert__(self) -> Query:
        return self.branch if isinstance(self, Negation) else Negation(self)

    @property
    def children(self) -> tuple[Query, ...]:
        """The trees one level down."""
        return ()

    def nodes(self) -> Iterator[Query]:
        """Yields every node, parents first."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack.extend(reversed(node.children))

    def rename(self, entity: Callable[[Name], Name], relation: Callable[[Name], tuple[Name, bool]]) -> Query:
        """This tree with other names.

        Args:
            entity: Maps the name of an anchor to its new one.
            relation: Maps the name of a relation to its new one, and to whether the hop is turned around.

        Returns:
            A new tree.
        """
        match self:
            case Entity(name):
                return Entity(entity(name))
            case Projection(source, name, inverse):
                source = source.rename(entity, relation)
                name, flip = relation(name)
                return Projection(source, name, inverse != flip)
            case Negation(branch):
                return Negation(branch.rename(entity, relation))
            case Junction(branches):
                return type(self)(tuple(branch.rename(entity, relation) for branch in branches))
        return self


@dataclass(frozen=True, slots=True)
class Entity(Query):
    """An anchor: one entity. Queries are built from anchors with :meth:`~Query.follow`, ``&``, ``|`` and ``~``.

    Args:
        name: The entity's name, or its id.

    Example:
        >>> query = Entity("virus").follow("causes") & ~Entity("bacterium").follow("causes")
        >>> len(list(query.nodes()))
        6
    """

    name: Name

    def __repr__(self) -> str:
        return f"Entity({self.name!r})"


@dataclass(frozen=True, slots=True)
class AnyEntity(Query):
    """Every entity: a free variable."""


@dataclass(frozen=True, slots=True)
class Projection(Query):
    """One hop from ``source``."""

    source: Query
    relation: Name
    inverse: bool = False

    @property
    def children(self) -> tuple[Query, ...]:
        return (self.source,)

    def __repr__(self) -> str:
        source = f"({self.source!r})" if isinstance(self.source, Negation) else repr(self.source)
        return f"{source}.follow({self.relation!r}{', inverse=True' if self.inverse else ''})"


@dataclass(frozen=True, slots=True)
class Negation(Query):
    """A branch whose answers an intersection leaves out."""

    branch: Query

    @property
    def children(self) -> tuple[Query, ...]:
        return (self.branch,)

    def __repr__(self) -> str:
        return f"~{self.branch!r}"


@dataclass(frozen=True, slots=True, repr=False)
class Junction(Query):
    """Branches that meet in one variable."""

    branches: tuple[Query, ...]

    @classmethod
    def of(cls, branches: Iterable[Query]) -> Query:
        """The flattened junction of ``branches``, or the branch itself if it is alone."""
        flat = tuple(part for branch in branches for part in (branch.children if type(branch) is cls else [branch]))
        return flat[0] if len(flat) == 1 else cls(flat)

    @property
    def children(self) -> tuple[Query, ...]:
        return self.branches

    def __repr__(self) -> str:
        return f"({(' | ' if isinstance(self, Union) else ' & ').join(map(repr, self.branches))})"


class Intersection(Junction):
    """The entities that are in every positive branch and in no negated one."""

    __slots__ = ()


class Union(Junction):
    """The entities that are in any branch."""

    __slots__ = ()


def check_query(query: Query) -> None:
    """Refuses a tree that is too large, or that negates with nothing to subtract from."""
    level: list[tuple[Query | None, Query]] = [(None, query)]
    size, dangling = 0, False
    for _ in range(MAX_DEPTH + 1):
        size += len(level)
        if size > MAX_NODES:
            raise InputError(f"the query has more than {MAX_NODES} nodes, which is the limit")
        for parent, node in level:
            if not isinstance(node, Query):
                raise InputError(f"expected a query, got {node!r}; build one with Entity(...) or parse_query(...)")
            if parent is not None and not node.is_tree:
                raise InputError("a QueryGraph cannot be part of a tree; give it the further links instead")
            if isinstance(node, Negation) and not (
                isinstance(parent, Intersection) and any(not isinstance(b, Negation) for b in parent.branches)
            ):
                dangling = True
        level = [(node, child) for _, node in level for child in node.children]
        if not level:
            break
    else:
        raise InputError(f"the query is more than {MAX_DEPTH} levels deep, which is the limit")
    if dangling:
        raise InputError(f"{query!r} has a part with nothing but negation; intersect it with a positive branch")
