"""Ranks, metrics and intervals, for links and for queries by stratum. Nothing is fitted here."""

from importlib import import_module
from typing import Any

from torch_kgcr.evaluation.comparison import Comparison
from torch_kgcr.evaluation.links import LinkMetrics, evaluate_links, link_ranks
from torch_kgcr.evaluation.queries import evaluate_queries
from torch_kgcr.evaluation.results import QueryResults

__all__ = ["Comparison", "LinkMetrics", "QueryResults", "evaluate_links", "evaluate_queries", "link_ranks"]


def __getattr__(name: str) -> Any:
    if name in ("tune_solver", "tune_solvers"):  # They are public under this package's name too.
        return getattr(import_module("torch_kgcr.training"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
