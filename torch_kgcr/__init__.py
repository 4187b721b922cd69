"""Composite reasoning on knowledge graphs, for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torch_kgcr.errors import InputError
from torch_kgcr.memory import memory_budget, set_memory_budget
from torch_kgcr.query import AnyEntity, Entity, Query, QueryGraph, Variable, parse_query, to_sparql

if TYPE_CHECKING:
    from torch_kgcr.evaluation import evaluate_links, evaluate_queries
    from torch_kgcr.graph import KnowledgeGraph, QuerySet, TripleIndex, Vocabulary, connected
    from torch_kgcr.io import load_model, read_graph, read_queries, save_model, write_queries
    from torch_kgcr.nn import as_scorer
    from torch_kgcr.symbolic import answers, hardness, reasoning_tree, sample_queries
    from torch_kgcr.training import train
    from torch_kgcr.workflows import Session, ask, export, predict, score

__version__ = "0.3.0"

__all__ = [
    "AnyEntity",
    "Entity",
    "InputError",
    "KnowledgeGraph",
    "Query",
    "QueryGraph",
    "QuerySet",
    "Session",
    "TripleIndex",
    "Variable",
    "Vocabulary",
    "answers",
    "as_scorer",
    "ask",
    "connected",
    "evaluate_links",
    "evaluate_queries",
    "export",
    "hardness",
    "load_model",
    "memory_budget",
    "parse_query",
    "predict",
    "read_graph",
    "read_queries",
    "reasoning_tree",
    "sample_queries",
    "save_model",
    "score",
    "set_memory_budget",
    "to_sparql",
    "train",
    "write_queries",
]


def __getattr__(name: str) -> Any:
    # Whatever needs torch loads on first use, so that `kgcr --help` answers at once.
    if name in __all__:
        for package in ("graph", "symbolic", "nn", "evaluation", "training", "io", "workflows"):
            module = import_module(f"{__name__}.{package}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
