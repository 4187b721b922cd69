"""Filtered link prediction."""

from collections import OrderedDict
from collections.abc import Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.distributed import gather, shared_map
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.ranks import METRICS, filtered_ranks, metric_values
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, triples_of
from torch_kgcr.graph.edges import with_inverses
from torch_kgcr.graph.sparse import offsets
from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn import Predictor
from torch_kgcr.nn.binding import check_no_leak, check_not_fitted
from torch_kgcr.nn.modes import device_of, evaluating
from torch_kgcr.nn.predictors.adapt import as_scorer, check_sizes, sizes_known
from torch_kgcr.nn.record import record_of


class LinkMetrics(dict[str, float]):
    """A dictionary of ``mrr``, ``mr``, ``hits@1``, ``hits@3`` and ``hits@10``.

    Attributes:
        mirrored: How many of the ranked links have a mirror in train: see :meth:`KnowledgeGraph.mirrored`.
        without_mirrors: The metrics of the other links, if there are both kinds.
        relations: A row for each relation with a ranked link: its name as ``relation``, its ``links``, and the metrics.
    """

    mirrored: int = 0
    without_mirrors: dict[str, float] | None = None
    relations: Sequence[dict[str, Any]] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """``torch.load`` refuses classes that it does not know, and users keep metrics in their checkpoints."""
        return (
            OrderedDict,
            (),
            dict(vars(self)),
            None,
            iter(self.items()),
        )

    def __repr__(self) -> str:
        rest = f"; without the {self.mirrored:,} links that have a mirror in train: {self.without_mirrors}"
        return super().__repr__() + rest * bool(self.mirrored)


def evaluate_links(
    model: Predictor,
    kg: KnowledgeGraph | Data,
    split: str = "test",
    *,
    max_links: int | None = None,
    details: bool = False,
    progress: bool = False,
) -> dict[str, float]:
    """Ranks the tail and the head of each link of a split, skipping the true links of all three splits.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes. One that reads the graph is bound to ``kg.train``.
        kg: The graph. For a model without a table of entities, it may be another than the one that it was trained on.
        split: The split to rank.
        max_links: Of a larger split, a fixed random sample of this many links is ranked.
        details: Whether to give a :class:`~torch_kgcr.evaluation.LinkMetrics`, which also has the metrics of
            each relation, and those without the links that a mirror in train gives away.
        progress: Whether to show a bar.

    Returns:
        The filtered ``mrr``, ``mr``, ``hits@1``, ``hits@3`` and ``hits@10``, in a plain dictionary that loggers take.

    Example:
        >>> from torch_kgcr import read_graph, train
        >>> kg = read_graph("umls")
        >>> metrics = evaluate_links(train(kg, "n3", hidden_channels=32, epochs=2), kg)
        >>> metrics["mrr"] > 0.5
        True
    """
    kg = KnowledgeGraph.of(kg, sizes_known(model)[1])
    if (record := record_of(model)) is not None and record.inductive:
        kg = record.align(kg)
    links = held_out_links(model, kg, split, max_links)
    ranks = link_ranks(model, TripleIndex(kg.full), links, progress, observed=kg.train)
    if not details:
        return link_metrics(ranks)
    mirrored = _sampled(kg.mirrored(split, train_only=True), max_links).cpu()
    metrics = LinkMetrics(link_metrics(ranks))
    metrics.mirrored, metrics.without_mirrors = int(mirrored.sum()), None
    if 0 < metrics.mirrored < len(mirrored):
        metrics.without_mirrors = link_metrics(ranks[~mirrored.repeat(2)])
    relations, slot, count = links[1].cpu().unique(return_inverse=True, return_counts=True)
    sums = ranks.new_zeros(len(count), len(METRICS)).index_add_(0, slot.repeat(2), metric_values(ranks))
    metrics.relations = [
        {"relation": kg.relations[rel]}
        | ({"name": kg.relations.label(rel)} if kg.relations.display else {})
        | {"links": size, **dict(zip(METRICS, values, strict=True))}
        for rel, size, values in zip(
            relations.tolist(), count.tolist(), (sums / (2 * count[:, None])).tolist(), strict=True
        )
    ]
    return metrics


def held_out_links(model: Predictor, kg: KnowledgeGraph, split: str, max_links: int | None = None) -> Tensor:
    """The ``[3, E]`` links to judge ``model`` on, unless there are none or it has seen them."""
    links = triples_of(kg.split(split))
    if links.shape[1] == 0:
        raise InputError(
            f"the graph has no {split} links; give a file for each of train, valid and test, or one file to be split"
        )
    check_sizes(model, kg.num_nodes, kg.num_relations)
    check_no_leak(model, kg, split)
    check_not_fitted(model, kg, split)
    return _sampled(links, max_links)


def links_to_rank(num_nodes: int, scores: float) -> int:
    """How many links can be ranked in both directions with this many scores; at least 500."""
    return max(500, int(scores / (2 * num_nodes)))


def _sampled(columns: Tensor, most: int | None) -> Tensor:
    if most is None or columns.shape[-1] <= most:
        return columns
    return columns[
        ..., torch.randperm(columns.shape[-1], generator=torch.Generator().manual_seed(0), device="cpu")[:most]
    ]


def link_ranks(
    model: Predictor, known: TripleIndex, links: Tensor, progress: bool = False, *, observed: Data | None = None
) -> Tensor:
    """The filtered ranks of links. Each distinct ``(head, relation)`` row is scored once.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        known: The true links, which ranking skips. ``links`` are among them.
        links: ``[3, E]`` heads, relations and tails.
        progress: Whether to show a bar.
        observed: The links to bind the model to, if it reads the graph.

    Returns:
        ``[2E]``, on the CPU: the rank of each link's tail, and then of each link's head.
    """
    device = device_of(model, known.device)
    head, rel, tail = with_inverses(links.to(known.device), known.num_relations)
    keys, order = (rel * known.num_nodes + head).sort()  # Rows of one relation share work.
    keys, row, count = torch.unique_consecutive(keys, return_inverse=True, return_counts=True)
    row, tail, starts = row.to(device), tail[order].to(device), offsets(count).cpu()

    # Each job writes into one tensor: small results, kept between large blocks, would pin the heap.
    ranks = torch.zeros(len(row), dtype=torch.float64, device="cpu")

    def rank(rows: slice) -> None:
        head, rel = keys[rows] % known.num_nodes, keys[rows] // known.num_nodes
        position, true = known.lookup(head, rel)
        pairs = slice(int(starts[rows.start]), int(starts[rows.stop]))
        scores = scorer.score_tails(head.to(device), rel.to(device)).float()
        targets = row[pairs] - rows.start, tail[pairs]
        ranks[pairs] = filtered_ranks(scores, targets, (position.to(device), true.to(device)))

    with evaluating(model):
        scorer = as_scorer(model, observed and copy(observed).to(device))
        check_sizes(scorer, known.num_nodes, known.num_relations)
        jobs = chunks(len(keys), block_rows(known.num_nodes, device, at_least=128))
        shared_map(rank, jobs, "Ranking links", progress)
    ranks = torch.stack(gather(ranks)).sum(0)
    return torch.empty_like(ranks).scatter_(0, order.cpu(), ranks)


def link_metrics(ranks: Tensor) -> dict[str, float]:
    """The mean of each metric over ``ranks``."""
    return dict(zip(METRICS, metric_values(ranks).mean(0).tolist(), strict=True))
