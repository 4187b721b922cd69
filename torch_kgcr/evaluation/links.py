"""Filtered link prediction."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.distributed import shared_map
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.ranks import METRICS, filtered_ranks, metric_values
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, triples_of
from torch_kgcr.graph.edges import with_inverses
from torch_kgcr.graph.sparse import offsets
from torch_kgcr.memory import chunks, tile_rows
from torch_kgcr.nn.kge.adapt import as_scorer, scorer_for
from torch_kgcr.nn.kge.base import record_of
from torch_kgcr.nn.kge.scorer import device_of, evaluating


def evaluate_links(
    model: Any, kg: KnowledgeGraph | Data, split: str = "test", *, max_links: int | None = None, progress: bool = False
) -> dict[str, float]:
    """Ranks the tail and the head of each link of a split, skipping the true links of all three splits.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        kg: The graph.
        split: The split to rank.
        max_links: Of a larger split, a fixed random sample of this many links is ranked.
        progress: Whether to show a bar.

    Returns:
        ``mrr``, ``mr``, ``hits@1``, ``hits@3`` and ``hits@10``.
    """
    kg = KnowledgeGraph.of(kg, as_scorer(model).num_relations)
    links = held_out_links(model, kg, split, max_links)
    return link_metrics(link_ranks(model, TripleIndex(kg.full), links, progress))


def held_out_links(model: Any, kg: KnowledgeGraph, split: str, max_links: int | None = None) -> Tensor:
    """The ``[3, E]`` links to judge ``model`` on, unless there are none or it has seen them."""
    links = triples_of(kg.split(split))
    if links.shape[1] == 0:
        raise InputError(
            f"the graph has no {split} links; give a file for each of train, valid and test, or one file to be split"
        )
    check_model(model, kg)
    if max_links is not None and links.shape[1] > max_links:
        links = links[:, torch.randperm(links.shape[1], generator=torch.Generator().manual_seed(0))[:max_links]]
    return links


def check_model(model: Any, kg: KnowledgeGraph) -> None:
    """Refuses a model that is from another graph or, if it remembers its training, from another split."""
    scorer_for(model, kg.num_nodes, kg.num_relations)
    if (record := record_of(model)) is not None:
        record.check(kg)


def link_ranks(model: Any, known: TripleIndex, links: Tensor, progress: bool = False) -> Tensor:
    """``[2E]``: the filtered rank of the tail of each of the ``[3, E]`` links, then of each head.

    Each distinct row is scored once. ``known`` holds the true links, these among them.
    """
    scorer = scorer_for(model, known.num_nodes, known.num_relations)
    device = device_of(model, known.device)
    head, rel, tail = with_inverses(links.to(known.device), known.num_relations)
    keys, order = known.key(head, rel).sort()
    keys, row, count = torch.unique_consecutive(keys, return_inverse=True, return_counts=True)
    row, tail, starts = row.to(device), tail[order].to(device), offsets(count).tolist()

    def rank(rows: slice) -> Tensor:
        head, rel = known.split_key(keys[rows])
        position, true = known.lookup(head, rel)
        pairs = slice(starts[rows.start], starts[rows.stop])
        scores = scorer.score_tails(head.to(device), rel.to(device)).float()
        return filtered_ranks(
            scores, (row[pairs] - rows.start, tail[pairs]), (position.to(device), true.to(device))
        ).cpu()

    with evaluating(model):
        jobs = chunks(len(keys), tile_rows(known.num_nodes, device.type, at_least=128))
        ranks = torch.cat(shared_map(rank, jobs, "Ranking links", progress))
    return torch.empty_like(ranks).scatter_(0, order.cpu(), ranks)


def link_metrics(ranks: Tensor) -> dict[str, float]:
    """The mean of each metric over ``ranks``."""
    return dict(zip(METRICS, metric_values(ranks).mean(0).tolist(), strict=True))
