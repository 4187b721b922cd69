"""Training a solver by a recipe, anew or from a model."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from torch.nn import Module

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.nn import CLMPT, ULTRA, ComplEx, Fusion, Solver, UltraQuery
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.record import Record, record_of
from torch_kgcr.nn.registry import architecture_named, learns_from_queries, name_of, settings_of
from torch_kgcr.training.loop import seeded
from torch_kgcr.training.optimizer import pop_factory
from torch_kgcr.training.presets import make_recipe
from torch_kgcr.training.queries import run_recipe
from torch_kgcr.training.runs import fit_predictor
from torch_kgcr.training.solver_presets import check_settings, solver_recipe
from torch_kgcr.training.updating import inherited_record


def solver_to_train(recipe: str | Recipe, given: object, settings: dict[str, Any]) -> str | None:
    """The name of the solver that these arguments of ``train`` ask for, or ``None`` if it is a link predictor."""
    if isinstance(given, Solver) and given.learns:
        return name_of(given) or type(given).__name__
    name = settings.get("architecture", getattr(recipe, "architecture", "")).lower()
    return name if learns_from_queries(name) else None


def fit_solver(
    name: str,
    kg: KnowledgeGraph,
    recipe: str | Recipe,
    model: Module | None,
    start: Module | None,
    queries: QuerySet | None,
    seed: int,
    checkpoints: tuple[str | Path | None, Path | None],
    progress: bool,
    settings: dict[str, Any],
) -> Solver:
    """A solver after one run of a recipe. The second checkpoint is for the ComplEx that CLMPT starts from."""
    optimizer = pop_factory(settings)
    if settings.pop("architecture", name).lower() != name:
        raise InputError(f"the model is {name}, and goes on as it is; drop --architecture")
    if (old := record_of(start)) is not None:
        if queries is not None:
            old.check_ids(kg)
        if not old.inductive and (new := [entity for entity in kg.entities if entity not in old.entities]):
            raise InputError(f"{name} has no vector for the new entity {new[0]!r}; train it anew, without --from")
        kg = old.resplit(old.align(kg))
    inner = model if start is None else deepcopy(start.model if isinstance(start, Fusion) else start)
    chosen = recipe if isinstance(recipe, Recipe) else solver_recipe(name, kg, recipe)
    check_settings(type(inner) if isinstance(inner, Solver) else architecture_named(name), settings)
    chosen = chosen.changed(**settings | _sizes_of(inner, chosen, settings))
    if chosen.fusing.fusion:
        raise InputError(f"{name} is a solver, and only a link predictor can be part of a fusion")

    solver: Any = inner
    if not (isinstance(inner, Solver) and inner.learns):
        solver = _new(chosen, kg, inner, seed, checkpoints[1], progress)
    if start is not None:
        for part in solver.modules():  # The new record will have all that the old ones knew.
            vars(part).pop("record", None)
            vars(part).pop("fusion_state", None)
        solver = solver.bind(kg.train)
    solver = run_recipe(solver, kg, chosen, queries, None, seed, optimizer, checkpoints[0], progress)
    if model is None:
        solver.is_bound = False  # A task gives it the links that it may know.
    if old is not None:
        solver.record = _with_history(old, solver.record, kg)
    return solver


def _new(recipe: Recipe, kg: KnowledgeGraph, inner: Any, seed: int, checkpoint: Path | None, progress: bool) -> Any:
    """An untrained solver, around the link predictor ``inner`` if there is one."""
    with seeded(seed, kg.device):
        solver = recipe.build(kg.train)
        if isinstance(solver, UltraQuery) and isinstance(inner, ULTRA | None):
            solver.model = inner or recipe.changed(architecture="ultra").build(kg.train)  # type: ignore[assignment]
            return solver
    if isinstance(solver, CLMPT):
        return solver.start_from(inner or _complex(kg, solver.hidden_channels, seed, checkpoint, progress))
    if inner is not None:
        given = f"{recipe.model.architecture} cannot start from {type(inner).__name__}"
        raise InputError(f"{given}: clmpt starts from ComplEx, and ultraquery from ULTRA")
    return solver


def _sizes_of(model: Module | None, recipe: Recipe, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of a recipe that a given model decides."""
    own = settings_of(model) if name_of(model) else {}
    own = {name: value for name, value in own.items() if name in recipe.settings()}
    own = own if isinstance(model, Solver) else {name: own[name] for name in own.keys() & {"hidden_channels"}}
    for name in (name for name in own.keys() & settings.keys() if own[name] != settings[name]):
        raise InputError(f"the model goes on as it is, with {name}={own[name]}")
    return own


def _complex(kg: KnowledgeGraph, rank: int, seed: int, checkpoint: Path | None, progress: bool) -> ComplEx:
    recipe = make_recipe("default", kg, architecture="complex", hidden_channels=rank)
    model = fit_predictor(kg, recipe, None, seed, None, checkpoint, progress).model
    if model.record.interrupted:
        raise KeyboardInterrupt
    return model


def _with_history(old: Record, new: Record, kg: KnowledgeGraph) -> Record:
    """A record that knows what the earlier model saw, and has nothing that was fitted for it."""
    record = inherited_record(old, new, kg, new.recipe)
    record.solvers = {}
    return record
