"""Giving a trained model room for new entities and relations."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.graph.sparse import expand
from torch_kgcr.nn import Fusion, KGEModel, Rules
from torch_kgcr.nn.fusion.calibrator import UNLIMITED
from torch_kgcr.nn.predictors.rules.grounding import branches
from torch_kgcr.nn.recipe import Recipe, Schedule
from torch_kgcr.nn.record import Record
from torch_kgcr.nn.registry import build, settings_of
from torch_kgcr.training.links import LinkTask
from torch_kgcr.training.loop import Trainer, seeded
from torch_kgcr.training.optimizer import RowAdagrad
from torch_kgcr.training.rules.mining import count_constants

_OF_ENTITIES = ("node_emb.weight", "tail_emb.weight")
_OF_RELATIONS = {
    "first_stage.weight": 0.0,
    "reranker.shift.weight": 0.0,
    "reranker.slope.weight": 0.0,
    "calibrator.room": UNLIMITED,
}
_PEERS, PASSES, RATE = 16, 20, 0.03


def grown_embedding(model: KGEModel, kg: KnowledgeGraph, recipe: Recipe, seed: int = 0) -> KGEModel:
    """A copy of an embedding, with vectors for the graph's further ids that are fitted to their training links.

    A new entity starts at the mean of the entities that share a link with it. No old vector changes.
    """
    sizes = {"num_nodes": kg.num_nodes, "num_relations": kg.num_relations, "train": kg.train}
    with seeded(seed, kg.device), torch.device("cpu"):
        new = build(type(model), sizes, **settings_of(model)).to(kg.device)
    task = _NewcomerTask(new, kg, recipe.changed(compile=0, relation_weight=0, val_links=0, alternatives=()), model)
    state = new.state_dict()
    for name, old in model.state_dict().items():
        if name in _OF_ENTITIES:
            state[name][: len(old)] = old
            state[name][len(old) :] += _mean_of_peers(old, task.index)
        else:
            _copy_into(state[name], old)

    def only_new(parameters: Iterable[Parameter]) -> RowAdagrad:
        optimizer = RowAdagrad(parameters, RATE)
        for name, old in model.named_parameters():  # An infinite sum of squares makes every step zero.
            squares, stopped = optimizer.state[new.get_parameter(name)]["sum"], torch.full_like(old, torch.inf)
            if name in _OF_ENTITIES:
                squares[: len(old)] = stopped
            else:
                _copy_into(squares, stopped)
        return optimizer

    if len(task.new):
        Trainer(task, Schedule(epochs=1), seed, only_new).run()
        new.zero_grad()
    return new.eval()


class _NewcomerTask(LinkTask):
    """Many passes over the facts whose head or relation is new."""

    def __init__(self, model: Module, kg: KnowledgeGraph, recipe: Recipe, old: KGEModel) -> None:
        super().__init__(model, kg, recipe)
        head, rel, _ = self.index.triples()
        self.new = ((head >= old.num_nodes) | (rel % kg.num_relations >= old.num_relations)).nonzero()[:, 0]

    def batches(self, epoch: int) -> Sequence[Tensor]:
        passes = (self.new[torch.randperm(len(self.new), device="cpu")] for _ in range(PASSES))
        return [batch for facts in passes for batch in facts.split(1000)]

    def identity(self, seed: int) -> str:
        return ""  # It writes no checkpoint.


def _mean_of_peers(table: Tensor, index: TripleIndex) -> Tensor:
    """For each entity beyond a table, the mean of those in it that have the same links. Rare links count more."""
    new = torch.arange(len(table), index.num_nodes, device=index.device)
    owner, link = expand(*index.links_of(new))
    start, count = index.span(index.tails[link], index.invert(index.relation_of(link)))
    which, position, _ = branches(start, count, torch.full_like(count, _PEERS), link)
    old = (peer := index.tails[position]) < len(table)
    owner, peer, weight = owner[which][old], peer[old], 1 / (count.clamp(max=_PEERS) * count.log1p())[which][old]
    total = weight.new_zeros(len(new)).index_add_(0, owner, weight)
    starts = torch.searchsorted(owner, new - len(table))
    return torch.nn.functional.embedding_bag(
        peer, table, starts, mode="sum", per_sample_weights=(weight / total[owner]).to(table.dtype)
    )


def _copy_into(new: Tensor, old: Tensor) -> Tensor:
    """Copies ``old`` into ``new``. If that is larger, each has a row for each relation and then for each inverse."""
    if new.shape == old.shape:
        return new.copy_(old)
    new.view(2, -1, *new.shape[1:])[:, : len(old) // 2] = old.view(2, -1, *old.shape[1:])
    return new


def grown_state(state: dict[str, Tensor], num_relations: int) -> dict[str, Tensor]:
    """A fusion's fitted state with room for new relations, which get the mean first stage and no other terms."""
    state = dict(state)
    for name in state.keys() & _OF_RELATIONS:
        old = state[name]
        usual = old.mean(0) if name == "first_stage.weight" else torch.full_like(old[0], _OF_RELATIONS[name])
        state[name] = _copy_into(usual.repeat(2 * num_relations, 1), old)
    return state


def grown_fusion(fusion: Fusion, model: Any, kg: KnowledgeGraph) -> Fusion:
    """A fusion's fitted parts around another predictor, on ``kg.train``. A new relation has no rules yet."""
    with torch.random.fork_rng([]):
        new = Fusion(model, kg.train, **settings_of(fusion))
    new.load_fitted(grown_state(fusion.fitted_state(), kg.num_relations))
    new.rules = _renumbered(fusion.rules, kg.num_relations)
    return new.eval()


def fusion_with(fusion: Fusion, model: Any, kg: KnowledgeGraph) -> Fusion:
    """:func:`grown_fusion` for a predictor that was trained further, with the rules with constants counted again.

    Path rules hardly change with some more links, and they take most of the time.
    """
    new = grown_fusion(fusion, model, kg)
    if "rules" in new.evidence:
        count_constants(new.rules, new.observed)
    return new


def inherit_fusion_state(old: Any, new: Any, kg: KnowledgeGraph, calibrator: bool = True) -> None:
    """Gives a bare predictor what was fitted for the one that it was trained from, with or without the calibrator."""
    if state := getattr(old, "fusion_state", None):
        state = {name: value for name, value in state.items() if calibrator or not name.startswith("calibrator.")}
        new.fusion_state = grown_state(state, kg.num_relations)


def _renumbered(rules: Rules, num_relations: int) -> Rules:
    """More relations move the ids of the inverses. Their order stays."""
    old, rules = rules.num_relations, deepcopy(rules)
    for ids in (rules.paths.relation, rules.paths.bodies, rules.constants[::2], rules.counted_on[1]):
        ids += (ids >= old) * (num_relations - old)
    rules.num_relations = num_relations
    return rules


def with_newcomers(model: Any, record: Record, kg: KnowledgeGraph) -> Any:
    """An embedding or its fusion for ``record.extended(kg)``, without any training of what it has learned."""
    inner, kg = model.model if isinstance(model, Fusion) else model, kg.pooled()
    new: Any = grown_embedding(inner, kg, record.recipe)
    new.record = record = replace(record, entities=kg.entities, relations=kg.relations)
    inherit_fusion_state(inner, new, kg)
    if isinstance(model, Fusion):
        new = grown_fusion(model, new, kg)
        new.record = record
    return new
