"""Fitting a fusion on links that its predictor has not seen."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.links import held_out_links, link_ranks, links_to_rank
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, to_data, triples_of
from torch_kgcr.graph.mirrors import implied_mirrors
from torch_kgcr.nn import Fusion, Predictor
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.predictors.fusion.calibration_fit import (
    Rows,
    fitted_weights,
    odds_against,
    sample_links,
    sample_rows,
)
from torch_kgcr.nn.predictors.fusion.reranker import Reranker
from torch_kgcr.nn.predictors.fusion.shortlist import FEATURES
from torch_kgcr.nn.recipe import Schedule
from torch_kgcr.nn.record import record_of
from torch_kgcr.training.aside import cut_at_random, set_aside
from torch_kgcr.training.loop import Trainer, seeded
from torch_kgcr.training.odds import fit_odds
from torch_kgcr.training.optimizer import replayable_options
from torch_kgcr.training.reranking import RerankingTask, Shortlists, shortlists
from torch_kgcr.training.rules.mining import count_constants, mine_rules
from torch_kgcr.training.rules.weights import learn_weights

EPOCHS = 15
_TRUST = (0.0, 0.3, 0.65, 1.0)


def fit_fusion(
    fusion: Fusion,
    kg: KnowledgeGraph | Data,
    retrain: Callable[[KnowledgeGraph], Predictor] | None = None,
    *,
    joined: bool = True,
    seed: int = 0,
    progress: bool = False,
) -> Fusion:
    """Counts a fusion's rules, and fits its calibration and its network. Its predictor stays as it is.

    A predictor knows its training links by heart, so they teach nothing about missing ones. With ``retrain``, a tenth
    of them is set aside, a stand-in is trained on the rest, and the fusion is fitted on how that predicts the tenth.
    Validation links then only choose: how links are set aside, the network's epoch, and the fusion's ``trust``.

    Without ``retrain``, three quarters of the validation links are fitted on, and the rest choose. The fusion can then
    be measured on test links only.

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
    kg, progress = KnowledgeGraph.of(kg, fusion.num_relations), progress and distributed.rank() == 0
    if not torch.equal(fusion.observed.triples(), TripleIndex(kg.train).triples()):
        raise InputError("the fusion observes other links than the training links; build it on kg.train")
    val, generator = held_out_links(fusion.model, kg, "val"), torch.Generator().manual_seed(seed)
    val = val[:, torch.randperm(val.shape[1], generator=generator, device="cpu")]
    if (record := record_of(fusion.model)) is not None:
        fusion.record = replace(record, inductive=fusion.inductive)  # type: ignore[assignment]
    if retrain is None:
        part, stand_in, (unseen, val) = kg, fusion, val.tensor_split([3 * val.shape[1] // 4], dim=1)
    else:
        part, unseen = set_aside(kg, seed)
        with seeded(seed, kg.device):
            stand_in = Fusion(retrain(part), part.train)
    fusion.fitted_on = (unseen if retrain is None else unseen[:, :0]).clone()
    dense = 20 * kg.train.num_edges > kg.num_nodes**2  # Two hops then reach everyone, and a third adds only time.
    stand_in.rules = mine_rules(part.train, fusion.max_length or (2 if dense else None), seed=seed, progress=progress)
    learn_weights(stand_in.rules, stand_in.observed, seed)
    if stand_in is not fusion:  # Path rules hardly change with a tenth more links, and they take most of the time.
        fusion.rules = deepcopy(stand_in.rules)
        count_constants(fusion.rules, fusion.observed)
    if unseen.numel() == 0:
        return fusion.eval()
    spared = None
    if retrain is not None and not kg.imitate_split and not cut_at_random(kg, part, unseen):
        # The validation links are unlike missing ones, so some that were set aside help them to choose.
        fourth = torch.arange(unseen.shape[1], device=kg.device) % 4 == 3
        unseen, spared = unseen[:, ~fourth], unseen[:, fourth]

    with evaluating(stand_in):
        scorer, answers = stand_in.bound(), _indexed(unseen, kg)
        sample = sample_links(scorer.scorer, scorer.observed, answers, seed)
        plain, full = fitted_weights(sample, kg.num_relations, joined)
        stand_in.calibration.weight[:] = fusion.calibration.weight[:] = full
        rows = sample_rows(scorer.observed, answers, min(40_000, 2 * links_to_rank(kg.num_nodes, 5e9)), 0.5, generator)
        rows = rows._replace(weight=rows.weight * odds_against(scorer.observed, answers))
        lists = shortlists(scorer, rows, answers, progress)
    hidden = 9 * (kg.full.num_edges - part.train.num_edges - unseen.shape[1]) / part.train.num_edges

    most = min(2500, links_to_rank(kg.num_nodes, 2.5e8))
    trials = [_Trial(fusion, TripleIndex(kg.full), val[:, :most])]
    if spared is not None and spared.numel():
        # A split that keeps mirrors together cannot say whether a lone link's mirror is a good guess.
        mirrors = implied_mirrors(triples_of(kg.train), kg.num_nodes, kg.num_relations)
        without = _indexed(torch.cat([triples_of(kg.full), mirrors], dim=1), kg)
        trials = [trials[0]._replace(known=without), _Trial(stand_in, trials[0].known, spared[:, :most])]
        part = part.with_splits([triples_of(part.train), spared, spared[:, :0]])
    else:
        part = kg
    del scorer, sample, stand_in
    choosing = Shortlists(*map(torch.cat, zip(*(trial.shortlists(kg, progress) for trial in trials), strict=True)))
    network = _reranker(lists, choosing, hidden, kg.num_relations, joined, seed, progress)
    for trial in trials:
        trial.fusion.reranker = network
    _choose_trust(trials, plain, full)
    if record is not None:
        fusion.record.odds, fusion.record.reliability = fit_odds(trials[-1].fusion, part, seed, progress, kg.full)
    return fusion.eval()


class _Trial(NamedTuple):
    """``[3, E]`` links that a fusion has not seen, and the known links that their ranks skip."""

    fusion: Fusion
    known: TripleIndex
    links: Tensor

    def shortlists(self, kg: KnowledgeGraph, progress: bool) -> Shortlists:
        head, rel = self.known.split_key((answers := _indexed(self.links, kg)).keys)
        rel, order = rel.sort(stable=True)
        with evaluating(self.fusion):
            rows = Rows(head[order], rel, torch.ones_like(rel).float())
            return shortlists(self.fusion.bound(), rows, answers, progress, self.known)

    def reciprocal_ranks(self) -> Tensor:
        with evaluating(self.fusion):
            return (1 / link_ranks(self.fusion.bound(), self.known, self.links)).view(2, -1).mean(0)


def _indexed(links: Tensor, kg: KnowledgeGraph) -> TripleIndex:
    return TripleIndex(to_data(links, kg.num_nodes, kg.num_relations))


def _choose_trust(trials: list[_Trial], plain: Tensor, full: Tensor) -> None:
    """Moves from the calibration that keeps the predictor's order towards the full fusion, as far as that gains."""

    def trusting(trust: float) -> list[_Trial]:
        for trial in trials:
            trial.fusion.trust.fill_(trust)
            trial.fusion.calibration.weight.copy_(plain.lerp(full, trust))
        return trials

    base, *others = (torch.cat([trial.reciprocal_ranks() for trial in trusting(trust)]) for trust in _TRUST)
    gains = torch.stack(others) - base
    # A gain that may be chance is no reason to leave the predictor's ranking.
    sure = gains.mean(1) > 2 * gains.square().mean(1).sqrt() / gains.shape[1] ** 0.5
    trusting(_TRUST[1 + int((gains.mean(1) * sure).argmax())] if sure.any() else 0)


def _reranker(
    train: Shortlists, val: Shortlists, hidden: float, num_relations: int, joined: bool, seed: int, progress: bool
) -> Reranker:
    with seeded(seed, train.rel.device), torch.device("cpu"):
        network = Reranker(num_relations).to(train.rel.device)
    step = -(-len(train.rel) // 2000)
    features = train.features[::step][train.logit[::step].isfinite()].float()
    used = features.new_tensor([joined or "join" not in name for name in FEATURES])
    network.mean.copy_(features.mean(0).nan_to_num())
    network.scale.copy_(used / (features.std(0).nan_to_num() + 0.05))
    schedule = Schedule(epochs=EPOCHS, patience=3, lr=3e-3, average=0.3)
    optimizer = partial(torch.optim.AdamW, lr=schedule.lr, **replayable_options(train.rel.device))
    trainer = Trainer(RerankingTask(network, train, val, hidden), schedule, seed, optimizer)
    trainer.run(progress=progress)
    trainer.best()
    return network
