"""Training a link predictor."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, triples_of
from torch_kgcr.migrations import FORMAT_1_SETTINGS
from torch_kgcr.nn import Fusion, Predictor, RNNLogic, as_scorer
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.predictors.fusion.calibration_fit import fit_calibration
from torch_kgcr.nn.recipe import FusionSettings, Recipe
from torch_kgcr.nn.record import Record, record_of
from torch_kgcr.nn.registry import name_of, settings_of
from torch_kgcr.progress import track
from torch_kgcr.storage import about, holds
from torch_kgcr.training.aside import MOST_LINKS, set_aside
from torch_kgcr.training.binary import BinaryTask
from torch_kgcr.training.fusion import fit_fusion
from torch_kgcr.training.links import LinkTask, run_identity
from torch_kgcr.training.loop import Trainer, seeded
from torch_kgcr.training.optimizer import OptimizerFactory
from torch_kgcr.training.presets import make_recipe, recipe_for, rotate_recipe
from torch_kgcr.training.rules.mining import mine_rules
from torch_kgcr.training.rules.rnnlogic import RNNLogicTask, learn_rules


def train(
    kg: KnowledgeGraph | Data,
    recipe: str | Recipe = "default",
    *,
    model: Module | None = None,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: bool = False,
    **settings: Any,
) -> Any:
    """Trains a link predictor on ``kg.train``, on the graph's device.

    Args:
        kg: The graph. Its test links serve only as the filter of validation ranks.
        recipe: A :class:`~torch_kgcr.training.Recipe`, or a name that :func:`~torch_kgcr.training.make_recipe` knows.
        model: A model to train in place: anything that :func:`~torch_kgcr.as_scorer` takes. One that reads the graph
            is bound in each step to the training links that the step does not predict. By default, the recipe's.
        seed: The random seed for the initial embeddings and for every draw.
        checkpoint: A file that is written after each epoch. The same run resumes from it, to the same result.
        progress: Whether to show a bar.
        settings: Settings of the recipe to change, such as ``epochs=10`` or ``architecture="rotate"``. ``optimizer``
            may also be a class of ``torch.optim``, or a function from parameters to an optimiser.

    Returns:
        The model of the best epoch by validation MRR, in evaluation mode, with a :class:`~torch_kgcr.training.Record`
        as its ``record``. After Ctrl-C, the best model so far, with ``record.interrupted`` set.
        Under the default recipe, unless an ``architecture`` or a ``model`` is given, it is a
        :class:`~torch_kgcr.nn.Fusion` around that model. ``fusion=True`` or ``False`` decides for any recipe.
        The fusion of a given ``model`` is fitted on validation links: see :func:`~torch_kgcr.training.fit_fusion`.

    Example:
        >>> from torch_kgcr import read_graph
        >>> model = train(read_graph("umls"), "n3", hidden_channels=32, epochs=2, optimizer="adam", lr=0.01)
        >>> model, len(model.record.history)
        (ComplEx(135, num_relations=46, hidden_channels=32), 2)
    """
    stages = training_stages(KnowledgeGraph.of(kg), recipe, model, seed, checkpoint, progress, settings)
    trained = next(stages)
    try:
        return next(stages, trained)
    except KeyboardInterrupt:
        trained.record.interrupted = True
        return trained


def training_stages(
    kg: KnowledgeGraph,
    recipe: str | Recipe,
    model: Module | None,
    seed: int,
    checkpoint: str | Path | None,
    progress: bool,
    settings: dict[str, Any],
) -> Iterator[Any]:
    """Yields the model of :func:`train` alone and then, if the recipe asks for one, its fusion."""
    optimizer = settings.pop("optimizer") if callable(settings.get("optimizer")) else None
    recipe = make_recipe(recipe, kg, **settings) if model is None else recipe_of(model, recipe, kg, settings)
    fusing, recipe = recipe.fusing, recipe.changed(fusing=FusionSettings())
    if checkpoint is not None and Path(checkpoint).is_file() and holds(checkpoint, "checkpoint"):
        begun = recipe.changed(**{name: value for name, value in FORMAT_1_SETTINGS.items() if name not in settings})
        recipe = begun if about(checkpoint)["run"] == run_identity(kg, begun, seed) else recipe

    # Where at most a hundredth of the links is set aside, the model does without those and is its own stand-in.
    once = fusing.fusion and model is None and kg.train.num_edges >= 100 * MOST_LINKS
    trained = _trained(set_aside(kg, seed)[0] if once else kg, recipe, model, seed, optimizer, checkpoint, progress)
    record = trained.record
    recipe, record.recipe, record.links = (
        record.recipe,
        record.recipe.changed(fusing=fusing),
        triples_of(kg.train).cpu(),
    )
    yield trained
    if not fusing.fusion or record.interrupted:
        return
    second = None if checkpoint is None else Path(f"{checkpoint}.2")

    def stand_in(part: KnowledgeGraph) -> Any:
        other = trained if once else _trained(part, recipe, None, seed, optimizer, second, progress)
        if other.record.interrupted:
            raise KeyboardInterrupt
        return other

    with seeded(seed, kg.device):
        fusion = Fusion(trained, kg.train, recipe.model.max_length)
    # A given model may know any of the training links already, so nothing can stand in for it.
    fit_fusion(fusion, kg, stand_in if model is None else None, joined=fusing.joined, seed=seed, progress=progress)
    record.calibration = {"weight": fusion.calibration.weight.cpu().clone()}
    fusion.record.calibration = record.calibration
    if second is not None and distributed.rank() == 0:
        second.unlink(missing_ok=True)
    yield fusion


def _trained(
    kg: KnowledgeGraph,
    recipe: Recipe,
    model: Module | None,
    seed: int,
    optimizer: OptimizerFactory | None,
    checkpoint: str | Path | None,
    progress: bool,
) -> Any:
    variants, interrupted, shown = recipe.variants(), False, progress and distributed.rank() == 0
    if recipe.model.architecture == "rules":
        rules = mine_rules(
            kg.train, getattr(model, "max_length", recipe.model.max_length), seed=seed, progress=progress
        )
        (model := rules if model is None else model).load_state_dict(rules.state_dict())
        model.record = Record.of(kg, recipe, inductive=rules.inductive)  # type: ignore[assignment]
        return model

    def trainer_of(variant: Recipe) -> Trainer:
        with seeded(seed, kg.device):
            module = variant.build(kg.train) if model is None else deepcopy(model) if len(variants) > 1 else model
            kind = RNNLogicTask if isinstance(module, RNNLogic) else BinaryTask if variant.loss.binary else LinkTask
            task = kind(module, kg, variant, given=model is not None)
            if isinstance(module, RNNLogic):
                learn_rules(module, kg, variant, seed, shown)
                if module.rotate is not None:
                    _trained(
                        kg, rotate_recipe(kg, module.rank), module.rotate.requires_grad_(), seed, None, None, progress
                    )
                    module.rotate.requires_grad_(False).record = None
            return Trainer(task, variant.schedule, seed, optimizer)

    runs = {variant: trainer_of(variant) for variant in variants}

    def best() -> Recipe:
        return max(runs, key=lambda variant: runs[variant].best_score)

    try:
        if len(runs) > 1:
            for trainer in track(list(runs.values()), "Trying regularisers", shown):
                trainer.run(max(1, recipe.schedule.epochs // 3))
            runs = {best(): runs[best()]}
        runs[best()].run(checkpoint=checkpoint, progress=progress)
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
    return trained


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


def calibrate(model: Predictor, kg: KnowledgeGraph, seed: int = 0) -> None:
    """Fits a fusion's first stage alone, for :class:`~torch_kgcr.nn.CalibratedCQD`, and keeps it in the ``record``.

    A :class:`~torch_kgcr.nn.Fusion` is calibrated already, and ULTRA has no relations to keep a calibration for.
    Both stay as they are.

    Args:
        model: A model from :func:`train`.
        kg: The graph that it was trained on. The calibration is fitted on its validation links.
        seed: The random seed for sampling links.
    """
    if (record := record_of(model)) is None:
        raise InputError("this model is not from train(); use CalibratedCQD(model, observed).fit(kg)")
    check_no_leak(model, kg, "val")
    if not isinstance(model, Fusion) and record.inductive != "all":
        record.calibration = fit_calibration(model, kg.train, kg.val, kg.device, seed).cpu().state_dict()
