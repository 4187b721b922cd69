"""Files of earlier formats, brought up to today's as they are read."""

import math
from typing import Any

from torch import Tensor

# A checkpoint does not hold its recipe. On a large graph, one of format 1 has these in place of today's defaults.
FORMAT_1_SETTINGS = {
    "batch_size": 500,
    "tails_per_row": 4,
    "negatives": 500,
    "max_facts": 64,
    "relation_facts": None,
    "lr": 0.2,
    "hidden_channels": 200,
}
Content = tuple[dict[str, Tensor], dict[str, Any]]


def migrated(kind: str, version: int, tensors: dict[str, Tensor], about: dict[str, Any]) -> Content:
    """The tensors and the description of a file, in the latest format."""
    for old in range(version, len(_STEPS) + 1):
        if kind in _STEPS[old]:
            tensors, about = _STEPS[old][kind](tensors, about)
    return tensors, about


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
    return tensors | {"holdout.0": tensors["val_links"]}, about | {"recipe": recipe, "unverified": True}


# For each earlier format, what brings each kind of file to the next one.
_STEPS = {1: {"model": _model_from_1, "checkpoint": _checkpoint_from_1}, 2: {"model": _model_from_2}}
