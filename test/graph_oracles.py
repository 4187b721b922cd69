"""Query graphs by trying every assignment of their variables."""

from itertools import product

from torch_kgcr import Entity, QueryGraph, Variable
from torch_kgcr.query import parse_shape
from torch_kgcr.query.graph import variables_in

X, Y, Z, W = map(Variable, "xyzw")


def random_graph(rng, num_nodes, num_relations, plain=False):
    """Any query graph. A ``plain`` one is connected, and has single links between two different terms alone."""
    variables = [X, Y, Z, W][: rng.choice([2, 2, 3, 3, 4])]
    select = rng.sample(variables, rng.choice([1, 1, 2, 2, len(variables)]))

    def link(*ends):
        head, tail = rng.sample(ends, 2)
        return head, rng.randrange(num_relations), tail

    def any_link(*more):
        terms = [*variables, *variables, *more, Entity(rng.randrange(num_nodes)), Entity(rng.randrange(num_nodes))]
        head, relation, tail = link(*terms)
        return (
            any_link(*more) if plain and (head == tail or not {head, tail} & {*variables}) else (head, relation, tail)
        )

    def case():
        links = [
            link(own, rng.choice(variables[:i] * 4 + [Entity(0)] * (not plain))) for i, own in enumerate(variables) if i
        ]
        links += [any_link() for _ in range(rng.choice([1, 1, 2]))] + [link(X, Entity(1))] * (
            not any(X in own for own in links)
        )
        without = [any_link()] * (rng.random() < 0.3)
        without += [[link(X, Variable("u")), any_link(Variable("u"))]] * (not plain and rng.random() < 0.2)
        return QueryGraph(
            select, links, without, {rng.choice(variables): rng.randrange(num_nodes)} if rng.random() < 0.1 else None
        )

    return case() | case() if rng.random() < 0.2 else case()


def of_type(rng, name, num_nodes, num_relations):
    shape = parse_shape(name)
    return shape.rename(
        lambda _: rng.randrange(num_nodes), lambda _: (rng.randrange(num_relations), rng.random() < 0.5)
    )


def assignments(variables, num_nodes, given=()):
    return (
        dict(given) | dict(zip(variables, own, strict=True)) for own in product(range(num_nodes), repeat=len(variables))
    )


def grounded(atom, values):
    head, tail = (values[end] if isinstance(end, Variable) else end.name for end in atom[::2])
    return head, atom.relation, tail


def holds(group, values, links, num_nodes):
    own = [variable for variable in variables_in(group) if variable not in values]
    return any(all(grounded(a, more) in links for a in group) for more in assignments(own, num_nodes, values))


def groundings(query, links, num_nodes):
    """Each answer, with the case and the positive links of a grounding that gives it."""
    for case in query.cases:
        for values in assignments(case.variables, num_nodes):
            used = [grounded(atom, values) for atom in case.links]
            sound = set(used) <= links and all(values[variable] == entity.name for variable, entity in case.fixed)
            if sound and not any(holds(group, values, links, num_nodes) for group in case.negated):
                yield tuple(values[variable] for variable in query.select), case, used


def tuples_of(query, links, num_nodes):
    return {answer for answer, *_ in groundings(query, links, num_nodes)}


def listed(pairs, position):
    return {tuple(entity for entity in row[1:] if entity >= 0) for row in pairs.T.tolist() if row[0] == position}
