"""Calibrating a predictor that is no fusion."""

from collections.abc import Sequence
from typing import Any

from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn import Fusion, Predictor, Solver
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.fusion.around import fit_on_validation_links
from torch_kgcr.nn.predictors.adapt import unwrapped
from torch_kgcr.nn.record import record_of


def calibrate(model: Predictor, kg: KnowledgeGraph, seed: int = 0) -> None:
    """Fits a fusion without a reranker around a predictor, so that its scores can become probabilities.

    The predictor keeps that fusion's state as ``fusion_state``, and is saved with it. :func:`~torch_kgcr.predict`,
    :func:`~torch_kgcr.ask` and :class:`~torch_kgcr.nn.CalibratedCQD` then use it. Its own scores do not change.

    A :class:`~torch_kgcr.nn.Fusion` is calibrated already, and ULTRA has no relations to keep a state for. Both stay as
    they are, and so do a solver and a model that was trained on all links.

    Args:
        model: A trained predictor.
        kg: The graph that it was trained on. The fusion is fitted on its validation links.
        seed: The random seed for sampling links.
    """
    model = unwrapped(model)
    if getattr(record_of(model), "all_links", False):
        return
    check_no_leak(model, kg, "val")
    if not isinstance(model, Fusion | Solver) and getattr(model, "inductive", None) != "all":
        fusion = Fusion(model, kg.train, evidence=())
        fit_on_validation_links(fusion, kg, seed)
        keep_fusion_state(model, fusion)


def keep_fusion_state(model: Any, fusion: Fusion, parts: Sequence[str] = ("first_stage", "calibrator")) -> None:
    """Lets a bare predictor remember some parts of a fusion around it, unless it is made for any graph."""
    if getattr(model, "inductive", None) == "all":
        return
    state = fusion.fitted_state().items()
    model.fusion_state = {name: value.cpu().clone() for name, value in state if name.split(".")[0] in parts}
