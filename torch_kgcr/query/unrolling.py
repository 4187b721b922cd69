"""A query graph as a tree: exactly where it is one, and otherwise by unrolling its cycles."""

from itertools import count

from torch_kgcr.errors import InputError
from torch_kgcr.query.graph import Atom, Case, QueryGraph, Variable, reachable, variables_in
from torch_kgcr.query.tree import MAX_NODES, AnyEntity, Entity, Intersection, Negation, Query, Union


def simplest(query: Query) -> Query:
    """A query graph as the tree that it is, if it is one. Any other query stays as it is."""
    if (
        isinstance(query, QueryGraph)
        and query.arity == 1
        and all(_is_tree(case, *query.select) for case in query.cases)
    ):
        return unrolled(query, *query.select)
    return query


def unrolled(graph: QueryGraph, root: Variable) -> Query:
    """The tree of all paths to ``root`` that visit no variable twice.

    The copies of a variable need not agree, and a negated link between two variables negates the whole path through it.
    What no path reaches is left out, and so is a negated group that has several links and several outer variables.
    """
    size = count()

    def at(case: Case, variable: Variable, path: tuple[Variable, ...]) -> Query:
        def hop(atom: Atom) -> Query:
            if next(size) >= MAX_NODES // 2:
                raise InputError(
                    f"the query unrolls into a tree of more than {MAX_NODES // 2} hops, which is the limit"
                )
            other = atom.other(variable)
            source = other if isinstance(other, Entity) else at(case, other, (*path, variable))
            return source.follow(atom.relation, inverse=atom.head == variable)

        def leads_on(atom: Atom) -> bool:
            return variable in atom[::2] and atom.other(variable) not in (*path, variable)

        branches = [*map(hop, filter(leads_on, case.links)), *(entity for own, entity in case.fixed if own == variable)]
        for group in case.negated:
            if _outer(case, group) == [variable] and _is_tree(Case(group), variable):
                branches.append(~at(Case(group), variable, ()))
            elif len(group) == 1 and leads_on(group[0]):
                branches.append(~hop(group[0]))
        return Intersection.of([AnyEntity()] * all(isinstance(branch, Negation) for branch in branches) + branches)

    return Union.of(at(case, root, ()) for case in graph.cases)


def _outer(case: Case, group: tuple[Atom, ...]) -> list[Variable]:
    return [variable for variable in variables_in(group) if variable in case.variables]


def _is_tree(case: Case, root: Variable) -> bool:
    between = [sum(isinstance(end, Variable) for end in atom[::2]) for atom in case.links]
    return (
        0 not in between
        and between.count(2) + 1 == len(case.variables) == len(reachable([root], case.links))
        and all(len(outer := _outer(case, group)) == 1 and _is_tree(Case(group), *outer) for group in case.negated)
    )
