"""Files of earlier formats, brought up to today's as they are read."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

# A checkpoint does not hold its recipe. On a large graph, one of format 1 has these in place of today's defaults.
_FORMAT_1_SETTINGS = {
    "batch_size": 500,
    "tails_per_row": 4,
    "negatives": 500,
    "max_facts": 64,
    "relation_facts": None,
    "lr": 0.2,
    "hidden_channels": 200,
}
# On a small graph of many entities, a fusion of format 2 has these.
_FORMAT_2_SETTINGS = {"batch_size": 100, "tails_per_row": 1, "lr": 0.1}
# The features of a fusion of format 2, which knew them by position.
_OF_RULES = ("best", "second", "sum", "log count", "best under the row's")
_OF_PATHS = ("by log paths", "by share", "best by share", "shares", "best short", "votes", "votes under the row's")
_FORMAT_2_EVIDENCE = {
    "scores": [
        *("logsumexp", "unobserved share", "best", "log observed tails", "no observed tail", "log head degree"),
        *("logit", "logit under the best", "score", "log-softmax", "score under the best", "log rank"),
    ],
    "counts": ["log tail degree", "log frequency", "never", "tail is head", "joined", "log joining links"],
    "vectors": [
        *("inverse score", "inverse logsumexp", "inverse log-softmax", "cosine to the head"),
        *("mean cosine to observed tails", "best cosine to observed tails"),
        "best cosine of the head to the tail's heads",
    ],
    "rules": [
        *(f"{kind}: {name}" for kind in ("paths", "constant tails", "constant heads") for name in _OF_RULES),
        *(f"paths: {name}" for name in _OF_PATHS),
    ],
}
Content = tuple[dict[str, Tensor], dict[str, Any]]


def migrated(kind: str, version: int, tensors: dict[str, Tensor], about: dict[str, Any]) -> Content:
    """The tensors and the description of a file, in the latest format."""
    for old in range(version, len(_STEPS) + 1):
        if kind in _STEPS[old]:
            tensors, about = _STEPS[old][kind](tensors, about)
    return tensors, about


def earlier_run(recipe: Any, given: dict[str, Any], is_checkpoint_of: Callable[[Any], bool]) -> Any:
    """The recipe of a checkpoint that was trained on all training links, or ``None`` if there is no such checkpoint.

    Formats 1 and 2 trained even a fusion's predictor on all of them first, and had some other defaults.

    Args:
        recipe: The recipe of today's run.
        given: The settings that the user gave, which hold in any format.
        is_checkpoint_of: Whether the checkpoint is that of a recipe on all training links.
    """
    earlier = [
        recipe.changed(**{name: value for name, value in settings.items() if name not in given})
        for settings in ({}, _FORMAT_1_SETTINGS, _FORMAT_2_SETTINGS)
    ]
    return next((one for one in earlier if any(map(is_checkpoint_of, one.variants()))), None)


def _model_from_1(tensors: dict[str, Tensor], about: dict[str, Any]) -> Content:
    """Format 1 held one of six embeddings, which its recipe described, and did not know its validation links."""
    recipe = about["recipe"]
    settings = {name: recipe[name] for name in ("hidden_channels", "init_scale", "dropout")}
    module = {"class": recipe["architecture"], "settings": settings}
    return tensors | {"val_links": tensors["links"][:, :0]}, about | {"module": module}


def _checkpoint_from_1(tensors: dict[str, Tensor], about: dict[str, Any]) -> Content:
    """Format 1 held parameters but no buffers, and Adagrad's sums of squares."""
    names = [name.removeprefix("squares.") for name in tensors if name.startswith("squares.")]
    state = {name: {"sum": {"tensor": f"squares.{name}"}} for name in names}
    return tensors, about | {"optimizer": state, "groups": [], "scheduler": None, "setup": None}


def _model_from_2(tensors: dict[str, Tensor], about: dict[str, Any]) -> Content:
    """Format 2 had no checksum, and did not know its test links.

    Its recipe could have a fraction for a threshold, which acted as the next integer.
    """
    recipe = dict(about["recipe"])
    for name in ("patience", "warmup", "skip_from"):
        if isinstance(recipe.get(name), float) and math.isfinite(recipe[name]):
            recipe[name] = math.ceil(recipe[name])
    tensors, module = _fusion_from_2(tensors | {"holdout.0": tensors["val_links"]}, about)
    return tensors, about | {"recipe": recipe, "module": module, "unverified": True}


def _fusion_from_2(tensors: dict[str, Tensor], about: dict[str, Any]) -> Content:
    """Moves all that was fitted for links into a fusion, and returns the tensors and the module's description.

    In format 2, the record had a first stage and the calibrator, and a calibrated solver had a first stage of its own.
    Solvers did not use the calibrator, so for these files they still do not.
    """
    tensors = {name.replace("calibration.weight", "first_stage.weight"): value for name, value in tensors.items()}
    bare = {"first_stage.weight": tensors.pop("first_stage.weight")} if "first_stage.weight" in tensors else {}
    calibrator = _calibrator_from_2(about)
    outer = module = deepcopy(about["module"])
    prefix = "model."
    if outer["class"] == "calibrated":
        outer["settings"].pop("calibration", None)
        if outer["model"]["class"] != "fusion" or "model.first_stage.weight" in tensors:
            own = ("model.model.", "model.first_stage.")
            tensors = {"model." * name.startswith(own) + name: value for name, value in tensors.items()}
            outer["model"] = {"class": "fusion", "settings": {"evidence": {}}, "model": outer["model"]}
    fused = False
    while module is not None:
        if module["class"] == "fusion":
            module["settings"].setdefault("evidence", _FORMAT_2_EVIDENCE)
            tensors |= {prefix + name: value for name, value in calibrator.items()}
            if prefix + "reranker.mean" in tensors:  # It took the maximum over its whole shortlist.
                tensors[prefix + "reranker.leaders"] = torch.arange(128, device="cpu")
            fused = fused or bool(module["settings"]["evidence"])
        module, prefix = module.get("model"), prefix + "model."
    state = bare if fused else bare | calibrator
    return tensors | {f"fusion_state.{name}": value for name, value in state.items()}, outer


def _calibrator_from_2(about: dict[str, Any]) -> dict[str, Tensor]:
    if not (odds := about.get("odds")):
        return {}
    rows = [[row["predicted"], row["found"], row["links"]] for row in about.get("reliability", ())]
    state = {"curve": odds["values"], "top_odds": odds["ceiling"], "observed_share": odds["seen"]}
    state |= {"num_links": odds["links"], "reliability": rows}
    tensors = {f"calibrator.{name}": torch.tensor(value, device="cpu") for name, value in state.items()}
    return tensors | {"calibrator.reliability": tensors["calibrator.reliability"].view(-1, 3)}


# For each earlier format, what brings each kind of file to the next one.
_STEPS = {1: {"model": _model_from_1, "checkpoint": _checkpoint_from_1}, 2: {"model": _model_from_2}}
