"""Query metrics by stratum, with bootstrap intervals."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from torch_kgcr.errors import unknown
from torch_kgcr.evaluation.ranks import METRICS, metric_values
from torch_kgcr.evaluation.tuples import tuple_metrics
from torch_kgcr.graph import QueryBatch
from torch_kgcr.memory import chunks
from torch_kgcr.query.shapes import type_order
from torch_kgcr.symbolic import Audit
from torch_kgcr.symbolic.residual import NOT_STRATA, Residual

if TYPE_CHECKING:
    import pandas as pd

RESAMPLES = 1000
MRRS = ("mrr", "matched_mrr")
_OVER = ("all", "balanced", "one link", "all links")


class QueryResults:
    """The ranks of a solver, and their metrics.

    A metric is averaged over a query's answers in the stratum, then over queries. Each type has two totals: ``all``
    covers every hard answer, as published figures do, and ``balanced`` is the plain mean of its strata.
    ``mrr_low`` and ``mrr_high`` bound a 95% interval from resampling each stratum's queries.

    A *matched* rank counts only the non-answers that are as many added links away from the observed graph as the answer
    is. So ``matched_mrr`` rewards a solver neither for trusting observed links nor for distrusting them.

    A tuple's rank is its *joint* one, matched or not. :meth:`tuple_rows` has the marginal and multiply metrics too.

    Attributes:
        audit: The pairs and their labels.
        ranks: The rank of each pair.
        matched_ranks: Its matched rank.
        seed: The random seed of the bootstrap.
        mirrored: For each pair, whether mirrors of observed links give all that it misses. It is ``None`` if the split
            has no such link: see :meth:`KnowledgeGraph.mirrored`. Otherwise rows have an ``mrr_without_mirrors``.
        stale: How many of the listed answers were not ranked, since they are not hard on this graph.
        parts: For a tuple of ``k``, the filtered rank of each part, and then whether each is in no easy answer.
    """

    def __init__(
        self,
        audit: Audit,
        ranks: Tensor,
        seed: int = 0,
        mirrored: Tensor | None = None,
        stale: int = 0,
        matched_ranks: Tensor | None = None,
        parts: Tensor | None = None,
    ) -> None:
        self.parts = parts
        self.audit, self.ranks, self.seed, self.mirrored, self.stale = audit, ranks, seed, mirrored, stale
        self.matched_ranks = torch.full_like(ranks, torch.nan) if matched_ranks is None else matched_ranks

    def by_query(self, pairs: Tensor) -> Tensor:
        """Returns the ``[Q, 6]`` metrics, with matched MRR last, of each query that has some of the ``pairs``."""
        _, slot = self.audit.query[pairs].cpu().unique(return_inverse=True)
        values = torch.cat([metric_values(self.ranks[pairs.cpu()]), 1 / self.matched_ranks[pairs.cpu(), None]], dim=1)
        return scatter(values, slot, reduce="mean")

    def estimates(self, over: str = "all", seed: int = 0) -> dict[str, Tensor]:
        """The MRR and the matched MRR of each type, with their bootstrap samples.

        Args:
            over: ``"all"`` or ``"balanced"``, as in :meth:`rows`. Or ``"one link"`` or ``"all links"``: the ``1p``
                stratum or the full-inference one, of the types that have both.
            seed: The random seed. It draws the same queries for every solver.

        Returns:
            For each type that has such pairs, ``[1 + 1000, 2]``: the two means, and then those of each sample.
        """
        if over not in _OVER:
            raise unknown("choice of pairs", over, _OVER)
        generator, found = torch.Generator().manual_seed(seed), {}
        for batch, groups in self.audit.groups():
            if chosen := averaged_groups(batch, groups, over):
                values = [self.by_query(pairs)[:, [0, -1]] for pairs in chosen]
                parts = [
                    torch.cat([value.mean(0, keepdim=True), resampled_means(value, generator)]) for value in values
                ]
                found[batch.type] = torch.stack(parts).mean(0)
        return found

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        generator, rows = torch.Generator().manual_seed(self.seed), []

        def row(name: str, label: str, groups: list[Tensor]) -> dict[str, Any]:
            values = [self.by_query(pairs) for pairs in groups]
            *means, matched = torch.stack([value.mean(0) for value in values]).mean(0).tolist()
            draws = torch.stack([resampled_means(value[:, [0, -1]], generator) for value in values]).mean(0)
            pairs = torch.cat(groups)
            found: dict[str, Any] = {"type": name, "reduces_to": label}
            found |= {"queries": len(self.audit.query[pairs].unique()), "pairs": len(pairs)}
            found |= zip((*METRICS, "mrr_low", "mrr_high"), means + interval(draws[:, 0]), strict=True)
            found |= zip(
                ("matched_mrr", "matched_mrr_low", "matched_mrr_high"), [matched, *interval(draws[:, 1])], strict=True
            )
            if self.mirrored is not None:
                rests = [rest for pairs in groups if len(rest := pairs.cpu()[~self.mirrored[pairs.cpu()]])]
                found["mrr_without_mirrors"] = _mean([float(self.by_query(rest)[:, 0].mean()) for rest in rests])
            return found

        for batch, groups in self.audit.groups():
            rows += [row(batch.type, residual.name, [pairs]) for residual, pairs in groups.items()]
            rows += [
                row(batch.type, over, chosen) for over in _OVER[:2] if (chosen := averaged_groups(batch, groups, over))
            ]
        return rows

    def rows(self) -> list[dict[str, Any]]:
        """Returns one dictionary for each ``type`` and ``reduces_to``, with its ``queries``, ``pairs`` and metrics."""
        return [dict(row) for row in self._rows]

    def tuple_rows(self) -> list[dict[str, Any]]:
        """The metrics of `Yin et al. (2023) <https://arxiv.org/abs/2307.13701>`_, for types with several variables.

        Returns:
            For each ``type``, a row for each number of ``hard_variables``, and one for ``all``. A variable is hard if
            it has a value that is in a hard tuple and in no easy one. A row has ``marginal_mrr``, ``multiply_mrr`` and
            ``joint_mrr``, and their Hits.
        """
        rows, tuples = [], self.audit.tuples.cpu()
        for batch, groups in self.audit.groups():
            if (k := batch.shape.arity) > 1 and groups and self.parts is not None:
                pairs = torch.cat(list(groups.values())).cpu()
                own, parts = tuples[:, pairs], self.parts[pairs]
                found = tuple_metrics(
                    own[0], own[1 : 1 + k].T, self.ranks[pairs], parts[:, :k], parts[:, k : 2 * k] > 0
                )
                rows += [{"type": batch.type} | row for row in found]
        return rows

    def summary(self) -> dict[str, Any]:
        """Returns the :meth:`rows` and, if there are any, the :meth:`tuple_rows` as ``tuples``."""
        return {"rows": self.rows()} | ({"tuples": tuples} if (tuples := self.tuple_rows()) else {})

    def mean(self, reduces_to: str = "balanced", metric: str = "mrr") -> float:
        """Returns the mean over types of the ``metric`` of their row ``reduces_to``, or NaN if none has it."""
        mean = _mean([row[metric] for row in self._rows if row["reduces_to"] == reduces_to and row[metric] is not None])
        return math.nan if mean is None else mean

    def to_frame(self) -> pd.DataFrame:
        """Returns :meth:`rows` as a table."""
        import pandas as pd

        return pd.DataFrame(self._rows)

    def matrix(self, metric: str = "mrr") -> pd.DataFrame:
        """Returns a table of one ``metric``, with types down and what they reduce to across."""
        table = self.to_frame().pivot_table(metric, "type", "reduces_to", sort=False)
        return table[sorted(table, key=lambda name: (name in ("all", "balanced"), type_order(name)))]

    def table(self) -> pd.DataFrame:
        """Returns the :meth:`matrix` of MRR, and the ``matched`` MRR of each type's ``balanced`` row."""
        return self.matrix().assign(matched=self.matrix("matched_mrr").get("balanced"))

    def __repr__(self) -> str:
        return self.table().to_string(float_format="%.3f", na_rep="") + self.on_mirrors("\n{}")

    def _repr_html_(self) -> str:
        return self.table().to_html(float_format="%.3f", na_rep="") + self.on_mirrors("<p>{}</p>")

    def on_mirrors(self, template: str = "{}") -> str:
        """Returns a sentence in ``template`` on the MRR with and without mirrored pairs, if there are both kinds."""
        if self.mirrored is None or not self.mirrored.any() or self.mirrored.all():
            return ""
        return template.format(
            f"Mirrored links give away {int(self.mirrored.sum()):,} of {len(self.mirrored):,} pairs: the mean MRR is "
            f"{self.mean('all'):.3f} with them and {self.mean('all', 'mrr_without_mirrors'):.3f} without."
        )


def averaged_groups(batch: QueryBatch, groups: dict[Residual, Tensor], over: str) -> list[Tensor]:
    """The groups of a type's pairs whose plain mean a total is."""
    if over == "all":
        return [torch.cat(list(groups.values()))] if groups else []
    if over == "balanced":
        return [pairs for residual, pairs in groups.items() if residual.name not in NOT_STRATA]
    ends = [pairs for left, pairs in groups.items() if left.name == "1p" or left.is_full_multi_link(batch.shape)]
    return [ends[over == "all links"]] if len(ends) == 2 else []


def _mean(values: list[float]) -> float | None:
    return sum(values) / len(values) if values else None


def resampled_means(values: Tensor, generator: torch.Generator) -> Tensor:
    """The means of ``RESAMPLES`` bootstrap samples of the rows of ``values``."""
    parts = chunks(RESAMPLES, max(1, 2**20 // len(values)))
    draws = (
        torch.randint(len(values), (part.stop - part.start, len(values)), generator=generator, device="cpu")
        for part in parts
    )
    return torch.cat([values.index_select(0, draw.flatten()).unflatten(0, draw.shape).mean(1) for draw in draws])


def interval(draws: Tensor) -> list[float]:
    """The middle 95% of bootstrap draws."""
    return draws.quantile(draws.new_tensor([0.025, 0.975])).tolist()
