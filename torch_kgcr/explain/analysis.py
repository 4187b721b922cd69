"""Composite reasoning over a whole split."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torch_kgcr.evaluation.links import held_out_links, link_ranks
from torch_kgcr.explain.composition import TOP, jaccard, ranked_weights, view_of
from torch_kgcr.explain.risk import composition_risk, residual_ratio, training_view
from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.graph.edges import with_inverses
from torch_kgcr.memory import fitting
from torch_kgcr.nn import Predictor
from torch_kgcr.nn.modes import evaluating

if TYPE_CHECKING:
    import pandas as pd


def composite_rationality(
    model: Predictor, kg: KnowledgeGraph, split: str = "test", *, view: str | None = None, max_links: int | None = None
) -> float:
    """The mean rationality of the heads of a split's links: Table 1 of Cui and Zhang (2024).

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        kg: The graph.
        split: The held-out split.
        view: See :func:`composition_weights`.
        max_links: Of a larger split, a fixed random sample of this many links is used.

    Returns:
        A number from 0 to 1. See :class:`Composition` for the rationality of one head.
    """
    head, rel, _ = held_out_links(model, kg, split, max_links)
    scorer, index = training_view(model, kg.train)
    means = []
    with evaluating(model):
        for rel_type in rel.unique().tolist():
            heads, count = head[rel == rel_type].to(index.device).unique(return_counts=True)
            size = fitting(32 * index.num_nodes, index.device)
            for part, repeats in zip(heads.split(size), count.split(size), strict=True):
                top, _ = ranked_weights(scorer, index, part, rel_type, view_of(model, scorer, view), TOP)
                other = top != part[:, None]
                similarity = jaccard(index, part.repeat_interleave(top.shape[1]), top.flatten()).view_as(top)
                means.append(((similarity * other).sum(1) / other.sum(1)).repeat_interleave(repeats))
    return float(torch.cat(means).nanmean().nan_to_num())


@dataclass(repr=False)
class CompositeAnalysis:
    """A model's composite reasoning on a sample of held-out links, each in both directions: Figures 3 and 4.

    Attributes:
        risk: The composition risk of each.
        residual_ratio: Its residual ratio.
        reciprocal_rank: Its tail's filtered reciprocal rank.
        frequency: The training links of its head.
        rationality: The mean rationality.
    """

    risk: Tensor
    residual_ratio: Tensor
    reciprocal_rank: Tensor
    frequency: Tensor
    rationality: float

    def summary(self) -> dict[str, float | None]:
        """Returns the means, and Spearman's correlation of reciprocal rank with risk and with frequency."""
        from scipy.stats import spearmanr

        def correlation(values: Tensor) -> float | None:
            with warnings.catch_warnings(action="ignore"):  # Of a constant input.
                rho = float(spearmanr(values.numpy(), self.reciprocal_rank.numpy()).statistic)
            return rho if rho == rho else None

        return {
            "rationality": self.rationality,
            "residual_ratio": float(self.residual_ratio.mean()),
            "composition_risk": float(self.risk.mean()),
            "spearman_risk": correlation(self.risk),
            "spearman_frequency": correlation(self.frequency),
        }

    def to_frame(self) -> pd.DataFrame:
        """Returns :meth:`summary` as a table of one row."""
        import pandas as pd

        return pd.DataFrame([self.summary()], dtype=float)

    def __repr__(self) -> str:
        return self.to_frame().to_string(index=False)

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False)


def analyze(
    model: Predictor,
    kg: KnowledgeGraph,
    split: str = "test",
    *,
    max_links: int = 200,
    neighbors: int | None = None,
    view: str | None = None,
) -> CompositeAnalysis:
    """Sets composition risk beside the quality of a model's predictions.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        kg: The graph.
        split: The held-out split.
        max_links: The size of the sample.
        neighbors: See :func:`composition_risk`.
        view: See :func:`composition_weights`.

    Returns:
        The risk and the rank of each sampled link, in both directions.
    """
    links = held_out_links(model, kg, split, max_links)
    triples = with_inverses(links, kg.num_relations)
    return CompositeAnalysis(
        risk=composition_risk(model, kg.train, *triples, neighbors=neighbors).cpu(),  # type: ignore[misc]
        residual_ratio=residual_ratio(model, kg.train, *triples).cpu(),
        reciprocal_rank=1 / link_ranks(model, TripleIndex(kg.full), links, observed=kg.train),
        frequency=torch.bincount(kg.train.edge_index.flatten(), minlength=kg.num_nodes)[triples[0]].cpu(),
        rationality=composite_rationality(model, kg, split, view=view, max_links=max_links),
    )
