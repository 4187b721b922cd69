"""Query graphs: queries with cycles, parallel links or several answer variables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch_kgcr.errors import InputError
from torch_kgcr.query.tree import Entity, Name, Query

MAX_VARIABLES = 8
MAX_LINKS = 24
MAX_CASES = 64


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable of a :class:`QueryGraph`.

    Args:
        name: Letters, digits and underscores, as after SPARQL's ``?``.
    """

    name: str

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w\u00b7\u0300-\u036f\u203f\u2040]+", self.name)):
            raise InputError(f"a variable's name is letters, digits and underscores; got {self.name!r}")

    def __repr__(self) -> str:
        return f"?{self.name}"


Term = Variable | Entity


class Atom(NamedTuple):
    """One link of a query graph."""

    head: Term
    relation: Name
    tail: Term

    def other(self, end: Term) -> Term:
        """The end that is not ``end``."""
        return self.tail if self.head == end else self.head


class Case(NamedTuple):
    """One conjunction of a query graph.

    Attributes:
        links: The links that must hold.
        negated: Groups of links, of which none may hold whole. A variable that only a group has is its own.
        fixed: Variables with the entity that each must be.
    """

    links: tuple[Atom, ...]
    negated: tuple[tuple[Atom, ...], ...] = ()
    fixed: tuple[tuple[Variable, Entity], ...] = ()

    @property
    def atoms(self) -> list[Atom]:
        """The positive links, and then the negated ones."""
        return [*self.links, *(atom for group in self.negated for atom in group)]

    @property
    def variables(self) -> list[Variable]:
        """The variables that a grounding binds."""
        return list(dict.fromkeys([*variables_in(self.links), *(variable for variable, _ in self.fixed)]))

    @property
    def all_variables(self) -> list[Variable]:
        """Those, and then the ones that only a negated group has."""
        return list(dict.fromkeys([*self.variables, *variables_in(self.atoms)]))

    @property
    def single_links(self) -> list[Atom]:
        """The links, positive or negated, that stand alone between two different terms of a grounding."""
        negated = [
            group[0] for group in self.negated if len(group) == 1 and {*variables_in(group)} <= {*self.variables}
        ]
        return [atom for atom in (*self.links, *negated) if atom.head != atom.tail]

    def mapped(self, atom: Callable[[Atom], Atom], term: Callable[[Any], Any]) -> Case:
        """This case with other links, and with other terms in ``fixed``."""
        negated = tuple(tuple(map(atom, group)) for group in self.negated)
        return Case(tuple(map(atom, self.links)), negated, tuple((term(a), term(b)) for a, b in self.fixed))


def variables_in(atoms: Iterable[Atom]) -> list[Variable]:
    """The variables of some links, in the order that they are met."""
    return list(dict.fromkeys(end for atom in atoms for end in atom[::2] if isinstance(end, Variable)))


def reachable(start: Iterable[Variable], atoms: Sequence[Atom]) -> list[Variable]:
    """These variables, and those that links join to them through variables, the nearest first."""
    found = list(start)
    for variable in found:
        found += [end for end in variables_in(atom for atom in atoms if variable in atom[::2]) if end not in found]
    return found


@dataclass(frozen=True, init=False, repr=False)
class QueryGraph(Query):
    """A conjunction of links over anchors and variables, or with ``|`` a union of several. Its answers are tuples.

    It may have cycles and parallel links. One that is a tree with one answer variable is treated as that tree.

    Args:
        select: The answer variable, or a sequence of them.
        links: Triples of head, relation and tail. An end is a :class:`Variable`, or an entity by name or id.
        without: Triples that must not hold, or lists of triples that must not hold together.
        fixed: The entity that a variable must be.

    Attributes:
        select: The answer variables.
        cases: The conjunctions.

    Example:
        >>> drug, disease = Variable("drug"), Variable("disease")
        >>> links = [(drug, "treats", disease), (disease, "causes", "fever")]
        >>> QueryGraph([drug, disease], links, without=[(drug, "causes", disease)])
        QueryGraph(?drug ?disease: treats(?drug, ?disease) & causes(?disease, 'fever') & ~causes(?drug, ?disease))
    """

    select: tuple[Variable, ...]
    cases: tuple[Case, ...]
    is_tree = False

    def __init__(
        self,
        select: Variable | Sequence[Variable],
        links: Iterable[Sequence[Any]],
        without: Iterable[Sequence[Any]] = (),
        fixed: Mapping[Variable, Name] | None = None,
    ) -> None:
        groups = [own if _is_sequence(own) and own and _is_sequence(own[0]) else [own] for own in without]
        for key in (key for key in fixed or () if not isinstance(key, Variable)):
            raise InputError(f"fixed maps Variable objects to entities, and {key!r} is none")
        pinned = tuple((variable, Entity(name)) for variable, name in (fixed or {}).items())
        case = Case(tuple(map(_atom, links)), tuple(tuple(map(_atom, group)) for group in groups), pinned)
        self._set([select] if isinstance(select, Variable | str) else select, [case])

    @classmethod
    def of(cls, select: Iterable[Variable], cases: Iterable[Case]) -> QueryGraph:
        """Returns the union of some ``cases``, with the answer variables ``select``."""
        graph = cls.__new__(cls)
        graph._set(select, cases)
        return graph

    def _set(self, select: Iterable[Any], cases: Iterable[Case]) -> None:
        object.__setattr__(self, "select", select := tuple(select))
        object.__setattr__(self, "cases", cases := tuple(cases))
        if not select or not all(isinstance(variable, Variable) for variable in select) or len({*select}) < len(select):
            raise InputError(f"a query graph selects one or more distinct Variable objects; got {list(select)}")
        check_cases(len(cases))
        if not cases or not all(case.links for case in cases):
            raise InputError("a query graph needs a positive link" + " in each branch of its union" * (len(cases) > 1))
        for case in cases:
            for variable in (variable for variable in select if variable not in case.variables):
                where = "a branch of the union has no" if len(cases) > 1 else "there is no"
                raise InputError(f"{where} positive link with the selected variable {variable}")
            sizes = len(case.all_variables), len(case.atoms)
            for size, limit, kind in zip(sizes, (MAX_VARIABLES, MAX_LINKS), ("variables", "links"), strict=True):
                if size > limit:
                    raise InputError(f"a query with a cycle or several answer variables has at most {limit} {kind}")

    @property
    def arity(self) -> int:
        return len(self.select)

    def __or__(self, other: Query) -> QueryGraph:
        if not isinstance(other, QueryGraph) or other.select != self.select:
            raise InputError("a query graph unites with another that selects the same variables")
        return QueryGraph.of(self.select, self.cases + other.cases)

    def rename(self, entity: Callable[[Name], Name], relation: Callable[[Name], tuple[Name, bool]]) -> QueryGraph:
        def term(end: Term) -> Term:
            return Entity(entity(end.name)) if isinstance(end, Entity) else end

        def atom(old: Atom) -> Atom:
            (name, flip), head, tail = relation(old.relation), term(old.head), term(old.tail)
            return Atom(tail, name, head) if flip else Atom(head, name, tail)

        return QueryGraph.of(self.select, (case.mapped(atom, term) for case in self.cases))

    def __repr__(self) -> str:
        def term(end: Term) -> str:
            return repr(end.name if isinstance(end, Entity) else end)

        def both(atoms: Sequence[Atom]) -> str:
            return " & ".join(f"{atom.relation}({term(atom.head)}, {term(atom.tail)})" for atom in atoms)

        def text(case: Case) -> str:
            negated = [f"~{both(group)}" if len(group) == 1 else f"~({both(group)})" for group in case.negated]
            return " & ".join([both(case.links), *negated, *(f"{a} = {term(b)}" for a, b in case.fixed)])

        return f"QueryGraph({' '.join(map(repr, self.select))}: {' | '.join(map(text, self.cases))})"


def check_cases(count: int) -> None:
    """Refuses a disjunctive normal form that is too long."""
    if count > MAX_CASES:
        raise InputError(f"the query's unions multiply out to more than {MAX_CASES} cases, which is the limit")


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple)


def _atom(triple: Sequence[Any]) -> Atom:
    if not _is_sequence(triple) or len(triple) != 3:
        raise InputError(f"links are a list, in which each is a head, a relation and a tail; got {triple!r} as one")
    if isinstance(triple[1], Variable):
        raise InputError(f"a relation cannot be a variable, as in {triple!r}")
    if any(isinstance(end, Query) and not isinstance(end, Entity) for end in triple):
        raise InputError(f"the end of a link is a Variable or an entity, and no tree; got {triple!r}")
    head, tail = (end if isinstance(end, Variable | Entity) else Entity(end) for end in (triple[0], triple[2]))
    return Atom(head, triple[1], tail)
