"""Searching the few weights of a recipe that matter."""

from typing import Any

from torch_kgcr.errors import InputError, import_extra, require_positive
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.record import Record
from torch_kgcr.nn.registry import learns_from_queries
from torch_kgcr.progress import track
from torch_kgcr.training.predictors import train
from torch_kgcr.training.presets import make_recipe

RANGES = {
    "lr": (0.02, 0.5),
    "n3": (1e-3, 0.3),
    "dura": (3e-4, 0.3),
    "compile": (0.03, 5.0),
    "relation_weight": (0.03, 2.0),
}


def tune_recipe(
    kg: KnowledgeGraph,
    recipe: str | Recipe = "default",
    trials: int = 12,
    *,
    seed: int = 0,
    progress: bool = False,
    **settings: Any,
) -> Recipe:
    """The recipe with the best validation MRR that Optuna finds in ``trials`` training runs.

    It varies the learning rate and those of the weights ``n3``, ``dura``, ``compile`` and ``relation_weight`` that
    the recipe uses. The first run is the recipe as it is. It needs the ``tune`` extra.

    Args:
        kg: The graph.
        recipe: The recipe to start from, as :func:`make_recipe` takes it.
        trials: The number of training runs.
        seed: The random seed of the search and of each run.
        progress: Whether to show a bar.
        settings: Settings of the recipe to change first.

    Returns:
        The best recipe.
    """
    optuna = import_extra("optuna", "tune")
    require_positive(trials=trials)
    start = make_recipe(recipe, kg, **settings)
    if start.model.architecture == "rules":
        raise InputError("rules are counted, and have no weights to tune")
    if start.model.architecture == "composite":
        raise InputError("composite is solved in closed form, and has no weights to tune")
    if learns_from_queries(start.model.architecture):
        raise InputError(f"{start.model.architecture} is a solver, and --tune searches a link predictor's weights")
    if start.alternatives:
        start = _record(kg, start, seed).recipe.changed(fusing=start.fusing)
    own = {name: getattr(start, name) for name in RANGES if getattr(start, name)}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=seed)
        )
        study.enqueue_trial(own)
        for _ in track(range(trials), "Tuning", progress):
            trial = study.ask()
            weights = {
                name: trial.suggest_float(name, min(value, RANGES[name][0]), max(value, RANGES[name][1]), log=True)
                for name, value in own.items()
            }
            study.tell(trial, max(row["val_mrr"] for row in _record(kg, start.changed(**weights), seed).history))
    finally:
        optuna.logging.set_verbosity(verbosity)
    return start.changed(**study.best_params)


def _record(kg: KnowledgeGraph, recipe: Recipe, seed: int) -> Record:
    record = train(kg, recipe, seed=seed, fusion=False).record
    assert record is not None
    if record.interrupted:
        raise KeyboardInterrupt
    return record
