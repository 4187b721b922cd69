"""Fitting what a link's score means on validation links, and checking it on test links."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.evaluation.links import links_to_rank
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, triples_of
from torch_kgcr.graph.domains import Domains
from torch_kgcr.graph.promise import promising_sample
from torch_kgcr.graph.sparse import Best
from torch_kgcr.nn import Fusion
from torch_kgcr.nn.missing.evidence import LinkEvidence
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.odds import KNOTS, Odds, interpolated

BINS = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_TOPS = (0.03, 0.1, 0.3, 0.6)
_STIFFNESS = 4.0  # The pull towards the model's own log-odds. It is worth some dozens of links.


def fit_odds(
    fusion: Fusion, kg: KnowledgeGraph, seed: int = 0, progress: bool = False, whole: Data | None = None
) -> tuple[Odds, list[dict[str, float]]]:
    """Fits the odds of a fusion that has seen ``kg.train``. Test links only leave the sample of false links.

    Each split is weighted to stand for a tenth of all links, so that its size does not matter. ``whole`` has every
    known link, if ``kg`` does not.

    Returns:
        The odds and, for each range of probabilities, the test ``links`` in it and the shares that were ``predicted``
        and ``found`` to be test links. Without test links, each half of the validation links checks the other's odds.
    """
    generator, most = torch.Generator().manual_seed(seed), min(4000, links_to_rank(kg.num_nodes, 5e8))
    whole = kg.full if whole is None else whole
    with evaluating(fusion):
        scorer = fusion.bind(kg.train)
        evidence = LinkEvidence(scorer, Domains(kg, scorer.observed), progress)
        false, weight = _false_links(evidence, TripleIndex(whole), min(most, 300 + 2 * kg.val.num_edges), generator)
        held_out = [triples_of(split) for split in (kg.val, kg.test)]
        held_out = [
            links[:, torch.randperm(links.shape[1], generator=generator, device="cpu")[:most]] for links in held_out
        ]
        logits = evidence.links(torch.cat([false, *held_out], dim=1)).cpu().double().clamp(min=-30)
    false, val, test = logits.split([len(weight), *(links.shape[1] for links in held_out)])
    weight = weight.cpu().double() * 9 / kg.train.num_edges  # For each true link of a sample.
    with torch.device("cpu"):
        odds = _fitted(val, false, weight * len(val))
        if len(test):
            checks = [(odds, test, false, weight)]
        else:
            halves = [(val[i::2], false[i::2], 2 * weight[i::2]) for i in (0, 1)]
            others = [_fitted(true, rest, share * len(true)) for true, rest, share in halves[::-1]]
            checks = [(other, *half) for other, half in zip(others, halves, strict=True)]
        return replace(odds, seen=kg.train.num_edges / whole.num_edges, links=len(val)), _reliability(checks)


def _false_links(
    evidence: LinkEvidence, known: TripleIndex, size: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """A sample of the links that ``known`` lacks, which favours likely ones, and how many each stands for."""
    nodes, relations = known.num_nodes, torch.arange(known.num_relations, device=known.device)
    head, rel, weight = promising_sample(evidence.index, relations, size, generator)
    best = Best(size + 1, known.device)
    for part in evidence.blocks(len(head), "Sampling links"):
        chance = evidence.rows(rel[part] * nodes + head[part]).sigmoid_()
        chance[known.lookup(head[part], rel[part])] = 0
        draw = 1 - torch.rand(chance.shape, generator=generator, device="cpu").to(known.device)
        chance *= weight[part, None]
        best.offer((chance / draw).log().flatten(), part.start * nodes, chance.flatten())
    items, stands_for = best.sample()
    row = items // nodes
    return torch.stack([head[row], rel[row], items % nodes]), weight[row] * stands_for


@torch.enable_grad()
def _fitted(true: Tensor, false: Tensor, weight: Tensor) -> Odds:
    if len(true) == 0:
        return Odds()
    knots = true.new_tensor(KNOTS)
    change = torch.zeros_like(knots, requires_grad=True)  # A shift, and then the log of each piece's slope.
    optimizer = torch.optim.LBFGS([change], max_iter=100, line_search_fn="strong_wolfe")

    def values() -> Tensor:
        rise = F.pad((knots.diff() * change[1:].exp()).cumsum(0), (1, 0))
        return rise - rise[3] + knots[3] + change[0]

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = F.softplus(-interpolated(true, values())).sum() + weight @ F.softplus(interpolated(false, values()))
        (total := total + _STIFFNESS * change.square().sum()).backward()
        return total

    optimizer.step(loss)
    fitted, counted = values().detach(), max(_surely_reached(true, false, weight, share) for share in _TOPS)
    return Odds(tuple(fitted.tolist()), min(counted, float(interpolated(true.quantile(0.975), fitted).exp())))


def _surely_reached(true: Tensor, false: Tensor, weight: Tensor, share: float) -> float:
    """The odds among the links that score as high as this share of the true ones, less two standard errors."""
    count = max(1, int(share * len(true)))
    rivals = F.pad(weight[false >= true.topk(count).values[-1]], (0, 1), value=0.5)
    error = (1 / count + rivals.square().sum() / rivals.sum().square()).sqrt()
    return float(count / rivals.sum() * (-2 * error).exp())


def _reliability(checks: list[tuple[Odds, Tensor, Tensor, Tensor]]) -> list[dict[str, float]]:
    sums = torch.zeros(len(BINS) + 1, 3, dtype=torch.float64)
    for odds, true, false, weight in checks:
        chance = odds.hidden(torch.cat([true, false])).sigmoid()
        weight = torch.cat([torch.ones_like(true), weight * len(true)])
        terms = torch.stack([weight, weight * chance, (torch.arange(len(chance)) < len(true)).double()], dim=1)
        sums.index_add_(0, torch.bucketize(chance, chance.new_tensor(BINS)), terms)
    return [
        {"predicted": predicted / total, "found": found / total, "links": int(found)}
        for total, predicted, found in sums[1:].tolist()
        if max(predicted, found) >= 2
    ]
