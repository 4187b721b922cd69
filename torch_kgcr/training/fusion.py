"""Fitting a fusion on links that its predictor has not seen. This file says which part sees which links."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.links import held_out_links
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, to_data, triples_of
from torch_kgcr.graph.mirrors import implied_mirrors
from torch_kgcr.graph.prior import MISSING_PER_OBSERVED
from torch_kgcr.nn import Composite, Fusion, Predictor
from torch_kgcr.nn.fusion.calibrator_fit import fit_calibrator
from torch_kgcr.nn.fusion.first_stage_fit import fit_first_stage
from torch_kgcr.nn.fusion.sizes import Sizes
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.record import record_of
from torch_kgcr.storage import about, digest, group, holds, prefixed, read_tensors, write_tensors
from torch_kgcr.training.folds import with_further_folds
from torch_kgcr.training.growing import fusion_with
from torch_kgcr.training.holdout import Holdout, hold_out_training_links, hold_out_validation_links
from torch_kgcr.training.loop import seeded
from torch_kgcr.training.reranking import choose_blend_weight, fit_reranker
from torch_kgcr.training.rules.mining import mine_rules
from torch_kgcr.training.rules.weights import learn_weights
from torch_kgcr.training.shortlists import Shortlists, shortlists_to_fit, shortlists_to_rank
from torch_kgcr.training.stages import Stage


def fit_fusion(
    fusion: Fusion,
    kg: KnowledgeGraph | Data,
    retrain: Callable[[KnowledgeGraph], Predictor] | None = None,
    *,
    joined: bool = True,
    seed: int = 0,
    progress: bool = False,
) -> Fusion:
    """Fits a fusion's rules, its two stages and its calibrator. Its predictor stays as it is.

    A predictor has memorised its training links, so they teach nothing about missing ones. With ``retrain``, a tenth
    of them is held out, a holdout model is trained on the rest, and the two stages are fitted on how that model
    predicts the tenth. Validation links then choose the reranker's epoch and the blend weight, and fit the calibrator.

    Without ``retrain``, the two stages are fitted on three quarters of the validation links. The fusion can then be
    measured on test links only. :class:`~torch_kgcr.nn.Composite` memorises nothing, so it needs no ``retrain``.

    Args:
        fusion: The fusion, built on ``kg.train`` and on a trained predictor. It is changed in place.
        kg: The graph.
        retrain: A function that trains a new predictor on a graph, as the fusion's own was trained on ``kg``.
        joined: Whether the fusion may ask if another link joins head and tail.
        seed: The random seed.
        progress: Whether to show bars.

    Returns:
        The fusion, in evaluation mode.

    Example:
        >>> from torch_kgcr import evaluate_links, read_graph, train
        >>> kg = read_graph("umls")
        >>> weak = train(kg, "plain", hidden_channels=4, epochs=1)
        >>> fusion = fit_fusion(Fusion(weak, kg.train, max_length=1), kg)
        >>> evaluate_links(fusion, kg)["mrr"] > evaluate_links(weak, kg)["mrr"] + 0.1
        True
    """
    kg = KnowledgeGraph.of(kg, fusion.num_relations)
    if not torch.equal(fusion.observed.triples(), TripleIndex(kg.train).triples()):
        raise InputError("the fusion observes other links than the training links; build it on kg.train")
    held_out_links(fusion.model, kg, "val")  # It refuses a predictor that has seen them.
    if retrain is None and isinstance(fusion.model, Composite):
        retrain = lambda graph: fusion.model  # noqa: E731
    settings = {"max_length": fusion.max_length, "evidence": fusion.evidence}

    def take_over(fitted: Fusion) -> None:
        fusion.load_fitted(fitted.fitted_state())
        if hasattr(fitted, "record"):
            fusion.record = fitted.record

    fitting = FusionFitting(kg, retrain, lambda: fusion.model, settings, joined, seed)
    for stage in fitting.stages(progress, take_over):
        stage.run(progress)
    return fusion.eval()


class FusionFitting:
    """The stages that fit a fusion, and what each leaves for the next.

    Args:
        kg: The graph.
        holdout_model: Trains a predictor on a graph that lacks the holdout links. With ``None``, the final predictor
            serves, and validation links are the holdout links.
        final_model: Gives the predictor of all training links.
        settings: Arguments of :class:`~torch_kgcr.nn.Fusion`.
        joined: Whether the fusion may ask if another link joins head and tail.
        seed: The random seed.
        checkpoint: A file that is written after each stage. The same run skips the stages that it has.
    """

    holdout: Holdout
    fusion: Fusion  # The fusion of the holdout model, on the links that this one was trained on.
    result: Any  # The fusion of the final predictor, on all training links.

    def __init__(
        self,
        kg: KnowledgeGraph,
        holdout_model: Callable[[KnowledgeGraph], Predictor] | None,
        final_model: Callable[[], Predictor],
        settings: dict[str, Any],
        joined: bool,
        seed: int,
        checkpoint: Path | None = None,
    ) -> None:
        self.kg, self.holdout_model, self.final_model, self.settings = kg, holdout_model, final_model, settings
        self.joined, self.seed, self.checkpoint = joined, seed, checkpoint
        self.sizes = Sizes.of(kg)
        self.kept: dict[str, Tensor] = {}  # What a later stage needs, beyond the fusion.
        self.done: list[str] = []

    def stages(self, progress: bool, finished: Callable[[Fusion], None]) -> list[Stage]:
        """The stages in their order. The last one hands the final predictor's fusion to ``finished``."""
        self.progress = progress and distributed.rank() == 0

        def calibrate() -> None:
            self._run_and_save("Calibrate", self._calibrate)
            finished(self.result)

        return [
            Stage("Hold out links", self._hold_out),
            Stage("Train the predictor on the rest", self._fit_predictor),
            self._resumable("Count rules", self._fit_evidence),
            self._resumable("Fit the first stage", self._fit_first_stage),
            self._resumable("Gather features", self._gather_features),
            self._resumable("Fit the reranker", self._fit_reranker),
            Stage("Give the holdout links back", self._give_links_back),
            Stage("Calibrate", calibrate),
        ]

    def _hold_out(self) -> None:
        if self.kg.val.num_edges == 0:
            raise InputError("a fusion needs validation links, and the graph holds none out; split it")
        hold_out = hold_out_validation_links if self.holdout_model is None else hold_out_training_links
        self.holdout = hold_out(self.kg, self.seed)

    def _fit_predictor(self) -> None:
        graph = self.holdout.graph
        with seeded(self.seed, graph.device):
            model = self.final_model() if self.holdout_model is None else self.holdout_model(graph)
        with seeded(self.seed, graph.device):
            self.fusion = Fusion(model, graph.train, **self.settings).eval()
        if self.holdout_model is None:
            self.fusion.fitted_on = self.holdout.fitting.clone()
        self._resume()

    def _fit_evidence(self) -> None:
        fusion = self.fusion
        if "rules" in fusion.evidence:
            length = fusion.max_length or self.sizes.rule_length
            fusion.rules = mine_rules(self.holdout.graph.train, length, seed=self.seed, progress=self.progress)
            learn_weights(fusion.rules, fusion.observed, self.seed)
        for source in fusion.sources.values():
            with seeded(self.seed, self.kg.device):
                source.fit(fusion.observed)  # type: ignore[operator]

    def _fit_first_stage(self) -> None:
        if self.holdout.fitting.numel() == 0:
            return
        with evaluating(self.fusion):
            scorer, answers = self.fusion.bound(), self._indexed(self.holdout.fitting)
            self.kept["order_keeping"], weight = fit_first_stage(
                scorer.predictor, scorer.observed, answers, self.sizes.first_stage_rows, self.seed, self.joined
            )
            self.fusion.first_stage.weight.copy_(weight)

    def _gather_features(self) -> None:
        if not self._reranks:
            return
        answers, choosing = self._indexed(self.holdout.fitting), self._indexed(self.holdout.choosing)
        with evaluating(self.fusion):
            scorer = self.fusion.bound()
            lists = shortlists_to_fit(scorer, answers, self.sizes, self.seed, self.progress)
            arguments = self.kg, self.holdout.further_folds, self.joined, self.seed, self.progress
            self.kept |= prefixed("fitting", with_further_folds(lists, self.fusion, *arguments)._asdict())
            lists = shortlists_to_rank(scorer, choosing, self._rank_filter(), self.progress)
            self.kept |= prefixed("choosing", lists._asdict())

    def _fit_reranker(self) -> None:
        if not self._reranks:
            return
        observed = self.holdout.graph.train.num_edges
        unlabelled = self.kg.full.num_edges - observed - self.holdout.fitting.shape[1]
        lists = [Shortlists(**group(self.kept, name)) for name in ("fitting", "choosing")]
        hidden = unlabelled / (MISSING_PER_OBSERVED * observed)
        fit_reranker(
            self.fusion, lists[0], lists[1], hidden, self.joined, self.sizes.reranker_epochs, self.seed, self.progress
        )
        order_keeping, known = self.kept["order_keeping"], self._rank_filter()
        choose_blend_weight(self.fusion, self.sizes.blend_weights, order_keeping, known, self.holdout.choosing)
        self.kept.clear()

    def _give_links_back(self) -> None:
        model = self.final_model()
        self.result = self.fusion if self.holdout_model is None else fusion_with(self.fusion, model, self.kg)
        self.result.calibrator = self.fusion.calibrator
        if (record := record_of(model)) is not None:
            self.result.record = replace(record, inductive=self.result.inductive)

    def _calibrate(self) -> None:
        """The final fusion is calibrated on the validation links, unless other links were reserved for that."""
        fusion, graph, reserved = self.result, self.kg, self.holdout.reserved
        if reserved.numel():
            fusion = self.fusion
            graph = graph.with_splits([triples_of(self.holdout.graph.train), reserved, reserved[:, :0]])
        with evaluating(fusion):
            fit_calibrator(fusion.bound(), graph, TripleIndex(self.kg.full), self.seed, self.progress)

    @property
    def _reranks(self) -> bool:
        return self.fusion.reranker is not None and self.holdout.fitting.numel() > 0

    def _indexed(self, links: Tensor) -> TripleIndex:
        return TripleIndex(to_data(links, self.kg.num_nodes, self.kg.num_relations))

    def _rank_filter(self) -> TripleIndex:
        """The links that do not count against a rank when the epoch and the blend weight are chosen."""
        kg, links = self.kg, [triples_of(self.kg.full)]
        if self.holdout.reserved.numel() and not kg.imitate_split:
            # A split that keeps mirrors together cannot say whether a lone link's mirror is a good guess.
            links.append(implied_mirrors(triples_of(kg.train), kg.num_nodes, kg.num_relations))
        return self._indexed(torch.cat(links, dim=1))

    def _resumable(self, name: str, work: Callable[[], None]) -> Stage:
        return Stage(name, partial(self._run_and_save, name, work))

    def _run_and_save(self, name: str, work: Callable[[], None]) -> None:
        if name in self.done:
            return
        work()
        self.done.append(name)
        if self.checkpoint is not None and distributed.rank() == 0:
            tensors = prefixed("fusion", self.fusion.fitted_state()) | prefixed("kept", self.kept)
            write_tensors(self.checkpoint, "checkpoint", tensors, {"run": self._identity, "done": self.done})

    def _resume(self) -> None:
        if self.checkpoint is None:
            return
        description = [self.fusion.evidence, self.fusion.max_length, self.joined, self.seed, self.sizes]
        links = [self.holdout.fitting, self.holdout.choosing, triples_of(self.kg.full)]
        self._identity = digest(description, [*self.fusion.model.state_dict().values(), *links])
        path = self.checkpoint
        is_ours = path.is_file() and holds(path, "checkpoint") and about(path)["run"] == self._identity
        if all(distributed.gather(is_ours)):  # The processes share some stages, so all must skip the same.
            tensors, saved = read_tensors(path, "checkpoint")
            self.fusion.load_fitted(group(tensors, "fusion"))
            self.kept = {name: value.to(self.kg.device) for name, value in group(tensors, "kept").items()}
            self.done = saved["done"]
