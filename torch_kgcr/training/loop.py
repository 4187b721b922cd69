"""The training loop."""

import math
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.links import held_out_links, link_metrics, link_ranks
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, triples_of
from torch_kgcr.nn import KGEModel
from torch_kgcr.nn.kge.scorer import evaluating
from torch_kgcr.nn.solvers.calibration_fit import fit_calibration
from torch_kgcr.progress import track
from torch_kgcr.training.batches import Batches
from torch_kgcr.training.checkpoint import Checkpoint, run_digest
from torch_kgcr.training.objective import Objective
from torch_kgcr.training.optimizer import Adagrad, update_average
from torch_kgcr.training.recipes import Recipe, make_recipe
from torch_kgcr.training.record import Record

SNAPSHOTS_PER_EPOCH = 4


def train(
    kg: KnowledgeGraph | Data,
    recipe: str | Recipe = "default",
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: bool = False,
    **settings: Any,
) -> KGEModel:
    """Trains a link predictor on ``kg.train``, on the graph's device, and returns its best epoch by validation MRR.

    The model's ``record`` is a :class:`Record`. After Ctrl-C, the best model so far is returned with
    ``record.interrupted`` set. Inside a ``torch.distributed`` process group, the processes share each batch.

    Args:
        kg: The graph. Its test links serve only as the filter of validation ranks.
        recipe: A :class:`Recipe`, or ``default``, ``plain``, ``n3``, ``dura``, ``compile-n`` or ``compile-d``.
        seed: Decides the initial embeddings and every draw.
        checkpoint: A file that is written after each epoch. The same run resumes from it, to the same result.
        progress: Whether to show a bar.
        settings: Fields of the recipe to change, such as ``epochs=10`` or ``architecture="rotate"``.
    """
    kg = KnowledgeGraph.of(kg)
    recipe = make_recipe(recipe, kg, **settings)
    progress, interrupted = progress and distributed.rank() == 0, False
    with torch.random.fork_rng([kg.device] if kg.device.type == "cuda" else []):
        trainers = [Trainer(kg, variant, seed) for variant in recipe.variants()]
        try:
            if len(trainers) > 1:
                for trainer in track(trainers, "Trying regularisers", progress):
                    trainer.run(max(1, recipe.epochs // 3))
                trainers = [max(trainers, key=Trainer.best_mrr)]
            trainers[0].run(recipe.epochs, None if checkpoint is None else Path(checkpoint), progress)
        except KeyboardInterrupt:
            if not trainers[0].state.history:
                raise
            interrupted = True
    trainer = max(trainers, key=Trainer.best_mrr)
    links, history = triples_of(kg.train).cpu(), trainer.state.history
    trainer.best.record = Record(kg.entities, kg.relations, links, trainer.recipe, history, interrupted)
    return trainer.best.eval()


def calibrate(model: KGEModel, kg: KnowledgeGraph, seed: int = 0) -> None:
    """Fits the calibration of :class:`~torch_kgcr.nn.CalibratedCQD`, and keeps it in a trained model's record."""
    if model.record is None:
        raise InputError("this model is not from train(); use CalibratedCQD(model, observed).fit(kg)")
    model.record.check(kg)
    with evaluating(model):
        model.record.calibration = fit_calibration(model, kg.train, kg.val, kg.device, seed).cpu().state_dict()


def links_to_rank(num_nodes: int, scores: float) -> int:
    """How many links can be ranked in both directions with this many scores; at least 500."""
    return max(500, int(scores / (2 * num_nodes)))


class Trainer:
    """One run of :func:`train`, an epoch at a time."""

    def __init__(self, kg: KnowledgeGraph, recipe: Recipe, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.recipe, self.seed = recipe, seed
        self.model = recipe.build(kg.train).to(kg.device)
        self.best = deepcopy(self.model)
        self.candidate = deepcopy(self.model) if recipe.average else self.model

        index = TripleIndex(kg.train)
        if len(index.tails) == 0:
            raise InputError("the graph has no training links")
        self.batches = Batches(index, recipe.batch_size, recipe.tails_per_row)
        self.objective = Objective(kg, index, recipe)
        self.optimizer = Adagrad(self.model, recipe.lr)
        self.val = held_out_links(self.model, kg, "val", links_to_rank(kg.num_nodes, 2.5e8))
        self.known = TripleIndex(kg.full)

        models = {"model": self.model, "best": self.best} | ({"average": self.candidate} if recipe.average else {})
        tensors: dict[str, dict[str, Tensor]] = {name: dict(model.named_parameters()) for name, model in models.items()}
        self.state = Checkpoint(run_digest(kg, recipe, seed), tensors | {"squares": self.optimizer.squares})

    def best_mrr(self) -> float:
        """The best validation MRR so far."""
        return max((row["val_mrr"] for row in self.state.history), default=0.0)

    def run(self, epochs: int, checkpoint: Path | None = None, progress: bool = False) -> None:
        """Trains until it has done this many epochs in all, or the patience runs out."""
        if checkpoint is not None:
            self.state.resume(checkpoint, epochs)
        history = self.state.history
        for epoch in track(range(len(history), epochs), "Training", progress):
            scores = [row["val_mrr"] for row in history]
            if scores and epoch - 1 - scores.index(max(scores)) >= (self.recipe.patience or math.inf):
                break
            loss = self.epoch(epoch)
            mrr = link_metrics(link_ranks(self.candidate, self.known, self.val))["mrr"]
            if mrr > self.best_mrr():
                self.best.load_state_dict(self.candidate.state_dict())
            history.append({"epoch": epoch + 1, "loss": loss, "val_mrr": mrr})
            if checkpoint is not None and distributed.rank() == 0:
                self.state.save(checkpoint)

    def epoch(self, epoch: int) -> float:
        """One pass over the facts. Its draws depend on the seed and the epoch alone, so that a run can resume."""
        rank, size = distributed.rank(), distributed.world_size()
        self.objective.epoch = epoch
        torch.manual_seed(hash((self.seed, epoch)))
        batches = self.batches.shuffle()
        torch.manual_seed(hash((self.seed, epoch, rank)))
        snapshots = {len(batches) * (i + 1) // SNAPSHOTS_PER_EPOCH for i in range(SNAPSHOTS_PER_EPOCH)} - {0}
        taken = epoch * len(snapshots)
        total = torch.zeros((), device=self.val.device)
        for step, links in enumerate(batches, start=1):
            mine = links.tensor_split(size)[rank]
            total += self.objective.backward(self.model, *self.batches.facts(mine), share=len(mine) / len(links))
            self.optimizer.step()
            if self.recipe.average and step in snapshots:
                taken += 1
                update_average(self.state.tensors["average"], self.model, taken, self.recipe.average)
        return sum(distributed.gather(float(total))) / len(batches)
