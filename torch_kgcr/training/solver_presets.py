"""The recipes of the solvers that are trained on queries."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn import UltraQuery
from torch_kgcr.nn.recipe import Recipe, Schedule

_TWICE = {"milestones": (0.5, 0.75), "decay": 0.2}
_LONG = {"binary": True, "negatives": 128, "batch_size": 512, "val_queries": 500}
_FUZZY = {"dropout": 0.25, "temperature": 0.2, "epochs": 10, "max_steps": 1000, "val_queries": 100}
_AUTHORS: dict[str, dict[str, Any]] = {
    "betae": {"hidden_channels": 400, "lr": 1e-4, "epochs": 45, "max_steps": 10_000, **_LONG, **_TWICE},
    "cone": {"hidden_channels": 800, "dropout": 0.1, "lr": 5e-5, "epochs": 30, "max_steps": 10_000, **_LONG, **_TWICE},
    "clmpt": {"hidden_channels": 1000, "dropout": 0.1, "temperature": 0.05, "optimizer": "adamw", "lr": 5e-5, **_LONG}
    | {"epochs": 100, "milestones": (0.5,), "decay": 0.1},
    "gnn-qe": {"hidden_channels": 32, "batch_size": 48, "lr": 5e-3, **_FUZZY},
    "ultraquery": {"hidden_channels": 64, "batch_size": 128, "lr": 5e-4, **_FUZZY},
}
_ON_NELL: dict[str, dict[str, Any]] = {
    "cone": {"margin": 20.0, "lr": 1e-4, "dropout": 0.2},
    "clmpt": {"temperature": 0.1, "pre_norm": True},
    "gnn-qe": {"concat_layers": True, "weigh_by_answers": True, "batch_size": 32, "epochs": 30},
}
_SHORT = {"batch_size": 256, "epochs": 10, "max_steps": 200, "val_queries": 50, **_TWICE}
_ON_A_CPU: dict[str, dict[str, Any]] = {
    "betae": {"hidden_channels": 48, "mlp_channels": 256, "margin": 20.0, "negatives": 512, "binary": False}
    | {"lr": 3e-3, **_SHORT, "max_steps": 400},
    "cone": {"hidden_channels": 128, "mlp_channels": 256, "margin": 4.0, "negatives": 32}
    | {"lr": 5e-4, **_SHORT, "max_steps": 400},
    "clmpt": {"hidden_channels": 100, "mlp_channels": 512, "lr": 1e-3, **_SHORT, "max_steps": 100},
    "gnn-qe": {"batch_size": 16, "val_queries": 20, **_TWICE},
    "ultraquery": {"batch_size": 16, "val_queries": 20, **_TWICE},
}
_OF_THE_LOOP = ["architecture", "fusion", "batch_size", "max_steps", "milestones", "decay", "val_queries"] + [
    *vars(Schedule())
]
_WORK_PER_EPOCH = 3e6  # Entities, and tenths of links, over all the queries of an epoch of a graph network.


def solver_recipe(architecture: str, kg: KnowledgeGraph, name: str) -> Recipe:
    """The authors' settings of a solver, for FB15k-237 or for NELL995, or by default those within a CPU's reach."""
    names = ("default", "authors", "authors-nell") if architecture in _AUTHORS else ("default",)
    if name not in names:
        raise InputError(f"{architecture} is trained on queries, so its recipe is {' or '.join(names)}, not {name}")
    recipe = Recipe(architecture, optimizer="adam", lr=1e-3, negatives=128).changed(
        **_AUTHORS.get(architecture, _SHORT)
    )
    if name != "default":
        return recipe.changed(**_ON_NELL.get(architecture, {}) if name == "authors-nell" else {})
    recipe = recipe.changed(**_ON_A_CPU.get(architecture, {}))
    if architecture not in ("gnn-qe", "ultraquery"):
        return recipe
    steps = _WORK_PER_EPOCH / (kg.num_nodes + kg.train.num_edges / 10) / recipe.batches.batch_size
    return recipe.changed(max_steps=min(150, max(20, int(steps))))


def check_settings(kind: type, settings: Mapping[str, Any]) -> None:
    """Refuses a setting of a recipe that would do nothing for a class of solver."""
    own = {*signature(kind).parameters, *(("hidden_channels", "num_layers") if kind is UltraQuery else ())}
    for name in sorted(settings.keys() & Recipe().settings().keys() - own - {*_OF_THE_LOOP}):
        raise InputError(f"{name} is no setting of {kind.__name__}")
