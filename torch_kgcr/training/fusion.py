"""Fitting a fusion on links that its predictor has not seen."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.links import held_out_links, link_ranks, links_to_rank
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, to_data
from torch_kgcr.nn import Fusion, Predictor, Rules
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
from torch_kgcr.training.aside import set_aside
from torch_kgcr.training.loop import Trainer, seeded
from torch_kgcr.training.reranking import RerankingTask, Shortlists, shortlists
from torch_kgcr.training.rules.mining import count_constants, mine_rules

_TRUST = (0.0, 0.25, 0.5, 0.75, 1.0)


def fit_fusion(
    fusion: Fusion,
    kg: KnowledgeGraph | Data,
    retrain: Callable[[KnowledgeGraph], Predictor] | None = None,
    *,
    folds: int = 1,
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
        folds: With ``retrain``, how many tenths are set aside in turn, each with a stand-in of its own.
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
    val = held_out_links(fusion.model, kg, "val")
    val = val[:, torch.randperm(val.shape[1], generator=torch.Generator().manual_seed(seed), device="cpu")]
    mined = partial(mine_rules, max_length=fusion.max_length, seed=seed, progress=progress)
    parts: list[tuple[Fusion, Tensor]] = []
    fusion.fitted_on = val[:, :0]
    if retrain is None:
        fusion.fitted_on, val = val.tensor_split([3 * val.shape[1] // 4], dim=1)
        fusion.rules = mined(kg.train)
        parts += [(fusion, fusion.fitted_on)] * bool(fusion.fitted_on.numel())
    else:
        for part, aside in set_aside(kg, folds, seed):
            with seeded(seed, kg.device):
                parts.append((stand_in := Fusion(retrain(part), part.train), aside))
            stand_in.rules = mined(part.train)
        # Path rules hardly change with a tenth more links, and they take most of the time.
        fusion.rules = Rules(kg.num_relations).to(kg.device) if parts else mined(kg.train, constants=False)
        fusion.rules.load_state_dict((parts[0][0] if parts else fusion).rules.state_dict())
        count_constants(fusion.rules, fusion.observed)
    if parts:
        _fit(fusion, parts, kg, val, joined, seed, progress)
    return fusion.eval()


def _fit(
    fusion: Fusion,
    parts: list[tuple[Fusion, Tensor]],
    kg: KnowledgeGraph,
    val: Tensor,
    joined: bool,
    seed: int,
    progress: bool,
) -> None:
    """Fits on each stand-in's links, and chooses by ``val``."""
    known, generator = TripleIndex(kg.full), torch.Generator().manual_seed(seed)

    def indexed(links: Tensor) -> TripleIndex:
        return TripleIndex(to_data(links, kg.num_nodes, kg.num_relations))

    with evaluating(torch.nn.ModuleList([fusion, *(part for part, _ in parts)])):
        bound = [(part.bound(), indexed(links)) for part, links in parts]
        samples = [sample_links(scorer.scorer, scorer.observed, answers, seed) for scorer, answers in bound]
        plain, full = fitted_weights(samples, kg.num_relations, joined)
        for part in (fusion, *(part for part, _ in parts)):
            part.calibration.weight.copy_(full)
        most, lists = min(40_000, 2 * links_to_rank(kg.num_nodes, 5e9)), []
        for scorer, answers in bound:
            rows = sample_rows(scorer.observed, answers, most, 0.1, generator)
            lists.append(
                shortlists(
                    scorer,
                    rows._replace(weight=rows.weight * odds_against(scorer.observed, answers)),
                    answers,
                    progress,
                )
            )
        train = lists[0] if len(lists) == 1 else Shortlists(*map(torch.cat, zip(*lists, strict=True)))
        del bound, lists, samples, parts[:]
        val = val[:, : min(2500, links_to_rank(kg.num_nodes, 2.5e8))]
        head, rel = known.split_key((answers := indexed(val)).keys)
        order = rel.argsort(stable=True)
        rows = Rows(head[order], rel[order], torch.ones_like(rel).float())
        choosing = shortlists(fusion.bound(), rows, answers, progress, known)

    fusion.reranker = _reranker(train, choosing, kg.num_relations, joined, seed, progress)

    def reciprocal_ranks(trust: float) -> Tensor:
        fusion.trust.fill_(trust)
        fusion.calibration.weight.copy_(plain.lerp(full, trust))
        return 1 / link_ranks(fusion, known, val, observed=kg.train)

    base, *others = map(reciprocal_ranks, _TRUST)
    gains = (torch.stack(others) - base).view(len(others), 2, -1).mean(1)
    # A gain that may be chance is no reason to leave the predictor's ranking.
    sure = gains.mean(1) > gains.std(1).nan_to_num(1) / gains.shape[1] ** 0.5
    fusion.trust.fill_(_TRUST[1 + int((gains.mean(1) * sure).argmax())] if sure.any() else 0)
    fusion.calibration.weight.copy_(plain.lerp(full, fusion.trust))


def _reranker(
    train: Shortlists, val: Shortlists, num_relations: int, joined: bool, seed: int, progress: bool
) -> Reranker:
    with seeded(seed, train.rel.device), torch.device("cpu"):
        network = Reranker(num_relations).to(train.rel.device)
    step = -(-len(train.rel) // 2000)
    features = train.features[::step][train.logit[::step].isfinite()].float()
    used = features.new_tensor([joined or "join" not in name for name in FEATURES])
    network.mean.copy_(features.mean(0).nan_to_num())
    network.scale.copy_(used / (features.std(0).nan_to_num() + 0.05))
    schedule = Schedule(epochs=20, patience=3, optimizer="adamw", lr=3e-3, average=0.3)
    trainer = Trainer(RerankingTask(network, train, val), schedule, seed)
    trainer.run(progress=progress)
    trainer.best()
    return network
