"""Several solvers on the same queries, with paired intervals."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.evaluation.results import MRRS, QueryResults, interval

if TYPE_CHECKING:
    import pandas as pd

BASELINES = ("frequency", "paths", "distrust")
MEAN = "mean"
ON_FUSION = " (fusion)"  # It ends the name of a published solver that has a fusion as its predictor.
TOTALS = {"mrr": "all", "matched_mrr": "balanced"}


class Comparison:
    """Solvers' results on the same pairs. All share their bootstrap samples, so that differences are paired.

    A type's MRR is that of its ``all`` row, as in published tables. Its matched MRR is that of its ``balanced`` row:
    on a path, only equal weights for the strata keep a solver from gaining by a bet on one of them.

    Args:
        results: The results of each solver, by its name.
        over: Other pairs for both metrics, as in :meth:`QueryResults.estimates`.
        seed: The random seed of the bootstrap.

    Example:
        >>> from torch_kgcr import evaluate_queries, read_graph, sample_queries
        >>> from torch_kgcr.nn import AnswerFrequency
        >>> kg = read_graph("umls")
        >>> queries = sample_queries(kg, ["2i"], 100)
        >>> solvers = {"flat": torch.zeros(len(queries), 135), "frequency": AnswerFrequency(135, 46)}
        >>> comparison = Comparison({name: evaluate_queries(solver, queries, kg) for name, solver in solvers.items()})
        >>> [(row["solver"], row["against"], row["low"] > 0) for row in comparison.differences()]
        [('frequency', 'flat', True)]
    """

    def __init__(self, results: Mapping[str, QueryResults], over: str | None = None, seed: int = 0) -> None:
        audits = [found.audit for found in results.values()]
        if not audits or not all(torch.equal(audit.tuples, audits[0].tuples) for audit in audits):
            raise InputError("a comparison needs the results of one or more solvers on the same queries")
        self.results, self._estimates = dict(results), {}
        for name, found in results.items():
            plain = found.estimates(over or TOTALS["mrr"], seed)
            matched = plain if over else found.estimates(TOTALS["matched_mrr"], seed)
            by_type = {  # A union may have pairs in no stratum.
                kind: torch.stack([values[:, 0], matched.get(kind, values)[:, 1]], dim=1)
                for kind, values in plain.items()
            }
            self._estimates[name] = by_type | ({MEAN: torch.stack(list(by_type.values())).mean(0)} if by_type else {})

    def rows(self) -> list[dict[str, Any]]:
        """Returns the ``mrr`` and ``matched_mrr`` of each ``solver`` and ``type``, and of the ``mean`` over types.

        Each has a 95% interval, as ``mrr_low`` and ``mrr_high`` and their like.
        """
        return [
            {"solver": name, "type": kind, **_described(estimate, ("mrr_", "matched_mrr_"))}
            for name, by_type in self._estimates.items()
            for kind, estimate in by_type.items()
        ]

    def difference(self, solver: str, against: str, query_type: str = MEAN) -> dict[str, Any]:
        """How far one solver is ahead of another.

        Args:
            solver: The name of the one.
            against: The name of the other.
            query_type: The type to compare them on. By default, the mean over types.

        Returns:
            The difference in ``mrr``, with a 95% interval from ``low`` to ``high``, and that in ``matched_mrr``, from
            ``matched_low`` to ``matched_high``.
        """
        for name in {solver, against} - self._estimates.keys():
            raise unknown("solver", name, self._estimates)
        if query_type not in self._estimates[solver]:
            raise unknown("query type", query_type, self._estimates[solver])
        lead = self._estimates[solver][query_type] - self._estimates[against][query_type]
        return {"solver": solver, "against": against, **_described(lead, ("", "matched_"))}

    def ranking(self, metric: str = "mrr") -> list[str]:
        """Returns the solvers' names, best first by the mean ``metric``: ``mrr`` or ``matched_mrr``."""
        return sorted(self._estimates, key=lambda name: -float(self._estimates[name][MEAN][0, MRRS.index(metric)]))

    def differences(self) -> list[dict[str, Any]]:
        """Returns the :meth:`difference` of every two solvers, with the one of the higher MRR as ``solver``."""
        return [self.difference(*pair) for pair in combinations(self.ranking(), 2)]

    def to_frame(self) -> pd.DataFrame:
        """Returns :meth:`rows` as a table."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def matrix(self, metric: str = "mrr") -> pd.DataFrame:
        """Returns a table of one ``metric``, with types down and solvers across."""
        return self.to_frame().pivot_table(metric, "type", "solver", sort=False)

    def __repr__(self) -> str:
        return "\n\n".join(f"{metric}\n{self.matrix(metric).to_string(float_format='%.3f')}" for metric in MRRS)


def _described(estimate: Tensor, prefixes: tuple[str, str]) -> dict[str, float]:
    found = {}
    for metric, prefix, values in zip(MRRS, prefixes, estimate.T, strict=True):
        found[metric] = float(values[0])
        found[f"{prefix}low"], found[f"{prefix}high"] = interval(values[1:])
    return found
