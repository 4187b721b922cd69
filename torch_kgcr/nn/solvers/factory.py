"""Solvers by name."""

import inspect
from typing import Any

from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph.edges import sizes_of
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.predictors.protocol import Predictor
from torch_kgcr.nn.record import record_of
from torch_kgcr.nn.registry import build, name_of, settings_of, solver_named
from torch_kgcr.nn.solvers.protocol import Solver


def _saved(model: Predictor) -> dict[str, dict[str, Any]]:
    return {} if (record := record_of(model)) is None else record.solvers


def default_solver(model: Predictor) -> str:
    """The name of the solver that :func:`make_solver` picks for a model."""
    if isinstance(model, Solver):
        return name_of(model) or type(model).__name__
    return next(iter(_saved(model)), "calibrated")


def new_solver(name: str, model: Predictor, observed: Data, **settings: Any) -> Solver:
    """A solver with these settings, and its class's defaults for the rest."""
    kind = solver_named(name)
    solver = _built(kind, model, observed, settings)
    if "model" not in inspect.signature(kind).parameters and any(True for _ in solver.parameters()):
        raise InputError(
            f"{name} takes no link predictor: train it with --architecture {name}, and pass that as --model"
        )
    return solver


def _built(kind: type[Solver], model: Predictor | None, observed: Data, settings: dict[str, Any]) -> Solver:
    num_nodes, num_relations = sizes_of(observed)
    offered = {"model": model, "observed": observed}
    if "model" not in inspect.signature(kind).parameters:  # Otherwise the model knows better than bare edges do.
        offered |= {"num_nodes": num_nodes, "num_relations": num_relations}
    solver = build(kind, offered, **settings)
    return solver if solver.is_bound else solver.bind(observed)


def make_solver(name: str | None, model: Predictor, observed: Data, **settings: Any) -> Solver:
    """A solver by name, with the settings that were saved with the model.

    Args:
        name: ``cqd``, ``cqd-hybrid``, ``qto``, ``fit``, ``calibrated`` or another name. With ``None``, the model's best
            solver on validation queries or, if none were tried, ``calibrated``.
        model: The link predictor. A model that is a solver itself is bound to ``observed``.
        observed: The links that the solver may know.
        settings: Arguments of the solver's class, which override the saved ones.

    Returns:
        The solver.
    """
    name = name or default_solver(model)
    if not isinstance(model, Solver):
        return new_solver(name, model, observed, **(_saved(model).get(name, {}) | settings))
    if name != default_solver(model):
        raise InputError(f"this model is a solver itself, {default_solver(model)}, so it cannot serve {name}")
    if not settings:
        return model.bind(observed)
    solver = _built(type(model), getattr(model, "model", None), observed, settings_of(model) | settings)
    fitted = {key: value for key, value in model.state_dict().items() if key.split(".")[0] not in settings}
    solver.load_state_dict(solver.state_dict() | fitted)
    solver.record = model.record
    return solver.to(device_of(model, solver.observed.device)).train(model.training)
