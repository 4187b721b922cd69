"""Composite reasoning (`Cui and Zhang 2024 <https://doi.org/10.1609/aaai.v38i8.28675>`_): what a model reasons from."""

from importlib import import_module
from typing import Any

from torch_kgcr.explain.analysis import CompositeAnalysis, analyze, composite_rationality
from torch_kgcr.explain.composition import Composition, composition_weights, explain, typical
from torch_kgcr.explain.risk import composition_risk, residual_ratio

__all__ = [
    "CompositeAnalysis",
    "Composition",
    "analyze",
    "composite_rationality",
    "composition_risk",
    "composition_weights",
    "explain",
    "residual_ratio",
    "typical",
]


def __getattr__(name: str) -> Any:
    if name in ("ask", "Answer", "Answers"):  # They are public under this package's name too.
        return getattr(import_module("torch_kgcr.workflows"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
