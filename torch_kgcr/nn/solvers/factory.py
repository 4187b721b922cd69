"""Solvers by name."""

from typing import Any

from torch_geometric.data import Data

from torch_kgcr.errors import unknown
from torch_kgcr.nn.kge.base import record_of
from torch_kgcr.nn.solvers.base import Solver
from torch_kgcr.nn.solvers.calibrated import CalibratedCQD
from torch_kgcr.nn.solvers.cqd import CQD
from torch_kgcr.nn.solvers.hybrid import CQDHybrid
from torch_kgcr.nn.solvers.qto import QTO

SOLVERS: dict[str, type[Solver]] = {"cqd": CQD, "cqd-hybrid": CQDHybrid, "qto": QTO, "calibrated": CalibratedCQD}


def _saved(model: Any) -> dict[str, dict[str, Any]]:
    return getattr(record_of(model), "solvers", {})


def default_solver(model: Any) -> str:
    """The name of the solver that :func:`make_solver` picks for a model."""
    return next(iter(_saved(model)), "calibrated")


def make_solver(name: str | None, model: Any, observed: Data, **settings: Any) -> Solver:
    """A solver by name, with the settings that were saved with the model, under those given here.

    With no name, it is the model's best solver on validation queries or, if none were tried, ``calibrated``.
    """
    saved, name = _saved(model), name or default_solver(model)
    if name not in SOLVERS:
        raise unknown("solver", name, SOLVERS)
    return SOLVERS[name](model, observed, **(saved.get(name, {}) | settings))  # type: ignore[call-arg]
