"""The fusion that any other predictor gets when its scores must become probabilities."""

from typing import Any

from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.nn.fusion.calibrator_fit import fit_calibrator
from torch_kgcr.nn.fusion.first_stage_fit import fit_first_stage
from torch_kgcr.nn.fusion.fusion import Fusion
from torch_kgcr.nn.fusion.sizes import Sizes
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.predictors.adapt import unwrapped


def fusion_around(model: Any, train: Data) -> Fusion:
    """A fusion as it is, or a predictor in a fusion without evidence, which has what ``calibrate`` fitted for it."""
    if isinstance(unwrapped(model), Fusion):
        return unwrapped(model)
    fusion = Fusion(model, train, evidence=())
    fusion.load_fitted(getattr(fusion.model, "fusion_state", {}))
    return fusion


def fit_on_validation_links(
    fusion: Fusion, kg: KnowledgeGraph, seed: int = 0, progress: bool = False, first_stage: bool = True
) -> None:
    """Fits a fusion's calibrator on ``kg.val`` and, if asked, the first stage before it."""
    if kg.val.num_edges == 0:
        raise InputError("the model is not calibrated, and the graph has no validation links to do that on; split it")
    with evaluating(fusion), kg.device:
        scorer = fusion.bind(kg.train)
        if first_stage:
            rows = Sizes.of(kg).first_stage_rows
            _, weight = fit_first_stage(scorer.predictor, scorer.observed, TripleIndex(kg.val), rows, seed)
            fusion.first_stage.weight.copy_(weight)
        fit_calibrator(scorer, kg, TripleIndex(kg.full), seed, progress)
