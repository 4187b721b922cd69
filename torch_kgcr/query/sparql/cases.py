"""Graph patterns that form no tree, as a query graph."""

from collections.abc import Callable, Sequence
from itertools import count

from torch_kgcr.query.graph import Atom, Case, QueryGraph, Term, Variable, check_cases, variables_in
from torch_kgcr.query.sparql.patterns import Alternatives, Negated, Pattern, Triple, refuse
from torch_kgcr.query.tree import AnyEntity, Entity, Projection, Query

Scope = Callable[[str], Variable]


def query_graph(patterns: list[Pattern], selected: Sequence[str], taken: Sequence[str]) -> QueryGraph:
    """The query graph of some patterns. The variables that it adds have none of the names that are ``taken``."""
    fresh = (Variable(name) for i in count(1) if (name := f"v{i}") not in taken)

    def scope(outer: dict[str, Variable]) -> Scope:
        """Variables by name. Any that is not ``outer`` is a new one."""
        return lambda name: outer[name] if name in outer else outer.setdefault(name, next(fresh))

    def along(head: Term, path: Query, tail: Term) -> list[Case]:
        """A property path, as the tree that it grows from a free variable."""
        if not isinstance(path, Projection):
            return [case for branch in path.children for case in along(head, branch, tail)]
        start = head if path.source == AnyEntity() else next(fresh)
        last = Case((Atom(tail, path.relation, start) if path.inverse else Atom(start, path.relation, tail),))
        return [last] if start is head else _both(along(head, path.source, start), [last])

    def one(pattern: Pattern, variable: Scope) -> list[Case]:
        if isinstance(pattern, Triple):
            head, tail = (
                end if isinstance(end, Entity) else variable(end) for end in (pattern.subject, pattern.object)
            )
            return along(head, pattern.path(AnyEntity(), False), tail)
        if isinstance(pattern, Alternatives):
            return [case for group in pattern.groups for case in every(group, variable)]
        if not isinstance(pattern, Negated):
            return [Case((), fixed=((variable(pattern.variable), entity),)) for entity in pattern.entities]
        shared = {name: variable(name) for name in pattern.variables}
        inner = every(pattern.inner, scope(dict(shared)))
        if any(case.negated or case.fixed for case in inner):
            raise refuse(
                "a negation or VALUES inside a negation, in a query with a cycle or several selected variables,"
            )
        if not all(set(shared.values()) <= set(variables_in(case.links)) for case in inner):
            raise refuse("a negated UNION with a branch that lacks a shared variable")
        return [Case((), tuple(case.links for case in inner))]

    def every(group: list[Pattern], variable: Scope) -> list[Case]:
        cases = [Case(())]
        for pattern in group:
            cases = _both(cases, one(pattern, variable))
        return cases

    cases = every(patterns, scope({name: Variable(name) for name in taken}))
    return QueryGraph.of(map(Variable, selected), cases)


def _both(left: list[Case], right: list[Case]) -> list[Case]:
    check_cases(len(left) * len(right))
    return [Case(a.links + b.links, a.negated + b.negated, a.fixed + b.fixed) for a in left for b in right]
