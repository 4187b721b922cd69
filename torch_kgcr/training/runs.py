"""One run of a recipe."""

from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from torch.nn import Module

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn import Fusion, RNNLogic, as_scorer
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.record import Record
from torch_kgcr.nn.registry import name_of, settings_of
from torch_kgcr.progress import track
from torch_kgcr.storage import about, holds
from torch_kgcr.training.binary import BinaryTask
from torch_kgcr.training.checkpoint import load_by_name, state_by_name
from torch_kgcr.training.links import LinkTask, run_identity
from torch_kgcr.training.loop import Trainer, seeded
from torch_kgcr.training.optimizer import OptimizerFactory
from torch_kgcr.training.presets import recipe_for, rotate_recipe
from torch_kgcr.training.rules.mining import mine_rules
from torch_kgcr.training.rules.rnnlogic import RNNLogicTask, learn_rules


class Run(NamedTuple):
    """A trained predictor, and its optimiser's state for each parameter, with which its training can go on."""

    model: Any
    optimizer_state: dict[str, Any]


def fit_predictor(
    kg: KnowledgeGraph,
    recipe: Recipe,
    model: Module | None,
    seed: int,
    optimizer: OptimizerFactory | None,
    checkpoint: str | Path | None,
    progress: bool,
    optimizer_state: dict[str, Any] | None = None,
    epochs: int | None = None,
) -> Run:
    """Trains a new or a given predictor by a recipe, or by its first ``epochs``, and gives it its record."""
    variants, interrupted, shown = recipe.variants(), False, progress and distributed.rank() == 0
    if model is None:  # A checkpoint knows which variant won its trial.
        variants = [variant for variant in variants if is_checkpoint_of(checkpoint, kg, variant, seed)] or variants
    else:
        vars(model).pop("fusion_state", None)  # It was fitted for the weights that are about to change.
    if recipe.model.architecture == "rules":
        rules = mine_rules(
            kg.train, getattr(model, "max_length", recipe.model.max_length), seed=seed, progress=progress
        )
        (model := rules if model is None else model).load_state_dict(rules.state_dict())
        model.record = Record.of(kg, recipe, inductive=rules.inductive)  # type: ignore[assignment]
        return Run(model, {})
    if recipe.model.architecture == "composite":  # It has nothing to learn.
        model = recipe.build(kg.train) if model is None else model
        model.record = Record.of(kg, recipe, inductive=model.inductive)  # type: ignore[assignment, arg-type]
        return Run(model.eval(), {})

    def trainer_of(variant: Recipe) -> Trainer:
        with seeded(seed, kg.device):
            module = variant.build(kg.train) if model is None else deepcopy(model) if len(variants) > 1 else model
            kind = RNNLogicTask if isinstance(module, RNNLogic) else BinaryTask if variant.loss.binary else LinkTask
            task = kind(module, kg, variant, given=model is not None)
            if isinstance(module, RNNLogic):
                learn_rules(module, kg, variant, seed, shown)
                if module.rotate is not None:
                    inner = rotate_recipe(kg, module.rank).changed(val_links=None if kg.val.num_edges else 0)
                    fit_predictor(kg, inner, module.rotate.requires_grad_(), seed, None, None, progress)
                    module.rotate.requires_grad_(False).record = None
            trainer = Trainer(task, variant.schedule, seed, optimizer)
        if optimizer_state:
            load_by_name(trainer.optimizer, module, deepcopy(optimizer_state))
        return trainer

    runs = {variant: trainer_of(variant) for variant in variants}

    def best() -> Recipe:
        return max(runs, key=lambda variant: runs[variant].best_score)

    try:
        if len(runs) > 1:
            for trainer in track(list(runs.values()), "Trying regularisers", shown):
                trainer.run(max(1, recipe.schedule.epochs // 3))
            runs = {best(): runs[best()]}
        runs[best()].run(epochs, checkpoint=checkpoint, progress=progress)
    except KeyboardInterrupt:
        if not runs[best()].history:
            raise
        interrupted = True
    recipe, trainer = best(), runs[best()]
    trained = trainer.best()
    if model is not None and trained is not model:
        model.load_state_dict(trained.state_dict())
        trained = model.eval()
    if optimizer is not None:
        recipe = recipe.changed(optimizer=type(trainer.optimizer).__name__.lower(), lr=trainer.optimizer.defaults["lr"])
    inductive = getattr(trained, "inductive", None)
    trained.record = Record.of(kg, recipe, history=trainer.history, interrupted=interrupted, inductive=inductive)  # type: ignore[assignment]
    return Run(trained, state_by_name(trainer.optimizer, trainer.module))


def is_checkpoint_of(path: str | Path | None, kg: KnowledgeGraph, recipe: Recipe, seed: int) -> bool:
    """Whether a file is the checkpoint of a new model's run."""
    if path is None or not Path(path).is_file() or not holds(path, "checkpoint"):
        return False
    return about(path)["run"] == run_identity(kg, recipe, seed)


def recipe_of(model: Module, recipe: str | Recipe, kg: KnowledgeGraph, settings: dict[str, Any]) -> Recipe:
    """The recipe for a given model, which has the regularisers only if the model has factors."""
    if isinstance(model, Fusion):
        raise InputError("a fusion is fitted, not trained: pass model=fusion.model and fusion=True")
    own = settings_of(model) if name_of(model) else {}
    own = {name: own[name] for name in ("hidden_channels", "init_scale", "dropout") if name in own}
    for split in ("val", "test"):
        check_no_leak(model, kg, split)
    with evaluating(model):
        try:
            factorizes = bool(as_scorer(model, kg.train).factors(*kg.train.edge_index.new_zeros(3, 1)))
        except InputError:
            factorizes = False
    return recipe_for(recipe, kg, factorizes, settings | own | {"architecture": name_of(model) or type(model).__name__})
