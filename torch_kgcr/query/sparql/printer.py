"""Queries as SPARQL."""

from itertools import count

from torch_kgcr.query.graph import Atom, Case, QueryGraph
from torch_kgcr.query.sparql.terms import spell
from torch_kgcr.query.tree import Entity, Negation, Projection, Query, Union, check_query


def to_sparql(query: Query, namespace: str = "") -> str:
    """Prints a query as standard SPARQL, which :func:`parse_query` reads back.

    Args:
        query: The query, by name.
        namespace: The IRI that the prefix ``:`` stands for. Names that are not IRIs or literals have that prefix.

    Returns:
        One line: a ``SELECT``, which for a tree is of ``?x``, after a ``PREFIX`` if it needs one.

    Example:
        >>> from torch_kgcr import Entity
        >>> to_sparql(Entity("virus").follow("causes"), "http://example.org/")
        'PREFIX : <http://example.org/> SELECT DISTINCT ?x WHERE { :virus :causes ?x . }'
    """
    check_query(query)
    numbers = count(1)

    def group(node: Query, variable: str) -> str:
        return " ".join(["{", *patterns(node, variable), "}"])

    def patterns(node: Query, variable: str) -> list[str]:
        match node:
            case Entity(name):
                return [f"VALUES {variable} {{ {spell(name)} }}"]
            case Projection(source, relation, inverse):
                start = spell(source.name) if isinstance(source, Entity) else f"?v{next(numbers)}"
                head, tail = (variable, start) if inverse else (start, variable)
                return [
                    *([] if isinstance(source, Entity) else patterns(source, start)),
                    f"{head} {spell(relation, entity=False)} {tail} .",
                ]
            case Negation(branch):
                return [f"FILTER NOT EXISTS {group(branch, variable)}"]
            case Union(branches):
                return [" UNION ".join(group(branch, variable) for branch in branches)]
        return [pattern for branch in node.children for pattern in patterns(branch, variable)]

    select, body = _of_graph(query) if isinstance(query, QueryGraph) else ("?x", group(query, "?x"))
    return f"PREFIX : <{namespace}> " * (" :" in body) + f"SELECT DISTINCT {select} WHERE {body}"


def _of_graph(query: QueryGraph) -> tuple[str, str]:
    def triples(atoms: tuple[Atom, ...]) -> list[str]:
        ends = ([spell(end.name) if isinstance(end, Entity) else repr(end) for end in atom[::2]] for atom in atoms)
        return [
            f"{head} {spell(atom.relation, entity=False)} {tail} ."
            for atom, (head, tail) in zip(atoms, ends, strict=True)
        ]

    def group(case: Case) -> str:
        values = [f"VALUES {variable} {{ {spell(entity.name)} }}" for variable, entity in case.fixed]
        filters = [f"FILTER NOT EXISTS {{ {' '.join(triples(atoms))} }}" for atoms in case.negated]
        return " ".join(["{", *values, *triples(case.links), *filters, "}"])

    body = " UNION ".join(map(group, query.cases))
    return " ".join(map(repr, query.select)), body if len(query.cases) == 1 else f"{{ {body} }}"
