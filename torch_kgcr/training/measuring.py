"""A trained model's figures on held-out links, which its record keeps."""

import logging
from collections.abc import Sequence
from typing import cast

from torch_kgcr.evaluation import LinkMetrics, evaluate_links
from torch_kgcr.evaluation.links import links_to_rank
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn import Fusion, Predictor
from torch_kgcr.nn.binding import fitted_links
from torch_kgcr.nn.record import Record

log = logging.getLogger("torch_kgcr")


def evaluate_splits(
    model: Predictor, kg: KnowledgeGraph, progress: bool, splits: Sequence[str] = ("val", "test")
) -> dict[str, LinkMetrics]:
    """A model's metrics on each held-out split."""
    most, metrics = links_to_rank(kg.num_nodes, 2e9 if isinstance(model, Fusion) else 1e10), {}
    for split in splits:
        if split == "val" and fitted_links(model, kg, split):
            log.info("The fusion was fitted on validation links, so they are not ranked.")
            continue
        if kg.split(split).num_edges > most:
            log.info("Ranking a fixed sample of %s %s links.", f"{most:,}", split)
        if kg.split(split).num_edges:
            found = evaluate_links(model, kg, split, max_links=most, details=True, progress=progress)
            metrics[split] = cast(LinkMetrics, found)
    return metrics


def store_metrics(record: Record, metrics: dict[str, LinkMetrics]) -> None:
    """Puts metrics into a record."""
    record.held_out = {split: {"metrics": dict(found), **vars(found)} for split, found in metrics.items()}


def stored_metrics(record: Record) -> dict[str, LinkMetrics]:
    """The metrics that a record keeps."""
    metrics = {split: LinkMetrics(found["metrics"]) for split, found in record.held_out.items()}
    for split, found in record.held_out.items():
        vars(metrics[split]).update({name: value for name, value in found.items() if name != "metrics"})
    return metrics
