"""What a solver's settings are chosen by."""

from collections.abc import Mapping

import torch
from torch import Tensor

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.evaluation.queries import Ranker
from torch_kgcr.evaluation.results import MRRS, averaged_groups
from torch_kgcr.graph import QuerySet, TripleIndex
from torch_kgcr.nn import Solver
from torch_kgcr.symbolic.audit import Audit, audit_on


class Objective:
    """The mean of one or both MRRs, each on its own validation queries.

    Attributes:
        ranker: Ranks the pairs of all the queries.
        weights: ``[M, 2]``: the factors on each pair's reciprocal rank and reciprocal matched rank.
    """

    def __init__(
        self, index: TripleIndex, sets: Mapping[str, QuerySet], rows: Mapping[str, str], full_weight: float
    ) -> None:
        audits = {metric: audit_on(index, queries).only_hard() for metric, queries in sets.items()}
        listed = [QuerySet(a.queries.batches, a.tuples, split="val") for a in audits.values()]
        self.ranker = Ranker(index, audit_on(index, QuerySet.cat(listed)))
        weights = [
            pair_weights(audit, rows[metric], full_weight)[:, None]
            * audit.query.new_tensor([metric == m for m in MRRS])
            for metric, audit in audits.items()
        ]
        self.weights = torch.cat(weights) / len(weights)

    def __call__(self, solver: Solver) -> float:
        return float((self.weights.cpu() / self.ranker.ranks(solver)[:, :2]).sum())


def validation_sets(queries: QuerySet | Mapping[str, QuerySet]) -> dict[str, QuerySet]:
    """The queries of each metric that has any."""
    sets = {"mrr": queries} if isinstance(queries, QuerySet) else queries
    for metric, part in sets.items():
        if metric not in MRRS:
            raise unknown("metric", metric, MRRS)
        if part.split != "val":
            raise InputError(f"settings are chosen on validation queries, and these are for {part.split}")
    if not any(map(len, sets.values())):
        raise InputError("there are no validation queries to choose settings on; try simpler types")
    return {metric: part for metric, part in sets.items() if len(part)}


def pair_weights(audit: Audit, objective: str, full_weight: float = 1.0) -> Tensor:
    """A weight for each pair, under which reciprocal ranks sum to the mean over types of the ``objective`` row.

    Full-inference pairs count ``full_weight`` times.
    """
    if objective not in ("balanced", "all"):
        raise unknown("objective", objective, ["balanced", "all"])
    weights = torch.zeros(len(audit), dtype=torch.float64, device=audit.query.device)
    for batch, groups in audit.groups():
        averaged = averaged_groups(batch, groups, objective)
        for pairs in averaged:
            _, slot, count = audit.query[pairs].unique(return_inverse=True, return_counts=True)
            weights[pairs] = 1 / (count[slot].double() * len(count) * len(averaged))
        for residual, pairs in groups.items():
            if residual.is_full_multi_link(batch.shape):
                weights[pairs] *= full_weight
    return weights / weights.sum()
