"""Fitting a fusion's calibrator on validation links, and checking it on test links."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.graph import KnowledgeGraph, TripleIndex, triples_of
from torch_kgcr.graph.domains import Domains
from torch_kgcr.graph.prior import MISSING_PER_OBSERVED, sample_by_prior
from torch_kgcr.graph.sparse import Best
from torch_kgcr.nn.fusion.calibrator import KNOTS, UNLIMITED, Calibrator, interpolated
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.fusion.sizes import Sizes

BINS = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_TOPS = (0.03, 0.1, 0.3, 0.6)
# The pull towards the fusion's own log-odds: on the shift, the slope, the saturation, and each piece's own slope.
_PULLS = (0.3, 0.3, 0.1, *[1.0] * (len(KNOTS) - 1))
_SCREENED, _SCREENED_SCORES = 10, 1e8  # The most rows that are screened for each that is drawn, and their scores.
_FEW_LINKS = 10  # A curve that is fitted on this many links gets half its probabilities.
_SINGLE_VALUED = 0.1  # The highest share of heads with several tails under which a relation's rows have a limit.


def fit_calibrator(
    scorer: BoundFusion, kg: KnowledgeGraph, known: TripleIndex, seed: int = 0, progress: bool = False
) -> None:
    """Fits the calibrator of a fusion on ``kg.val``, which is weighted to stand for a tenth of all links.

    The reliability is measured on ``kg.test``. Without test links, each half of the validation links checks a curve
    that is fitted on the other half.

    Args:
        scorer: The fusion, bound to ``kg.train``. It has seen no other links.
        kg: The graph.
        known: Every known link. None of these counts as a false one.
        seed: The random seed.
        progress: Whether to show bars.
    """
    generator, most = torch.Generator().manual_seed(seed), Sizes.of(kg).calibration_links
    scorer = scorer.restricted(Domains(kg, scorer.observed))
    false, weight = _sample_unknown(scorer, known, min(most, 300 + 2 * kg.val.num_edges), generator, progress)
    val, test = (
        triples_of(split)[:, torch.randperm(split.num_edges, generator=generator, device="cpu")[:most]]
        for split in (kg.val, kg.test)
    )
    logits = scorer.link_logits(torch.cat([false, val, test], dim=1), progress)[0].cpu().double().clamp(min=-30)
    false, val, test = logits.split([len(weight), val.shape[1], test.shape[1]])
    weight = weight.cpu().double() / (MISSING_PER_OBSERVED * kg.train.num_edges)  # For each true link of a sample.
    with torch.device("cpu"):
        curve = _fit_curve(val, false, weight)
        if len(test):
            checks = [(curve, test, false, weight)]
        else:
            halves = [(val[i::2], false[i::2], 2 * weight[i::2]) for i in (0, 1)]
            checks = [(_fit_curve(*other), *half) for other, half in zip(halves[::-1], halves, strict=True)]
        state = {
            "curve": curve.values,
            "saturation": curve.saturation,
            "top_odds": torch.tensor(_top_odds(curve, val, false, weight)),
            "observed_share": torch.tensor(2 * kg.train.num_edges / len(known.tails)),
            "num_links": torch.tensor(len(val)),
            "confidence": torch.tensor((1 + len(val) ** 2) / (_FEW_LINKS**2 + len(val) ** 2)),
            "room": _room(scorer.observed),
            "histogram": torch.empty(2, 0),
            "reliability": _reliability(checks),
            "in_solvers": torch.tensor(True),
        }
    scorer.model.calibrator.load_state_dict(state)


def rescale_calibrator(scorer: BoundFusion, kg: KnowledgeGraph, seed: int = 0, progress: bool = False) -> None:
    """Adjusts a calibrator to a fusion that has since been trained on all of ``kg``, so that no labels are left.

    More links change the log-odds, most of all on a small graph. What still holds is the number of missing links. So
    the calibrator is given the distribution of the log-odds of all unobserved links, to make them add up to it.
    """
    calibrator: Calibrator = scorer.model.calibrator
    generator, scorer = torch.Generator().manual_seed(seed), scorer.restricted(Domains(kg, scorer.observed))
    links, weight = _sample_unknown(scorer, scorer.observed, Sizes.of(kg).calibration_links, generator, progress)
    logits, slot = scorer.link_logits(links, progress)[0].clamp(min=-30).round(decimals=1).unique(return_inverse=True)
    count = torch.zeros_like(logits).index_add_(0, slot, weight) / kg.train.num_edges
    calibrator.histogram = torch.stack([logits, count]).to(calibrator.curve)
    calibrator.room.copy_(_room(scorer.observed))


def _sample_rows(
    scorer: BoundFusion, size: int, generator: torch.Generator, progress: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Draws rows that are likely to lack links: their heads, their relations, and how many rows each stands for.

    Counts draw many rows, and the first stage thins those out. By counts alone, a row that lacks many links could be
    drawn with a large weight, which would distort the whole sample.
    """
    device = scorer.observed.device
    screened = max(size, min(_SCREENED * size, int(_SCREENED_SCORES / scorer.num_nodes)))
    relations = torch.arange(scorer.num_relations, device=device)
    head, rel, weight = sample_by_prior(scorer.observed, relations, screened, generator)
    if len(head) <= size:
        return head, rel, weight
    parts = scorer.blocks(len(head), "Screening", progress)
    lacking = weight * torch.cat([scorer.candidate_logits(head[p], rel[p], False).sigmoid_().sum(1) for p in parts])
    lacking += lacking.mean() / 3  # The reranker may find links that the first stage does not.
    best = Best(size + 1, device)
    best.offer((lacking / (1 - torch.rand(len(head), generator=generator, device="cpu").to(device))).log(), 0, lacking)
    rows, stands_for = best.sample()
    return head[rows], rel[rows], weight[rows] * stands_for


def _sample_unknown(
    scorer: BoundFusion, known: TripleIndex, size: int, generator: torch.Generator, progress: bool
) -> tuple[Tensor, Tensor]:
    """A sample of the links that ``known`` lacks, which favours likely ones, and how many each stands for."""
    head, rel, weight = _sample_rows(scorer, size, generator, progress)
    nodes, best = known.num_nodes, Best(size + 1, known.device)
    for part in scorer.blocks(len(head), "Sampling links", progress):
        chance = scorer.candidate_logits(head[part], rel[part]).sigmoid_()
        chance[known.lookup(head[part], rel[part])] = 0
        draw = 1 - torch.rand(chance.shape, generator=generator, device="cpu").to(known.device)
        chance *= weight[part, None]
        best.offer((chance / draw).log().flatten(), part.start * nodes, chance.flatten())
    items, stands_for = best.sample()
    row = items // nodes
    return torch.stack([head[row], rel[row], items % nodes]), weight[row] * stands_for


class _Curve(NamedTuple):
    """The attributes ``curve`` and ``saturation`` of a calibrator."""

    values: Tensor
    saturation: Tensor

    def __call__(self, logits: Tensor) -> Tensor:
        """The log-odds that a link is a hidden one."""
        log_odds = interpolated(logits, self.values)
        return log_odds - F.softplus(log_odds + self.saturation.log())


@torch.enable_grad()
def _fit_curve(true: Tensor, false: Tensor, weight: Tensor) -> _Curve:
    """The rising curve with the least log-loss. ``weight`` is that of each false link for each true one."""
    knots = true.new_tensor(KNOTS)
    if len(true) == 0:
        return _Curve(knots, knots.new_zeros(()))
    most_saturation = 1 / _counted_odds(true, false, weight)
    change = knots.new_zeros(len(_PULLS), requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=100, line_search_fn="strong_wolfe")

    def curve(change: Tensor) -> _Curve:
        shift, log_slope, log_saturation = change[:3]
        rise = F.pad((knots.diff() * (log_slope + change[3:]).exp()).cumsum(0), (1, 0))
        return _Curve(rise - rise[3] + knots[3] + shift, most_saturation * log_saturation.exp())

    def loss() -> Tensor:
        optimizer.zero_grad()
        log_odds = curve(change)
        log_loss = F.softplus(-log_odds(true)).sum() + len(true) * weight @ F.softplus(log_odds(false))
        (total := log_loss + change.new_tensor(_PULLS) @ change.square()).backward()
        return total

    optimizer.step(loss)
    return curve(change.detach())


def _counted_odds(true: Tensor, false: Tensor, weight: Tensor) -> float:
    """A lower confidence bound on the odds of the top-scoring links, from counts alone."""

    def bound(share: float) -> float:
        """The odds among the links that score as high as this share of the true ones, less two standard errors."""
        count = max(1, int(share * len(true)))
        negatives = F.pad(len(true) * weight[false >= true.topk(count).values[-1]], (0, 1), value=0.5)
        error = (1 / count + negatives.square().sum() / negatives.sum().square()).sqrt()
        return float(count / negatives.sum() * (-2 * error).exp())

    return max(map(bound, _TOPS))


def _top_odds(curve: _Curve, true: Tensor, false: Tensor, weight: Tensor) -> float:
    """The attribute of a calibrator that limits the positive-unlabelled correction."""
    if len(true) == 0:
        return UNLIMITED
    return min(_counted_odds(true, false, weight), float(curve(true.quantile(0.975)).exp()))


def _room(observed: TripleIndex) -> Tensor:
    """The limits of :attr:`Calibrator.room`, from how often the heads of each relation have several tails.

    If a head has a second tail so rarely, a row without a tail lacks about one. A row with a tail can hardly lack one,
    and its limit leaves a tenfold margin for the exceptions.
    """
    rel, size = observed.split_key(observed.keys)[1], 2 * observed.num_relations
    several = (1 + rel[observed.offsets.diff() > 1].bincount(minlength=size)) / (1 + rel.bincount(minlength=size))
    room = torch.stack([1 + several, several / _SINGLE_VALUED], dim=1)
    return room.where(several[:, None] < _SINGLE_VALUED, UNLIMITED)


def _reliability(checks: list[tuple[_Curve, Tensor, Tensor, Tensor]]) -> Tensor:
    sums = torch.zeros(len(BINS) + 1, 3, dtype=torch.float64)
    for curve, true, false, weight in checks:
        chance = curve(torch.cat([true, false])).sigmoid()
        weight = torch.cat([torch.ones_like(true), weight * len(true)])
        terms = torch.stack([weight, weight * chance, (torch.arange(len(chance)) < len(true)).double()], dim=1)
        sums.index_add_(0, torch.bucketize(chance, chance.new_tensor(BINS)), terms)
    total, predicted, found = sums[1:][sums[1:, 1:].amax(1) >= 2].T
    return torch.stack([predicted / total, found / total, found], dim=1)
