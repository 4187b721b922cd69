"""One answer's easiest reasoning tree, as a networkx graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet, TripleIndex
from torch_kgcr.graph.edges import check_ids
from torch_kgcr.graph.sparse import find
from torch_kgcr.query import Negation, Projection, Query, walk
from torch_kgcr.symbolic.distinct import with_distinct_links
from torch_kgcr.symbolic.easiest import Easiest, HardnessAlgebra, classify
from torch_kgcr.symbolic.residual import NO_TREE, TRIVIAL, Residual
from torch_kgcr.symbolic.subgraphs import reasoning_subgraph

if TYPE_CHECKING:
    import networkx as nx


def reasoning_tree(
    query: Query,
    answer: str | int | Sequence[str | int],
    observed: Data | KnowledgeGraph,
    missing: Data | None = None,
    *,
    split: str = "test",
    num_relations: int | None = None,
) -> nx.DiGraph:
    """The easiest grounding of a query that ends in ``answer``.

    Nodes are the query's variables, with the answer as node 0, and have an ``entity`` and a ``depth``. Edges run from
    head to tail, and have a ``relation`` and ``observed``. The graph has ``reduces_to`` and ``missing_links``.
    Negated branches are filters and are left out. So are the union branches that a ``no-tree`` answer lacks.

    For a query graph it is a multigraph without depths, whose first nodes are its ``answers``.

    Args:
        query: The query.
        answer: One of its answers in the full graph: an entity, or a tuple of them.
        observed: The observed links, with everything by id. Or a knowledge graph, and then names go in and come out.
        missing: The held-out links, if ``observed`` is a ``Data``.
        split: The held-out split, if it is a knowledge graph.
        num_relations: The number of relations. By default, the graphs'.

    Returns:
        The tree, as a networkx graph with the attributes above.
    """
    parts: list[Any] = list(answer) if isinstance(answer, list | tuple) else [answer]
    if isinstance(observed, KnowledgeGraph):
        kg = observed
        return reasoning_of(kg.index(split), kg.encode([query]), list(map(kg.entities.index, parts)), kg)
    if any(isinstance(part, str) for part in parts):
        raise InputError(f"the answer {answer!r} is a name; pass the KnowledgeGraph in place of observed and missing")
    graphs = [observed] if missing is None else [observed, missing]
    return reasoning_of(TripleIndex(*graphs, num_relations=num_relations), QuerySet.of([query]), list(map(int, parts)))


def reasoning_of(
    index: TripleIndex, query: QuerySet, answer: list[int], kg: KnowledgeGraph | None = None
) -> nx.DiGraph:
    """:func:`reasoning_tree` for a set of one query. It is by name if ``kg`` is given."""
    (batch,) = query.to(index.device).check(index.num_nodes, index.num_relations).batches
    if len(answer) != batch.shape.arity:
        raise InputError(f"an answer of this query has {batch.shape.arity} entities, not {len(answer)}")
    check_ids(torch.tensor(answer, device="cpu"), index.num_nodes, "entity")
    graph = (
        ReasoningTrees(index, query).of(*answer) if batch.shape.is_tree else reasoning_subgraph(index, batch, answer)
    )
    if graph is None:
        shown = ", ".join(repr(part if kg is None else kg.entities[part]) for part in answer)
        raise InputError(f"{shown} is not an answer of the query")
    if kg is not None:
        for _, node in graph.nodes(data=True):
            node |= {"name": kg.entities.label(node["entity"])} if kg.entities.display else {}
            node["entity"] = kg.entities[node["entity"]]
        for *_, edge in graph.edges(data=True):
            edge |= {"name": kg.relations.label(edge["relation"])} if kg.relations.display else {}
            edge["relation"] = kg.relations[edge["relation"]]
    return graph


class ReasoningTrees:
    """The trees of one query's answers. The frontiers are computed once, and each tree is traced back through them."""

    def __init__(self, index: TripleIndex, query: QuerySet) -> None:
        self.index = index
        self.batch = query.to(index.device).check(index.num_nodes, index.num_relations).batches[0]
        self.frontier = cache(lambda node: walk(node, HardnessAlgebra(index, self.batch)))
        self.hard = with_distinct_links(index, self.batch, classify(index, self.batch)[0])

    def of(self, answer: int) -> nx.DiGraph | None:
        """The tree of one entity, if it is an answer."""
        import networkx as nx

        if (cost := _cost(self.frontier(self.batch.shape), answer)) is None:
            return None
        residual, links = _cost(self.hard, answer) or (TRIVIAL, 0)
        tree = nx.DiGraph(reduces_to=residual.name, missing_links=links)
        tree.add_node(0, entity=answer, depth=0)
        self._trace(self.batch.shape, 0, tree, whole=cost[0] != NO_TREE)
        return tree

    def _trace(self, shape: Query, node: int, tree: nx.DiGraph, whole: bool) -> None:
        """Grounds ``shape`` below ``node``: by its easiest whole tree or, if there is none, by its fewest links."""
        entity, depth = tree.nodes[node]["entity"], tree.nodes[node]["depth"]
        if not isinstance(shape, Projection):
            for branch in shape.children:
                if not isinstance(branch, Negation) and _cost(self.frontier(branch), entity):
                    self._trace(branch, node, tree, whole)
            return
        index, source = self.index, self.frontier(shape.source)
        rel_type = self.batch.rel_type(index.num_relations)[:, int(shape.relation)]
        start, count = map(int, index.span(rel_type.new_tensor([entity]), index.invert(rel_type)))
        position, found = find(source.keys, index.tails[start : start + count])
        position, missing = position[found], index.held_out[start : start + count][found]
        if whole:
            wanted, _ = _cost(self.frontier(shape), entity) or (NO_TREE, 0)
            misses = [[residual != wanted, residual.after_missing_link() != wanted] for residual in source.table]
            price = position.new_tensor(misses)[source.label[position], missing.long()]
        else:
            price = source.links[position] + missing
        best, child = int(price.argmin()), len(tree)
        tree.add_node(child, entity=int(source.keys[position[best]]), depth=depth + 1)
        ends = (node, child) if rel_type >= index.num_relations else (child, node)
        tree.add_edge(*ends, relation=int(rel_type) % index.num_relations, observed=not missing[best])
        self._trace(shape.source, child, tree, whole)


def _cost(frontier: Easiest, entity: int) -> tuple[Residual, int] | None:
    position, found = find(frontier.keys, frontier.keys.new_tensor([entity]))
    return (frontier.table[int(frontier.label[position])], int(frontier.links[position])) if found else None
