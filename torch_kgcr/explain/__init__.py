"""Explanations: the links behind an answer, and the entities that a model reasons from."""

from torch_kgcr.explain.analysis import CompositeAnalysis, analyze, composite_rationality
from torch_kgcr.explain.answers import Answer, Answers, ask
from torch_kgcr.explain.composition import Composition, composition_weights, explain, typical
from torch_kgcr.explain.risk import composition_risk, residual_ratio

__all__ = [
    "Answer",
    "Answers",
    "CompositeAnalysis",
    "Composition",
    "analyze",
    "ask",
    "composite_rationality",
    "composition_risk",
    "composition_weights",
    "explain",
    "residual_ratio",
    "typical",
]
