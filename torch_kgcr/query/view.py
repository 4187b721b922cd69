"""A query tree as a networkx graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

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
    """
    import networkx as nx

    check_query(query)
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
