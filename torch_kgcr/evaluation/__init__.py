"""Link prediction, query evaluation by stratum, and the choice of a solver's settings."""

from torch_kgcr.evaluation.links import evaluate_links, link_ranks
from torch_kgcr.evaluation.queries import evaluate_queries
from torch_kgcr.evaluation.results import QueryResults
from torch_kgcr.evaluation.tuning import tune_solver, tune_solvers

__all__ = [
    "QueryResults",
    "evaluate_links",
    "evaluate_queries",
    "link_ranks",
    "tune_solver",
    "tune_solvers",
]
