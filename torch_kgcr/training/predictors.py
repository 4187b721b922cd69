"""Training a link predictor or a solver."""

from collections.abc import Iterable, Iterator
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet, random_split, triples_of
from torch_kgcr.migrations import FORMAT_1_SETTINGS
from torch_kgcr.nn import Fusion, Predictor, Solver
from torch_kgcr.nn.binding import check_no_leak, on_device_of
from torch_kgcr.nn.predictors.fusion.calibration_fit import fit_calibration
from torch_kgcr.nn.recipe import FusionSettings, Recipe
from torch_kgcr.nn.record import record_of
from torch_kgcr.storage import about, holds
from torch_kgcr.training.aside import MOST_LINKS, set_aside
from torch_kgcr.training.fusion import fit_fusion
from torch_kgcr.training.links import run_identity
from torch_kgcr.training.loop import seeded
from torch_kgcr.training.optimizer import pop_factory
from torch_kgcr.training.presets import make_recipe
from torch_kgcr.training.retraining import retraining
from torch_kgcr.training.runs import recipe_of, trained_once
from torch_kgcr.training.solvers import solver_to_train, trained_solver
from torch_kgcr.training.updating import as_trained, check_start, earlier_links, updated, with_all_links


def train(
    kg: KnowledgeGraph | Data,
    recipe: str | Recipe = "default",
    *,
    model: Module | None = None,
    start: Module | None = None,
    queries: QuerySet | None = None,
    all_links: bool = False,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: bool = False,
    **settings: Any,
) -> Any:
    """Trains a link predictor or a solver on ``kg.train``.

    Training runs on the device of a given ``model`` or ``start``, and otherwise on the graph's.

    Args:
        kg: The graph. Its test links serve only as the filter of validation ranks.
        recipe: A :class:`~torch_kgcr.training.Recipe`, or a name that :func:`~torch_kgcr.training.make_recipe` knows.
        model: A model to train in place: anything that :func:`~torch_kgcr.as_scorer` takes. One that reads the graph
            is bound in each step to the training links that the step does not predict. By default, the recipe's.
        start: A trained model to go on from, which stays as it is. The graph must have its old links too, and
            may have new links and, for an embedding or its fusion, new entities and relations. The result numbers
            those after the old ones: see :meth:`Record.align`. An embedding trains for few epochs at a low rate, and
            a fusion is not fitted again. Where that would be wrong, as after links were deleted, the model is trained
            anew by its own recipe. Without new links or ``settings``, its weights do not change.
            CLMPT may start from a ComplEx, and UltraQuery from an ULTRA.
        queries: For a solver such as ``architecture="betae"``, its training queries. By default it draws its own.
        all_links: Whether the model, once it is measured, is trained on the held-out links too. It is then for use:
            ``record.held_out`` keeps the metrics from before, and evaluation refuses it.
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
    if model is not None and start is not None:
        raise InputError("give either a model to train in place, or a start to go on from")
    kg = KnowledgeGraph.of(kg)
    stages = training_stages(kg, recipe, model, start, all_links, seed, checkpoint, progress, settings, queries)
    trained = next(stages)
    try:
        for trained in stages:  # noqa: B007
            pass
    except KeyboardInterrupt:
        trained.record.interrupted = True
    return trained


def training_stages(
    kg: KnowledgeGraph,
    recipe: str | Recipe,
    model: Module | None,
    start: Module | None,
    all_links: bool,
    seed: int,
    checkpoint: str | Path | None,
    progress: bool,
    settings: dict[str, Any],
    queries: QuerySet | None = None,
) -> Iterator[Any]:
    """Yields the model of :func:`train` after each stage: alone, in its fusion, and trained on all links."""
    given, seed = model if start is None else start, checked("seed", seed, int)
    checked("architecture", settings.get("architecture", ""), str)
    kg, solver = on_device_of(given, kg), solver_to_train(recipe, given, settings)
    if solver and all_links:
        raise InputError(f"--all-links is for a link predictor, and {solver} is a solver")
    if queries is not None and not solver:
        raise InputError("training queries are for a solver; name one as the architecture, such as betae")
    tuned: dict[str, dict[str, Any]] = {}
    if start is not None:
        check_start(start, bool(solver), settings)
        if (old := record_of(start)) and (anew := retraining(start, old, kg, recipe, solver, settings)):
            kg, recipe, settings = anew.kg, anew.recipe, anew.settings
            start, all_links = None, all_links or anew.all_links
            tuned = {} if solver else old.solvers
    if all_links and kg.val.num_edges == 0 and not getattr(record_of(start), "all_links", False):
        kg = random_split(kg, seed)
    if all_links:
        kg = copy(kg)
        kg.imitate_split = False
    second, third = (None if checkpoint is None else Path(f"{checkpoint}.{i}") for i in (2, 3))
    if solver:
        files = checkpoint, second
        stages: Iterable[Any] = [
            trained_solver(solver, kg, recipe, model, start, queries, seed, files, progress, settings)
        ]
    elif start is None:
        stages = _first_stages(kg, recipe, model, seed, checkpoint, second, progress, settings)
    else:
        stages = updated(start, kg, recipe, seed, checkpoint, progress, settings)
    for trained in stages:
        trained.record.solvers |= deepcopy(tuned)
        yield trained
        if trained.record.interrupted:
            return
    if all_links and not trained.record.all_links:
        calibrate(trained, kg := as_trained(trained.record, kg), seed)
        yield with_all_links(trained, kg, model is None and start is None, seed, third, progress)
    for path in (second, third):
        if path is not None and distributed.rank() == 0:
            path.unlink(missing_ok=True)


def _first_stages(
    kg: KnowledgeGraph,
    recipe: str | Recipe,
    model: Module | None,
    seed: int,
    checkpoint: str | Path | None,
    second: Path | None,
    progress: bool,
    settings: dict[str, Any],
) -> Iterator[Any]:
    optimizer, old = pop_factory(settings), record_of(model)
    recipe = make_recipe(recipe, kg, **settings) if model is None else recipe_of(model, recipe, kg, settings)
    fusing, recipe = recipe.fusing, recipe.changed(fusing=FusionSettings())
    if checkpoint is not None and Path(checkpoint).is_file() and holds(checkpoint, "checkpoint"):
        begun = recipe.changed(**{name: value for name, value in FORMAT_1_SETTINGS.items() if name not in settings})
        recipe = begun if about(checkpoint)["run"] == run_identity(kg, begun, seed) else recipe

    # Where at most a hundredth of the links is set aside, the model does without those and is its own stand-in.
    once = fusing.fusion and model is None and kg.train.num_edges >= 100 * MOST_LINKS
    trained = trained_once(set_aside(kg, seed)[0] if once else kg, recipe, model, seed, optimizer, checkpoint, progress)
    record = trained.record
    recipe, record.recipe, record.links = (
        record.recipe,
        record.recipe.changed(fusing=fusing),
        triples_of(kg.train).cpu(),
    )
    if old is not None and (earlier := earlier_links(old, kg)).numel():  # The given model still remembers those.
        record.earlier_links = earlier
    yield trained
    if not fusing.fusion:
        return

    def stand_in(part: KnowledgeGraph) -> Any:
        other = trained if once else trained_once(part, recipe, None, seed, optimizer, second, progress)
        if other.record.interrupted:
            raise KeyboardInterrupt
        return other

    with seeded(seed, kg.device):
        fusion = Fusion(trained, kg.train, recipe.model.max_length)
    # A given model may know any of the training links already, so nothing can stand in for it.
    fit_fusion(fusion, kg, stand_in if model is None else None, joined=fusing.joined, seed=seed, progress=progress)
    record.calibration = {"weight": fusion.calibration.weight.cpu().clone()}
    fusion.record.calibration = record.calibration
    yield fusion


def calibrate(model: Predictor, kg: KnowledgeGraph, seed: int = 0) -> None:
    """Fits a fusion's first stage alone, for :class:`~torch_kgcr.nn.CalibratedCQD`, and keeps it in the ``record``.

    A :class:`~torch_kgcr.nn.Fusion` is calibrated already, and ULTRA has no relations to keep a calibration for.
    Both stay as they are, and so do a solver and a model that was trained on all links.

    Args:
        model: A model from :func:`train`.
        kg: The graph that it was trained on. The calibration is fitted on its validation links.
        seed: The random seed for sampling links.
    """
    if (record := record_of(model)) is None:
        raise InputError("this model is not from train(); use CalibratedCQD(model, observed).fit(kg)")
    if record.all_links:
        return
    check_no_leak(model, kg, "val")
    if not isinstance(model, Fusion | Solver) and record.inductive != "all":
        record.calibration = fit_calibration(model, kg.train, kg.val, kg.device, seed).cpu().state_dict()
