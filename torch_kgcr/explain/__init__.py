"""Composite reasoning (`Cui and Zhang 2024 <https://doi.org/10.1609/aaai.v38i8.28675>`_): what a model reasons from."""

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
