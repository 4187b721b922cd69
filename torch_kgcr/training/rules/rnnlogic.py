"""Training RNNLogic: rounds of EM for its rules, and then RNNLogic+ on the last of them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric.utils import softmax

from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.graph.sparse import expand, places
from torch_kgcr.nn import RNNLogic
from torch_kgcr.nn.predictors.rules.grounding import Walks, reach
from torch_kgcr.nn.predictors.rules.table import RuleTable
from torch_kgcr.nn.recipe import Recipe, Schedule
from torch_kgcr.progress import track
from torch_kgcr.training.links import LinkTask
from torch_kgcr.training.loop import Task, Trainer, seeded
from torch_kgcr.training.rules.mining import mine_rules

ROUNDS, RULES, FINAL_RULES = 5, 100, 200
FIRST_STEPS, STEPS = 300, 50  # The generator's, on the mined rules and in each round.
_ON_TARGET, _PRIOR_WEIGHT = 0.8, 1e-3


class RNNLogicTask(LinkTask):
    """RNNLogic+. A batch has one relation, and each fact is hidden from its own paths."""

    def batches(self, epoch: int) -> Sequence[Tensor]:
        links = torch.cat(self.facts.shuffle())
        rel, order = self.facts.facts(links)[1].sort(stable=True)
        starts = (places(rel) % self.recipe.batches.batch_size == 0).nonzero()[1:, 0]
        batches = links[order].tensor_split(starts.tolist())
        return [batches[i] for i in torch.randperm(len(batches), device="cpu").tolist()][
            : self.recipe.batches.max_steps
        ]

    def step(self, batch: Tensor) -> AbstractContextManager[object]:  # type: ignore[override]
        self.scorer = self.scorer or self.module.bind(self.kg.train)  # type: ignore[operator]
        return nullcontext()

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        facts = self.facts.facts(batch)
        yield _loss(self.scorer.score_tails(*facts), self.index, *facts)  # type: ignore[union-attr, call-arg]


def _loss(scores: Tensor, index: TripleIndex, head: Tensor, rel: Tensor, tail: Tensor) -> Tensor:
    """Cross-entropy, with 0.8 on the target and 0.2 on each known answer."""
    logs, (row, known) = scores.log_softmax(1), index.lookup(head, rel)
    total = _ON_TARGET * logs.gather(1, tail[:, None]).sum() + (1 - _ON_TARGET) * logs[row, known].sum()
    return -total / (_ON_TARGET * len(head) + (1 - _ON_TARGET) * len(row))


def learn_rules(model: RNNLogic, kg: KnowledgeGraph, recipe: Recipe, seed: int, progress: bool) -> None:
    """Pretrains the generator on mined rules, runs the rounds of EM, and leaves the last rules in the model."""
    mined = mine_rules(kg.train, model.max_length, constants=False, seed=seed, progress=progress)
    with seeded(seed, kg.device):
        _teach(model.generator, mined.paths, mined.confidence**2, FIRST_STEPS, seed)
        for turn in track(range(ROUNDS + 1), "Learning rules", progress):
            prior = _draw(model, RULES if turn < ROUNDS else FINAL_RULES)
            task = _PlainTask(model.table, kg, recipe)
            Trainer(task, Schedule(epochs=1, optimizer="adam", lr=1e-3), seed + turn).run()
            model.weight = task.ratings()
            if turn < ROUNDS:
                _teach(
                    model.generator,
                    model.table,
                    (model.weight + _PRIOR_WEIGHT * prior).clamp(min=0),
                    STEPS,
                    seed + turn,
                )
    model.generator.requires_grad_(False)


@torch.no_grad()
def _draw(model: RNNLogic, count: int) -> Tensor:
    """Fills the table with each relation's likeliest ``count`` of many draws. Returns their log-probabilities."""
    relation = torch.arange(2 * model.num_relations, device=model.bias.device).repeat_interleave(3 * count)
    bodies, prior = map(torch.cat, zip(*map(model.generator, relation.split(4096)), strict=True))
    rules, slot = torch.cat([relation[:, None], bodies], dim=1).unique(dim=0, return_inverse=True)
    prior = prior.new_zeros(len(rules)).scatter_reduce_(0, slot, prior, "amax", include_self=False)
    order = prior.argsort(descending=True, stable=True)
    order = order[rules[order, 0].argsort(stable=True)]
    kept = order[places(rules[order, 0]) < count].sort().values
    model.table.relation, model.table.bodies = rules[kept, 0], rules[kept, 1:]
    return prior[kept]


def _teach(generator: Module, table: RuleTable, weight: Tensor, steps: int, seed: int) -> None:
    if weight.sum() > 0:
        Trainer(_GeneratorTask(generator, table, weight, steps), Schedule(1, optimizer="adam", lr=1e-3), seed).run()


class _GeneratorTask(Task):
    """The likelihood of rules, each by its share of its relation's weight."""

    def __init__(self, generator: Module, table: RuleTable, weight: Tensor, steps: int) -> None:
        self.module, self.table, self.steps = generator.requires_grad_(), table, steps
        totals = weight.new_zeros(int(table.relation.max()) + 1).index_add_(0, table.relation, weight)
        self.weight = weight / totals[table.relation].clamp(min=1e-30)

    def batches(self, epoch: int) -> Sequence[Tensor]:
        return torch.multinomial(self.weight, 512 * self.steps, replacement=True).split(512)

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        yield -self.module(self.table.relation[batch], self.table.bodies[batch])[1].mean()

    def validate(self, module: Module) -> float:
        return 0.0  # There is one epoch.


class _PlainTask(Task):
    """The predictor of the EM rounds: an entity's bias, plus each rule's weight times its number of paths."""

    def __init__(self, table: RuleTable, kg: KnowledgeGraph, recipe: Recipe) -> None:
        self.table, self.index, self.settings = table, TripleIndex(kg.train), recipe.batches
        zeros = {"weight": len(table.relation), "bias": kg.num_nodes}
        self.module = torch.nn.ParameterDict({k: Parameter(torch.zeros(n, device=kg.device)) for k, n in zeros.items()})
        self.facts, self.seen = self.index.triples(), torch.empty(0, dtype=torch.long, device=kg.device)

    def batches(self, epoch: int) -> Sequence[Tensor]:
        order = torch.randperm(self.facts.shape[1], device="cpu").to(self.index.device)
        self.seen = torch.cat(batches := order.split(self.settings.batch_size)[: self.settings.max_steps])
        return batches

    def _grounded(self, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        head, rel, tail = self.facts[:, batch]
        cell, rule, paths = reach(self.index, self.table.bodies, Walks(head, *self.table.span(rel), rel, tail))
        return cell, rule, self.module.get_parameter("weight").index_select(0, rule) * paths

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        cell, _, votes = self._grounded(batch)
        scores = self.module.get_parameter("bias").repeat(len(batch)).index_add(0, cell, votes)
        yield _loss(scores.view(len(batch), -1), self.index, *self.facts[:, batch])

    def validate(self, module: Module) -> float:
        return 0.0  # There is one epoch.

    @torch.no_grad()
    def ratings(self) -> Tensor:
        """Each rule's vote for the answer less its mean vote, softmaxed over a fact's rules and summed over facts."""
        total, size = torch.zeros_like(self.module.get_parameter("weight")), self.index.num_nodes
        for batch in self.seen.split(64):
            (cell, rule, votes), (_, rel, tail) = self._grounded(batch), self.facts[:, batch]
            (first, count), row = self.table.span(rel), cell // size
            reached = torch.bincount(cell, minlength=len(batch) * size).view(len(batch), -1).count_nonzero(1)
            gain = votes * ((cell % size == tail[row]).float() - 1 / reached[row])
            owner, rules = expand(first, count)
            gains = total.new_zeros(len(rules)).index_add_(0, (count.cumsum(0) - count - first)[row] + rule, gain)
            total.index_add_(0, rules, softmax(gains, owner, num_nodes=len(batch)))
        return total
