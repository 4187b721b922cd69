"""The stages of training a link predictor or a solver."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr import distributed, migrations
from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet, random_split, triples_of
from torch_kgcr.nn import Fusion, KGEModel
from torch_kgcr.nn.binding import on_device_of
from torch_kgcr.nn.fusion.around import fit_on_validation_links, fusion_around
from torch_kgcr.nn.fusion.calibrator_fit import rescale_calibrator
from torch_kgcr.nn.fusion.fusion import feature_names
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.recipe import FusionSettings, Recipe
from torch_kgcr.nn.record import record_of
from torch_kgcr.nn.registry import architecture_named
from torch_kgcr.training.calibrating import calibrate, keep_fusion_state
from torch_kgcr.training.continuation import AFTER_HOLDOUT, TOWARDS_ALL_LINKS, continue_training, share_of_epochs
from torch_kgcr.training.fusion import FusionFitting
from torch_kgcr.training.growing import fusion_with, inherit_fusion_state
from torch_kgcr.training.holdout import nine_tenths
from torch_kgcr.training.measuring import evaluate_splits, store_metrics
from torch_kgcr.training.optimizer import OptimizerFactory, optimizer_named, pop_factory
from torch_kgcr.training.presets import make_recipe
from torch_kgcr.training.retraining import retraining
from torch_kgcr.training.runs import Run, fit_predictor, is_checkpoint_of, recipe_of
from torch_kgcr.training.solvers import fit_solver, solver_to_train
from torch_kgcr.training.stages import Stage
from torch_kgcr.training.updating import check_start, earlier_links, fusion_in, update_predictor


class Pipeline:
    """What :func:`~torch_kgcr.train` does, as a list of named stages. It takes the same arguments.

    Attributes:
        stages: Each :class:`Stage`, in their order. Printing the pipeline lists them, with their times once they ran.
        model: The best model so far, or ``None``. It is the bare predictor until its fusion is whole.

    Example:
        >>> from torch_kgcr import read_graph
        >>> Pipeline(read_graph("umls"))
        1. Hold out links
        2. Train the predictor on the rest
        3. Count rules
        4. Fit the first stage
        5. Gather features
        6. Fit the reranker
        7. Give the holdout links back
        8. Calibrate
    """

    _run: Run  # The predictor's latest run.
    _calibrated: Fusion | None = None  # The fusion of nine tenths of all links.

    def __init__(
        self,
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
    ) -> None:
        if model is not None and start is not None:
            raise InputError("give either a model to train in place, or a start to go on from")
        given, self.seed = model if start is None else start, checked("seed", seed, int)
        checked("architecture", settings.get("architecture", ""), str)
        kg, solver = on_device_of(given, KnowledgeGraph.of(kg)), solver_to_train(recipe, given, settings)
        if solver and all_links:
            raise InputError(f"--all-links is for a link predictor, and {solver} is a solver")
        if queries is not None and not solver:
            raise InputError("training queries are for a solver; name one as the architecture, such as betae")
        self._tuned: dict[str, dict[str, Any]] = {}
        if start is not None:
            check_start(start, bool(solver), settings)
            if (old := record_of(start)) and (anew := retraining(start, old, kg, recipe, solver, settings)):
                kg, recipe, settings = anew.kg, anew.recipe, anew.settings
                start, all_links = None, all_links or anew.all_links
                self._tuned = {} if solver else old.solvers
        all_links = all_links and not getattr(record_of(start), "all_links", False)
        if all_links:
            kg = copy(kg) if kg.val.num_edges else random_split(kg, seed)
            is_our_split, kg.imitate_split = not kg.imitate_split, False
        self.kg, self.checkpoint, self.progress = kg, checkpoint, progress
        self.model: Any = None
        self._is_own = model is None and start is None
        self._optimizer: OptimizerFactory | None = None
        if solver:
            files = checkpoint, self._checkpoint("2")
            fit = partial(fit_solver, solver, kg, recipe, model, start, queries, seed, files, progress, settings)
            self.stages = [Stage("Train the solver", lambda: self._reached(fit()))]
        elif start is None:
            self.stages = self._first_training(recipe, model, settings)
        else:
            self.stages = self._update(start, recipe, settings)
        if all_links:
            self.stages.append(Stage("Measure the model", self._measure))
            if is_our_split:
                self.stages.append(Stage("Calibrate on nine tenths", self._calibrate_on_nine_tenths))
            self.stages.append(Stage("Train on all links", self._train_on_all_links))

    def run(self) -> Any:
        """Runs the stages that have not run yet, and returns the model. After Ctrl-C, ``model`` is the best so far."""
        for stage in self.stages:
            if stage.seconds is None:
                stage.run(self.progress)
        distributed.gather(None)  # No process may still be reading the files.
        for ending in ("2", "3", "4", "fusion"):
            if (path := self._checkpoint(ending)) is not None and distributed.rank() == 0:
                path.unlink(missing_ok=True)
        return self.model

    def __repr__(self) -> str:
        return "\n".join(f"{number}. {stage}" for number, stage in enumerate(self.stages, start=1))

    def _checkpoint(self, ending: str) -> Path | None:
        return None if self.checkpoint is None else Path(f"{self.checkpoint}.{ending}")

    def _reached(self, model: Any) -> Any:
        """Keeps the best model so far, and stops the pipeline if Ctrl-C cut its training short."""
        self.model = model
        model.record.solvers |= deepcopy(self._tuned)
        if model.record.interrupted:
            raise KeyboardInterrupt
        return model

    def _first_training(self, recipe: str | Recipe, model: Module | None, settings: dict[str, Any]) -> list[Stage]:
        kg, old, self._optimizer = self.kg, record_of(model), pop_factory(settings)
        whole = make_recipe(recipe, kg, **settings) if model is None else recipe_of(model, recipe, kg, settings)
        if self._optimizer is None:
            optimizer_named(whole.optimizer)  # A misspelt name is refused before any stage runs.
        fusing, bare = whole.fusing, whole.changed(fusing=FusionSettings())
        begun = migrations.earlier_run(bare, settings, partial(is_checkpoint_of, self.checkpoint, kg, seed=self.seed))
        bare = begun or bare

        def train(graph: KnowledgeGraph, epochs: int | None = None) -> Any:
            arguments = bare, model, self.seed, self._optimizer, self.checkpoint, self.progress
            self._run = fit_predictor(graph, *arguments, epochs=epochs)
            record = self._run.model.record
            record.recipe = record.recipe.changed(fusing=fusing)
            if old is not None and (earlier := earlier_links(old, kg)).numel():  # The given model remembers those.
                record.earlier_links = earlier
            return self._reached(self._run.model)

        def train_again(graph: KnowledgeGraph) -> Any:
            chosen = self.model.record.recipe.changed(fusing=FusionSettings())
            run = fit_predictor(graph, chosen, None, self.seed, self._optimizer, self._checkpoint("2"), self.progress)
            if run.model.record.interrupted:
                raise KeyboardInterrupt
            return run.model

        on_all = [Stage("Train the predictor", partial(train, kg))]
        fuse = partial(self._fusion_stages, fusing, bare.max_length)
        if not fusing.fusion:
            return on_all
        if model is not None:  # It may know any of the training links already, so none can be held out from it.
            return on_all + fuse(None, lambda: self.model)
        if begun is not None:
            return on_all + fuse(train_again, lambda: self.model)
        goes_on = issubclass(architecture_named(bare.architecture), KGEModel)
        epochs = max(1, bare.epochs - share_of_epochs(bare, AFTER_HOLDOUT)) if goes_on else None
        return fuse(partial(train, epochs=epochs), self._give_holdout_links_back)

    def _give_holdout_links_back(self) -> Any:
        first = self._run.model.record
        self._run = self._continued(self.kg, AFTER_HOLDOUT, "2")
        record = self._run.model.record
        if isinstance(self._run.model, KGEModel):
            done = len(first.history)
            record.history = first.history + [row | {"epoch": done + row["epoch"]} for row in record.history]
        record.recipe = first.recipe
        return self._reached(self._run.model)

    def _continued(self, kg: KnowledgeGraph, share: float, ending: str) -> Run:
        recipe, checkpoint = self._run.model.record.recipe, self._checkpoint(ending)
        return continue_training(
            self._run, kg, recipe, share, self._is_own, self.seed, self._optimizer, checkpoint, self.progress
        )

    def _fusion_stages(
        self,
        fusing: FusionSettings,
        max_length: int | None,
        holdout_model: Callable[[KnowledgeGraph], Any] | None,
        final_model: Callable[[], Any],
    ) -> list[Stage]:
        settings = {"max_length": max_length, "evidence": feature_names(fusing.evidence)}
        self._fitting = FusionFitting(
            self.kg, holdout_model, final_model, settings, fusing.joined, self.seed, self._checkpoint("fusion")
        )
        return self._fitting.stages(self.progress, self._reached_fusion)

    def _reached_fusion(self, fusion: Fusion) -> None:
        keep_fusion_state(fusion.model, fusion, parts=("first_stage",))
        self._reached(fusion)

    def _update(self, start: Any, recipe: str | Recipe, settings: dict[str, Any]) -> list[Stage]:
        fusion, old = fusion_in(start), record_of(start)
        usual = old.recipe if old is not None and recipe == "default" else recipe
        usual = usual if isinstance(usual, Recipe) else Recipe()
        changes = {name: settings.pop(name) for name in settings.keys() & {"fusion", "joined", "evidence"}}
        fuses = fusion is not None if changes.get("fusion") is None else changes["fusion"]
        fusing = usual.changed(**({} if fusion else changes) | {"fusion": fuses}).fusing  # A fusion stays as it is.

        if fusing.fusion and fusion is None and old is not None and old.all_links:
            raise InputError("the model has seen all links, so none are left to fit a fusion on; train a new one")

        def update() -> None:
            model, self.kg = update_predictor(
                start, self.kg, recipe, self.seed, self.checkpoint, self.progress, settings
            )
            model.record.recipe = model.record.recipe.changed(fusing=fusing)
            self._run = Run(self._reached(model), {})
            if fusing.fusion and fusion is None:
                self._fitting.kg = self.kg  # It now has the model's ids and split.

        def keep_fusion() -> None:
            assert fusion is not None
            new = self._fused(fusion)
            if old is not None:
                new.fitted_on = old.by_ids_of(self.kg, new.fitted_on)
            self._reached(new)

        stages = [Stage("Train the predictor further", update)]
        if not fusing.fusion:
            return stages
        if fusion is None:
            return stages + self._fusion_stages(fusing, usual.max_length, None, lambda: self.model)
        return [*stages, Stage("Count rules with constants", keep_fusion)]

    def _fused(self, fusion: Fusion) -> Any:
        """The fitted parts of a fusion around the latest predictor."""
        new: Any = fusion_with(fusion, self._run.model, self.kg)
        new.record = replace(self._run.model.record, inductive=new.inductive)
        return new

    def _measure(self) -> None:
        calibrate(self.model, self.kg, self.seed)
        store_metrics(self.model.record, evaluate_splits(self.model, self.kg, self.progress))

    def _calibrate_on_nine_tenths(self) -> None:
        """Scores mean more with every link that a model sees, so the calibrator is best fitted with nearly all."""
        if self.model.record.inductive == "all":
            return
        graph = nine_tenths(self.kg, self.seed)
        if isinstance(self._run.model, KGEModel):  # Any other predictor would have to be trained in full.
            links = triples_of(graph.train)  # The rest must not even choose its epoch.
            self._run = self._continued(graph.with_splits([links, links[:, :0], links[:, :0]]), TOWARDS_ALL_LINKS, "3")
            self._run.model.record.recipe = self.model.record.recipe
        measured = fusion_around(self.model, self.kg.train)
        fusion = fusion_with(measured, self._run.model, graph)
        fit_on_validation_links(fusion, graph, self.seed, self.progress, first_stage=False)
        self._calibrated = fusion

    def _train_on_all_links(self) -> None:
        measured, self.kg = self.model, self.kg.pooled()
        self._run = self._continued(self.kg, TOWARDS_ALL_LINKS, "4")
        model, links = self._run.model, triples_of(self.kg.train).cpu()
        changes = {"links": links, "val_links": links[:, :0], "holdout": (), "inductive": model.record.inductive}
        model.record = replace(measured.record, all_links=True, **changes)
        inherit_fusion_state(measured, model, self.kg)  # A fusion passes on its predictor's.
        model = self._fused(measured) if isinstance(measured, Fusion) else model
        if model.record.inductive != "all":
            fusion = fusion_around(model, self.kg.train)
            if self._calibrated is not None:
                fusion.calibrator = self._calibrated.calibrator
            with evaluating(fusion):
                rescale_calibrator(fusion.bound(), self.kg, self.seed, self.progress)
            keep_fusion_state(fusion.model, fusion)  # Without validation links, it could never fit its own.
        self._reached(model)
