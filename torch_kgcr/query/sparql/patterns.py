"""Graph patterns, and the tree that they form around the selected variable."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch_kgcr.errors import InputError
from torch_kgcr.query.graph import check_cases
from torch_kgcr.query.tree import AnyEntity, Entity, Intersection, Negation, Query, Union

Term = str | Entity  # A string is a variable.
Path = Callable[[Query, bool], Query]  # From the entities at one end to those at the other; backwards if told so.


class NoTree(Exception):
    """Some patterns have a cycle, or a part that nothing joins to the rest."""


def refuse(what: str) -> InputError:
    """The error for a form that no query can hold."""
    return InputError(
        f"{what} is not supported: a query has triple patterns, UNION, VALUES, MINUS and FILTER NOT EXISTS"
    )


@dataclass(eq=False)
class Triple:
    """A triple pattern."""

    subject: Term
    path: Path
    object: Term

    @property
    def variables(self) -> set[str]:
        return {term for term in (self.subject, self.object) if isinstance(term, str)}


@dataclass(eq=False)
class Values:
    """The entities that one variable may be."""

    variable: str
    entities: list[Entity]

    @property
    def variables(self) -> set[str]:
        return {self.variable}


@dataclass(eq=False)
class Negated:
    """A MINUS or a FILTER NOT EXISTS, with the variables that it shares with the rest."""

    variables: set[str]
    inner: list[Pattern]


@dataclass(eq=False)
class Alternatives:
    """A UNION."""

    groups: list[list[Pattern]]

    @property
    def variables(self) -> set[str]:
        return variables_of([pattern for group in self.groups for pattern in group])


Pattern = Triple | Values | Negated | Alternatives


def variables_of(patterns: list[Pattern]) -> set[str]:
    """The variables that these patterns bind."""
    return {variable for pattern in patterns for variable in pattern.variables}


def always_bound(patterns: list[Pattern]) -> set[str]:
    """The variables that every solution of these patterns binds. Only some branches of a UNION may bind the others."""
    bound: set[str] = set()
    for pattern in patterns:
        if isinstance(pattern, Alternatives):
            bound |= set.intersection(*map(always_bound, pattern.groups))
        elif not isinstance(pattern, Negated):
            bound |= pattern.variables
    return bound


def branches_binding(patterns: list[Pattern], variables: set[str]) -> list[list[Pattern]]:
    """The patterns as the branches of one UNION, in each of which each of ``variables`` is always or never bound."""
    uncertain = variables - always_bound(patterns)
    for union in patterns:
        if isinstance(union, Alternatives) and union.variables & uncertain:
            rest = [pattern for pattern in patterns if pattern is not union]
            branches = [branch for group in union.groups for branch in branches_binding(group + rest, variables)]
            check_cases(len(branches))
            return branches
    return [patterns]


def grow(patterns: list[Pattern], root: str, given: dict[str, Query] | None = None) -> Query:
    """The tree of ``patterns`` for the variable ``root``. ``given`` holds what is known of a variable from outside."""
    given = given or {}
    remaining, visited = list(patterns), set()

    def at(variable: str) -> Query:
        if variable in visited:
            raise NoTree
        visited.add(variable)
        touching = [pattern for pattern in remaining if variable in pattern.variables]
        for pattern in touching:
            remaining.remove(pattern)
        branches = [branch(pattern, variable) for pattern in touching] + (
            [given[variable]] if variable in given else []
        )
        branches = [branch for branch in branches if branch != AnyEntity()]
        return Intersection.of(
            branches if any(not isinstance(b, Negation) for b in branches) else [AnyEntity(), *branches]
        )

    def branch(pattern: Pattern, variable: str) -> Query:
        if isinstance(pattern, Values):
            return Union.of(pattern.entities)
        if isinstance(pattern, Negated):
            if len(pattern.variables) > 1:
                raise NoTree
            return ~grow(pattern.inner, variable)
        if isinstance(pattern, Triple):
            backwards = pattern.subject == variable
            other = pattern.object if backwards else pattern.subject
            return pattern.path(other if isinstance(other, Entity) else at(other), backwards)
        outside = variables_of([other for other in patterns if other is not pattern]) | {root, *given}
        shared = pattern.variables & outside
        if len(shared) > 2 or not all(shared <= variables_of(group) for group in pattern.groups):
            raise NoTree
        source = {name: at(name) for name in shared - {variable}}
        return Union.of(grow(group, variable, source) for group in pattern.groups)

    tree = at(root)
    if remaining or not visited.issuperset(given):
        raise NoTree
    return tree
