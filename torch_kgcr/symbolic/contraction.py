"""What is left of a query graph when the observed links of a grounding are contracted."""

from collections import Counter
from itertools import count, permutations
from typing import Any

import networkx as nx

from torch_kgcr.query import Entity, shape_name
from torch_kgcr.query.graph import Atom, Case, QueryGraph, Term, Variable, reachable


def contracted(select: tuple[Variable, ...], case: Case, missing: frozenset[int]) -> tuple[int, str]:
    """The depth and the name of what is left of a case, if its links in the columns ``missing`` are missing.

    The rules are those that give a tree its usual label. Contracted nodes are one. A node that holds an anchor is an
    anchor, unless a missing link leads from it away from the answer, and so is any leaf but an answer. A link whose two
    ends became one is a link from an anchor. An answer variable that observed links tie to an anchor is no longer
    sought, unless all are tied, and then one is.
    """
    if len(missing) == 1:  # Even between two answer variables, one link is link prediction.
        return 1, "1p"
    node = nx.utils.UnionFind()
    for atom in case.links:
        if atom.relation not in missing:
            node.union(atom.head, atom.tail)
    for variable, entity in case.fixed:
        node.union(variable, entity)
    joined = reachable(select, case.links)
    for atom in case.links:  # A part that no positive link joins to an answer hangs from the first.
        if atom.head not in joined and atom.tail not in joined:
            node.union(select[0], atom.tail)
            joined += reachable([atom.tail], case.links)  # type: ignore[list-item]

    links = [(node[atom.head], node[atom.tail]) for atom in case.links if atom.relation in missing]
    anchored = {node[end] for end in list(node) if isinstance(end, Entity)}
    graph = nx.MultiGraph((head, tail if tail != head else object()) for head, tail in links)
    roots = []
    for part in nx.connected_components(graph):
        answers = [own for own in dict.fromkeys(node[variable] for variable in select) if own in part]
        roots.append([own for own in answers if own not in anchored] or answers[:1])
    return _named(graph, [own for part in roots for own in part], anchored)


def _named(graph: nx.MultiGraph, answers: list[Any], anchored: set[Any]) -> tuple[int, str]:
    depth = {own: i for i, layer in enumerate(nx.bfs_layers(graph, answers)) for own in layer}
    degree, anchors = Counter(end for link in graph.edges() for end in link), count()

    def term(own: Any) -> Term:
        is_source = own in anchored and all(depth[other] < depth[own] for other in graph[own])
        is_anchor = own not in answers and (degree[own] == 1 or is_source)
        return Entity(next(anchors)) if is_anchor else Variable(f"v{list(graph).index(own)}")

    case = Case(tuple(Atom(term(head), i, term(tail)) for i, (head, tail) in enumerate(graph.edges())))
    # The order of the answers is no part of how hard they are. Past three, they keep that of the query.
    orders = permutations(answers) if len(answers) <= 3 else [tuple(answers)]
    name = min(shape_name(QueryGraph.of(map(term, order), [case])) for order in orders)  # type: ignore[arg-type]
    return 1 + max(min(depth[head], depth[tail]) for head, tail in graph.edges()), name
