"""Ranks, metrics and intervals, for links and for queries by stratum. Nothing is fitted here."""

from torch_kgcr.evaluation.comparison import Comparison
from torch_kgcr.evaluation.links import LinkMetrics, evaluate_links, link_ranks
from torch_kgcr.evaluation.queries import evaluate_queries
from torch_kgcr.evaluation.results import QueryResults

__all__ = ["Comparison", "LinkMetrics", "QueryResults", "evaluate_links", "evaluate_queries", "link_ranks"]
