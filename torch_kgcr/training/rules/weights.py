"""Learning weights for path rules, under which those that say the same do not count twice."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module, Parameter, ParameterDict
from torch.optim import Adagrad

from torch_kgcr.graph.index import RelationIndex, TripleIndex
from torch_kgcr.graph.sparse import expand_each
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import fitting
from torch_kgcr.nn import Rules
from torch_kgcr.nn.predictors.rules.grounding import Walks, reach
from torch_kgcr.nn.predictors.rules.rules import ROW_BYTES
from torch_kgcr.nn.recipe import Schedule
from torch_kgcr.training.loop import Task, Trainer

_ROWS, _CELLS = 100_000, 5e8  # The most rows to learn from, and the most scores.


def learn_weights(rules: Rules, index: TripleIndex, seed: int) -> None:
    """Sets ``rules.weight`` by one pass over rows of the links that the rules were counted on."""
    if len(rules.confidence):
        task = _WeightTask(rules, index)
        with torch.device("cpu"):  # Adagrad counts its steps on the default device.
            trainer = Trainer(task, Schedule(epochs=1), seed, partial(Adagrad, lr=0.1, initial_accumulator_value=1))
        trainer.run()
        rules.weight = task.module.get_parameter("weight").detach() * task.long


class _WeightTask(Task):
    """Ranks a row's tails by the sum of weight × log(1 + paths), beside how often other heads have them.

    A path to a tail never passes through that tail, so the link to be predicted is hidden from its own score. Rules of
    one atom are left out: whether they hold for missing links depends on how the graph was split.
    """

    def __init__(self, rules: Rules, index: TripleIndex) -> None:
        self.table, self.index, self.links = rules.paths, index, RelationIndex(index)
        self.long, counts = (rules.paths.bodies >= 0).sum(1) > 1, rules.confidence.new_ones(2 * index.num_relations, 2)
        self.module = ParameterDict({"weight": Parameter(torch.zeros_like(rules.confidence)), "counts": counts})

    def batches(self, epoch: int) -> Sequence[Tensor]:
        most, size = min(_ROWS, int(_CELLS / self.index.num_nodes)), max(4, min(64, 2**22 // self.index.num_nodes))
        self.rows = self.index.keys[torch.randperm(len(self.index.keys), device="cpu")[:most].to(self.index.device)]
        self.grounded = range(0)
        return torch.arange(len(self.rows), device="cpu").split(size)

    def _paths(self, first: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """:func:`reach` for some rows of the epoch. A GPU grounds those of many steps at once."""
        nodes = self.index.num_nodes
        if first + size > self.grounded.stop:
            ahead = max(size, fitting(ROW_BYTES, self.index.device, on_cpu=size))
            head, rel = self.index.split_key(self.rows[first : first + ahead])
            self.found = reach(self.index, self.table.bodies, Walks.of(head, *self.table.span(rel)))
            self.starts = torch.searchsorted(
                self.found[0], nodes * torch.arange(len(head) + 1, device=head.device)
            ).cpu()
            self.grounded = range(first, first + len(head))
        row = first - self.grounded.start
        cell, rule, paths = (column[int(self.starts[row]) : int(self.starts[row + size])] for column in self.found)
        return cell - row * nodes if row else cell, rule, paths

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        index, first = self.index, int(batch[0])
        head, rel = index.split_key(self.rows[first : first + len(batch)])
        start, count = index.span(head, rel)
        (row, own), (owner, link) = expand_each((start, count), self.links.span(rel))
        tail = index.tails[own]
        frequency = tally(owner * index.num_nodes + self.links.tails[link], len(head) * index.num_nodes)
        frequency = frequency.view(len(head), -1).float()
        frequency[row, tail] -= 1
        slope, never = self.module.get_parameter("counts")[rel].split(1, dim=1)
        cell, rule, paths = self._paths(first, len(batch))
        votes = (self.module.get_parameter("weight") * self.long).index_select(0, rule) * paths.log1p()
        scores = (
            (slope * frequency.log1p() - never * (frequency == 0)).view(-1).index_add(0, cell, votes).view_as(frequency)
        )
        negatives = scores.index_put((row, tail), scores.new_full((), -1e4)).logsumexp(1)
        yield (F.softplus(negatives.index_select(0, row) - scores[row, tail]) / count[row].sqrt()).sum() * (
            64 / len(batch)
        )

    def validate(self, module: Module) -> float:
        return 0.0  # There is one epoch.
