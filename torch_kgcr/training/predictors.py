"""Training a link predictor."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.migrations import FORMAT_1_SETTINGS
from torch_kgcr.nn import Predictor, as_scorer
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.record import Record, record_of
from torch_kgcr.nn.registry import name_of, settings_of
from torch_kgcr.nn.predictors.fusion.calibration_fit import fit_calibration
from torch_kgcr.progress import track
from torch_kgcr.storage import about, digest, holds
from torch_kgcr.training.binary import BinaryTask
from torch_kgcr.training.links import LinkTask, run_identity
from torch_kgcr.training.loop import Trainer, seeded
from torch_kgcr.training.presets import make_recipe, recipe_for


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

    Example:
        >>> from torch_kgcr import read_graph
        >>> model = train(read_graph("umls"), "n3", hidden_channels=32, epochs=2, optimizer="adam", lr=0.01)
        >>> model, len(model.record.history)
        (ComplEx(135, num_relations=46, hidden_channels=32), 2)
    """
    kg = KnowledgeGraph.of(kg)
    optimizer = settings.pop("optimizer") if callable(settings.get("optimizer")) else None
    recipe = make_recipe(recipe, kg, **settings) if model is None else _recipe_of(model, recipe, kg, settings)
    if checkpoint is not None and Path(checkpoint).is_file() and holds(checkpoint, "checkpoint"):
        begun = recipe.changed(**{name: value for name, value in FORMAT_1_SETTINGS.items() if name not in settings})
        recipe = begun if about(checkpoint)["run"] == run_identity(kg, begun, seed) else recipe
    variants, interrupted = recipe.variants(), False

    def trainer_of(variant: Recipe) -> Trainer:
        if model is not None:
            return Trainer(
                _OwnTask(deepcopy(model) if len(variants) > 1 else model, kg, variant),
                variant.schedule,
                seed,
                optimizer,
            )
        with seeded(seed, kg.device):
            return Trainer((BinaryTask if variant.binary else LinkTask)(variant.build(kg.train), kg, variant), variant.schedule, seed, optimizer)

    runs = {variant: trainer_of(variant) for variant in variants}

    def best() -> Recipe:
        return max(runs, key=lambda variant: runs[variant].best_score)

    try:
        if len(runs) > 1:
            for trainer in track(list(runs.values()), "Trying regularisers", progress and distributed.rank() == 0):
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


class _OwnTask(LinkTask):
    """A recipe does not describe a model of the user's, so its first weights are part of what identifies the run."""

    def identity(self, seed: int) -> str:
        return digest(super().identity(seed), self.module.state_dict().values())


def _recipe_of(model: Module, recipe: str | Recipe, kg: KnowledgeGraph, settings: dict[str, Any]) -> Recipe:
    """The recipe for a given model, which has the regularisers only if the model has factors."""
    own = settings_of(model) if name_of(model) else {}
    own = {name: own[name] for name in ("hidden_channels", "init_scale", "dropout") if name in own}
    check_no_leak(model, kg, "val")
    with evaluating(model):
        try:
            factorizes = bool(as_scorer(model, kg.train).factors(*kg.train.edge_index.new_zeros(3, 1)))
        except InputError:
            factorizes = False
    return recipe_for(recipe, kg, factorizes, settings | own | {"architecture": name_of(model) or type(model).__name__})


def calibrate(model: Predictor, kg: KnowledgeGraph, seed: int = 0) -> None:
    """Fits the calibration of :class:`~torch_kgcr.nn.CalibratedCQD`, and keeps it in the model's ``record``.

    Args:
        model: A model from :func:`train`.
        kg: The graph that it was trained on. The calibration is fitted on its validation links.
        seed: The random seed for sampling links.
    """
    if (record := record_of(model)) is None:
        raise InputError("this model is not from train(); use CalibratedCQD(model, observed).fit(kg)")
    check_no_leak(model, kg, "val")
    record.calibration = fit_calibration(model, kg.train, kg.val, kg.device, seed).cpu().state_dict()
