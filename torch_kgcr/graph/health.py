"""What in a graph would mislead an experiment."""

import torch

from torch_kgcr.graph.edges import triples_of
from torch_kgcr.graph.knowledge_graph import KnowledgeGraph
from torch_kgcr.graph.sparse import find


def graph_health(kg: KnowledgeGraph) -> dict[str, int]:
    """Counts what in a graph would mislead an experiment.

    Args:
        kg: The graph.

    Returns:
        The rows that were dropped, by reason; the held-out entities that train lacks; and the held-out links whose two
        entities train joins the other way round, under any relation.
    """
    head, _, tail = triples_of(kg.train)
    held_head, _, held_tail = torch.cat([triples_of(kg.val), triples_of(kg.test)], dim=1)
    unseen = torch.bincount(torch.cat([head, tail]), minlength=kg.num_nodes) == 0
    _, reverse = find((tail * kg.num_nodes + head).unique(), held_head * kg.num_nodes + held_tail)
    return kg.dropped | {
        "held_out_entities_absent_from_train": int(unseen[torch.cat([held_head, held_tail]).unique()].sum()),
        "held_out_links_with_reverse_in_train": int(reverse.sum()),
    }
