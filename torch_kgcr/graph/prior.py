"""A prior, from counts alone, on which rows of a graph lack a link."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torch_kgcr.graph.index import TripleIndex
from torch_kgcr.graph.sparse import Best, find

MISSING = 0.1  # The share of its true links that a graph is supposed to lack, unless a user says otherwise.
MISSING_PER_OBSERVED = MISSING / (1 - MISSING)


def row_priors(index: TripleIndex, relations: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yields each relation, and roughly how many links each of the ``[N]`` heads lacks under it.

    A row with links lacks more the more it has, if the relation takes several. An empty row lacks one if the entities
    that share a relation with its head mostly have this relation too.
    """
    (head, rel), size = index.split_key(index.keys), index.offsets.diff()
    rows = torch.bincount(rel, minlength=2 * index.num_relations)
    for relation in relations.tolist():
        own = (rel == relation).nonzero()[:, 0]
        tails = size.new_zeros(index.num_nodes).index_copy_(0, head[own], size[own])
        share = torch.bincount(rel[(tails > 0)[head]], minlength=len(rows)) / (2 + rows)
        usual = share.new_zeros(len(tails)).scatter_reduce_(0, head, share[rel], "amax") + 1e-3
        several = 0.1 + (tails > 1).sum() / (1 + len(own))
        of_empty_rows = (MISSING_PER_OBSERVED * usual / (1.01 - usual)).clamp(max=1)
        yield relation, torch.where(tails > 0, MISSING_PER_OBSERVED * tails * several, of_empty_rows)


def sample_by_prior(
    index: TripleIndex, relations: Tensor, size: int, generator: torch.Generator, without: TripleIndex | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Draws rows by their prior: their heads, their relations in order, and how many rows each stands for.

    No row of ``without`` is drawn.
    """
    best, every = Best(size + 1, index.device), torch.arange(index.num_nodes, device=index.device)
    for relation, prior in row_priors(index, relations):
        draw = 1 - torch.rand(len(every), generator=generator, device="cpu").to(index.device)
        if without is not None:
            prior = prior * ~find(without.keys, index.key(every, every.new_tensor(relation)))[1]
        best.offer((prior / draw).log(), relation * len(every), prior)
    keys, weight = best.sample()
    return keys % len(every), keys // len(every), weight
