"""Fitting a fusion's first stage on links that its predictor has not seen."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.prior import MISSING_PER_OBSERVED, sample_by_prior
from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn.fusion.first_stage import PAIR_FEATURES, PRIOR, ROW_FEATURES, FirstStage, GraphStatistics
from torch_kgcr.nn.predictors.protocol import Scorer

_TAILS = 16  # Of each row, this many of the best tails are taken, and this many random ones.
_FEW_LINKS = 1500  # With far fewer, counts hardly change the order of the scores.
_SHRINKAGES = (1e5, 300.0, 30.0, 3.0)


class Sample(NamedTuple):
    """Unobserved links, sorted by relation and weighted to stand for all of them.

    Attributes:
        features: ``[M, F]``.
        rel: The relation of each link.
        label: Whether it is held out.
        weight: How many links it stands for.
        fold: 0 to 3, the same for all links of a row.
    """

    features: Tensor
    rel: Tensor
    label: Tensor
    weight: Tensor
    fold: Tensor

    def only(self, mask: Tensor) -> "Sample":
        """The same links, of which those outside ``mask`` count for nothing."""
        return self._replace(weight=self.weight * mask)

    def pieces(self) -> Iterator["Sample"]:
        """Views of a fixed size, so that sums over them need little memory and come out the same under any budget."""
        return (Sample(*(column[part] for column in self)) for part in chunks(len(self.rel), 2**15))

    def logits(self, weight: Tensor) -> Tensor:
        """The log-odds of each link under the first stage's weights."""
        return (weight.index_select(0, self.rel) * self.features) @ weight.new_ones(weight.shape[1])

    def loss(self, weight: Tensor) -> float:
        """The weighted log-loss of the first stage's weights."""
        return float(
            sum(
                F.binary_cross_entropy_with_logits(piece.logits(weight), piece.label, piece.weight, reduction="sum")
                for piece in self.pieces()
            )
        )


class Rows(NamedTuple):
    """Rows, sorted by relation, and how many rows each stands for."""

    head: Tensor
    rel: Tensor
    weight: Tensor


def fit_first_stage(
    predictor: Scorer, observed: TripleIndex, held_out: TripleIndex, rows: int, seed: int, joined: bool = True
) -> tuple[Tensor, Tensor]:
    """Fits two sets of weights: one that keeps the order of the predictor's scores, and one that may change it.

    The shrinkage is chosen on a quarter of the rows. The weights that change the order are pulled to zero the harder,
    the fewer links there are.
    """
    sample = _sample_links(predictor, observed, held_out, rows, seed)
    size = 2 * observed.num_relations
    reorders = torch.arange(len(PRIOR), device=sample.rel.device) > len(ROW_FEATURES)
    if not joined:
        sample.features[:, -len(PAIR_FEATURES)] = 0
    pull = 1 + reorders * (_FEW_LINKS / (1 + sample.label.sum() / 2)) ** 2
    fitting, choosing = sample.only(sample.fold > 0), sample.only(sample.fold == 0)
    shrinkage = min(_SHRINKAGES, key=lambda value: choosing.loss(_newton(fitting, size, pull, value)))
    plain = _newton(sample._replace(features=sample.features * ~reorders), size, pull, shrinkage)
    return plain, _newton(sample, size, pull, shrinkage)


def sample_rows(
    observed: TripleIndex, held_out: TripleIndex, most: int, others: float, generator: torch.Generator
) -> Rows:
    """At most ``most`` rows with a held-out link, and ``others`` times as many of the rest."""
    drawn = torch.randperm(len(held_out.keys), generator=generator, device="cpu")[:most].to(observed.device)
    every = torch.arange(2 * observed.num_relations, device=observed.device)
    *rest, weight = sample_by_prior(observed, every, max(400, int(others * len(drawn))), generator, held_out)
    head, rel = (torch.cat(pair) for pair in zip(observed.split_key(held_out.keys[drawn]), rest, strict=True))
    weight = torch.cat([weight.new_ones(len(drawn)), weight * len(drawn) / len(held_out.keys)])
    order = rel.argsort(stable=True)
    return Rows(head[order], rel[order], weight[order])


def negative_weight(observed: TripleIndex, held_out: TripleIndex) -> float:
    """The factor on a false link's weight, under which the held-out links stand for a tenth of all links."""
    return len(held_out.tails) / max(1, len(observed.tails)) / MISSING_PER_OBSERVED


def _sample_links(scorer: Scorer, observed: TripleIndex, held_out: TripleIndex, most: int, seed: int) -> Sample:
    """Unobserved links of the rows of :func:`sample_rows`."""
    generator, device, size = torch.Generator().manual_seed(seed), observed.device, observed.num_nodes
    head, rel, row_weight = sample_rows(observed, held_out, most, 1, generator)
    fold = torch.randint(4, head.shape, generator=generator, device="cpu").to(device)
    random_tails = torch.randint(size, (len(head), _TAILS), generator=generator, device="cpu").to(device)

    # Written in place: small results, kept between large blocks, would pin the heap.
    statistics, filled = GraphStatistics.of(observed), 0
    room = len(head) * (2 * _TAILS + 1) + int(held_out.span(head, rel)[1].sum())
    new = row_weight.new_empty
    sample = Sample(new(room, len(PRIOR)), rel.new_empty(room), new(room), new(room), new(room, dtype=torch.int8))
    for rows in chunks(len(head), block_rows(2 * size, device, at_least=128)):
        scores = scorer.as_logits(scorer.score_tails(head[rows], rel[rows]).float())
        features = statistics.features(observed, scores, head[rows], rel[rows])
        # The random tails stand for all but the best, the head and the held-out ones, which stand for themselves.
        weight = torch.zeros_like(features.scores)
        weight.scatter_add_(1, random_tails[rows], weight.new_full((len(weight), _TAILS), size / _TAILS))
        weight.scatter_(1, features.scores.topk(min(_TAILS, size)).indices, 1)
        weight[torch.arange(len(weight), device=device), head[rows]] = 1
        weight[held_out.lookup(head[rows], rel[rows])] = 1
        row, tail = weight.nonzero().T
        row, tail = (ids[features.scores[row, tail] > -torch.inf] for ids in (row, tail))
        label = held_out.contains(head[rows][row], rel[rows][row], tail).float()
        design = FirstStage.design(features, head[rows], row, tail)
        part = design, rel[rows][row], label, weight[row, tail] * row_weight[rows][row], fold[rows][row]
        for column, values in zip(sample, part, strict=True):
            column[filled : filled + len(row)] = values
        filled += len(row)
    sample = Sample(*(column[:filled] for column in sample))
    return sample._replace(
        weight=sample.weight.where(sample.label > 0, sample.weight * negative_weight(observed, held_out))
    )


def _newton(sample: Sample, num_rows: int, pull: Tensor, shrinkage: float) -> Tensor:
    """``[num_rows, F]`` weights: shared ones pulled to the prior, plus each relation's own pulled to zero."""
    prior = sample.features.new_tensor(PRIOR)
    stiff = shrinkage * pull
    of_shared, of_own = pull.double().diag(), stiff.double().diag()

    def objective(shared: Tensor, own: Tensor) -> float:
        return (
            sample.loss(shared + own)
            + float((pull * (shared - prior).square()).sum() + (stiff * own.square()).sum()) / 2
        )

    shared, own = prior, prior.new_zeros(num_rows, len(prior))
    value = objective(shared, own)
    for _ in range(40):
        gradient, hessian = torch.zeros_like(own), of_own.new_zeros(num_rows, *of_own.shape)
        for piece in sample.pieces():
            p = piece.logits(shared + own).sigmoid()
            gradient.index_add_(0, piece.rel, piece.features * (piece.weight * (p - piece.label))[:, None])
            scaled = (piece.features * (piece.weight * p * (1 - p)).sqrt()[:, None]).double()
            rows, lengths = piece.rel.unique_consecutive(return_counts=True)
            hessian.index_add_(0, rows, torch.stack([part.T @ part for part in scaled.split(lengths.tolist())]))

        # The Hessian is an arrow of small blocks: eliminate each relation's, and solve for the shared step.
        inverse = torch.linalg.inv(hessian + of_own)
        own_gradient = (gradient + stiff * own).double()[..., None]
        reduced = (gradient.sum(0) + pull * (shared - prior)).double()[:, None] - (
            hessian @ inverse @ own_gradient
        ).sum(0)
        shared_step = torch.linalg.solve(of_shared + (hessian @ inverse).sum(0) @ of_own, reduced)
        own_step = inverse @ (own_gradient - hessian @ shared_step)
        for length in (0.5**i for i in range(20)):
            trial = shared - length * shared_step[:, 0].float(), own - length * own_step[..., 0].float()
            if (reached := objective(*trial)) < value:
                break
        else:
            break
        (shared, own), value, gain = trial, reached, value - reached
        if gain < 1e-4 * value:
            break
    weight = shared + own
    weight[:, 0].clamp_(min=1e-3)  # A better score never makes a link less likely.
    return weight
