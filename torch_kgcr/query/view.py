"""A query as a networkx graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch_kgcr.query.graph import QueryGraph
from torch_kgcr.query.tree import Entity, Projection, Query, check_query

if TYPE_CHECKING:
    import networkx as nx


def to_networkx(query: Query) -> nx.DiGraph:
    """A query as a graph.

    Args:
        query: The query.

    Returns:
        Its tree, with edges from the anchors towards the root, node 0. Each node has its class's name as ``kind``.
        An anchor has an ``entity``, and a hop a ``relation`` and ``inverse``.
        Of a query graph, a multigraph of its terms, in which an answer variable has its place as ``select``. Each link
        has its ``relation``, the number of its ``case``, and whether it is ``negated``.
    """
    import networkx as nx

    check_query(query)
    if isinstance(query, QueryGraph):
        links = nx.MultiDiGraph()
        links.add_nodes_from((variable, {"select": i}) for i, variable in enumerate(query.select))
        for i, case in enumerate(query.cases):
            for j, (head, relation, tail) in enumerate(case.atoms):
                links.add_edge(head, tail, relation=relation, case=i, negated=j >= len(case.links))
        return links
    graph = nx.DiGraph()

    def add(node: Query) -> int:
        number = len(graph)
        graph.add_node(number, kind=type(node).__name__)
        if isinstance(node, Entity):
            graph.nodes[number].update(entity=node.name)
        elif isinstance(node, Projection):
            graph.nodes[number].update(relation=node.relation, inverse=node.inverse)
        graph.add_edges_from([(add(child), number) for child in node.children])
        return number

    add(query)
    return graph
