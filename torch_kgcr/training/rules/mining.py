"""Learning :class:`~torch_kgcr.nn.Rules` from a graph."""

import math

import torch
from torch_geometric.data import Data

from torch_kgcr.distributed import sendable, shared_map
from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph.index import RelationIndex, TripleIndex
from torch_kgcr.nn import Rules
from torch_kgcr.training.rules.constants import constant_rules
from torch_kgcr.training.rules.paths import relation_rules


def mine_rules(
    train: Data, max_length: int | None = None, *, constants: bool = True, seed: int = 0, progress: bool = False
) -> Rules:
    """Finds the rules that hold in a graph, and counts their confidences, on the graph's device.

    Path rules come from the paths that join a sample of each relation's links. Each direction's confidence is counted
    from a sample of the heads that have the relation, which on a small graph is all of them. A relation keeps its 600
    most confident rules, as far as they predict at most 8,000 pairs for an average head. A rule needs two true pairs.

    Args:
        train: The links.
        max_length: The most atoms in a body. By default 5 where entities have under 5 links each, and otherwise 3.
        constants: Whether to count rules with constants too.
        seed: The random seed for the samples.
        progress: Whether to show a bar.

    Returns:
        The rules.
    """
    require_positive(max_length=max_length)
    index = TripleIndex(train)
    longest = int(62 / math.log2(2 * max(1, index.num_relations) + 1))  # A body is one 64-bit number.
    max_length = max_length or min(longest, 5 if len(index.tails) < 10 * index.num_nodes else 3)
    if max_length > longest:
        raise InputError(f"with {index.num_relations:,} relations, max_length can be at most {longest}")
    with index.device:
        model = Rules(index.num_relations, max_length)
    links = RelationIndex(index)

    def mined(relation: int) -> list[list[torch.Tensor]]:
        return [list(map(sendable, rules)) for rules in relation_rules(index, links, relation, max_length, seed)]

    forward, inverse = zip(*shared_map(mined, range(index.num_relations), "Counting rules", progress), strict=True)
    bodies, confidences = zip(*forward, *inverse, strict=True)
    model.paths.relation = torch.repeat_interleave(index.keys.new_tensor(list(map(len, bodies))))
    model.paths.bodies, model.confidence = torch.cat(bodies).to(index.device), torch.cat(confidences).to(index.device)
    model.weight = torch.zeros_like(model.confidence)
    if constants:
        count_constants(model, index)
    return model.eval()


def count_constants(model: Rules, index: TripleIndex) -> None:
    """Replaces a model's rules with constants by those of a graph."""
    if len(index.tails):
        model.constants, model.constant_confidence = constant_rules(index)
        model.counted_on = index.triples()[:, :: -(-len(index.tails) // 256)].clone()
