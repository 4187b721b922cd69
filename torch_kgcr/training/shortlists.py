"""The shortlists that a reranker learns from."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph import TripleIndex
from torch_kgcr.memory import chunks
from torch_kgcr.nn.fusion.first_stage_fit import Rows, negative_weight, sample_rows
from torch_kgcr.nn.fusion.reranker import LEADERS
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.fusion.shortlist import SHORTLIST
from torch_kgcr.nn.fusion.sizes import Sizes
from torch_kgcr.progress import track

_ROWS_WITHOUT_ANSWER = 0.25  # For each row with an answer.
_DRAWN_FALSE, _DRAWN_TRUE = 12, 4  # A reranker learns from the leading tails of a row, and this many of the others.
_THINNED = LEADERS + _DRAWN_FALSE + _DRAWN_TRUE


class Shortlists(NamedTuple):
    """The shortlists of ``B`` rows, with their answers.

    Attributes:
        rel: ``[B]`` relations.
        weight: ``[B]``: the factor on the log-loss of each row's false tails.
        features: ``[B, K, F]``, in half precision.
        logit: ``[B, K]``: the first stage's.
        true: ``[B, K]``: how many answers each tail stands for.
        false: ``[B, K]``: how many false tails it stands for. An observed or a skipped link stands for neither.
        rest: ``[B]``: the logsumexp of the logits of the false tails that are not on the shortlist.
        is_further: ``[B]``: whether a row is from one of the further folds.
    """

    rel: Tensor
    weight: Tensor
    features: Tensor
    logit: Tensor
    true: Tensor
    false: Tensor
    rest: Tensor
    is_further: Tensor


def shortlists_to_fit(scorer: BoundFusion, answers: TripleIndex, sizes: Sizes, seed: int, progress: bool) -> Shortlists:
    """The thinned shortlists of rows with a holdout link, and of some without one, weighted to stand for all rows."""
    generator = torch.Generator().manual_seed(seed)
    rows = sample_rows(scorer.observed, answers, sizes.reranker_rows, _ROWS_WITHOUT_ANSWER, generator)
    rows = rows._replace(weight=rows.weight * negative_weight(scorer.observed, answers))
    draws = torch.rand(len(rows.head), SHORTLIST, generator=generator, device="cpu").to(rows.head.device)
    return _shortlists(scorer, rows, answers, answers, progress, draws if scorer.num_nodes > _THINNED else None)


def shortlists_to_rank(scorer: BoundFusion, answers: TripleIndex, known: TripleIndex, progress: bool) -> Shortlists:
    """The whole shortlists of the rows of some ``answers``. The ``known`` links do not count against their ranks."""
    head, rel = answers.split_key(answers.keys)
    rel, order = rel.sort(stable=True)
    return _shortlists(scorer, Rows(head[order], rel, torch.ones_like(rel).float()), answers, known, progress, None)


def _shortlists(
    scorer: BoundFusion, rows: Rows, answers: TripleIndex, known: TripleIndex, progress: bool, draws: Tensor | None
) -> Shortlists:
    size, new = len(rows.head), rows.weight.new_empty
    width = min(scorer.num_nodes, SHORTLIST) if draws is None else _THINNED
    features = new(size, width, len(scorer.model.reranker.mean), dtype=torch.half)
    is_further = torch.zeros_like(rows.rel, dtype=torch.bool)
    logit, true, false = (new(size, width) for _ in range(3))
    lists = Shortlists(rows.rel, rows.weight, features, logit, true, false, new(size), is_further)
    for part in track(chunks(size, scorer.rows_at_once), "Gathering features", progress):
        head, rel = rows.head[part], rows.rel[part]
        listed, logits = scorer.shortlisted(head, rel)
        is_answer = torch.zeros_like(logits, dtype=torch.bool)
        is_answer[answers.lookup(head, rel)] = True
        logits[known.lookup(head, rel)] = -torch.inf
        true, false = is_answer.gather(1, listed.tail), logits.gather(1, listed.tail).isfinite()
        place, lists.true[part], lists.false[part] = _thinned(true, false, None if draws is None else draws[part])
        features[part] = listed.features[torch.arange(len(head), device=head.device)[:, None], place]
        lists.logit[part] = listed.logit.gather(1, place).clamp(min=-1e4)
        lists.rest[part] = (logits.scatter_(1, listed.tail, -torch.inf).clamp_(-50, 50).exp_().sum(1)).log()
    return lists


def _thinned(true: Tensor, false: Tensor, draws: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Some positions on each shortlist, and how many true and how many false tails each of those stands for."""
    every = torch.arange(true.shape[1], device=true.device).expand_as(true)
    if draws is None:
        return every, true, false
    places, counts = [every[:, :LEADERS]], [torch.ones_like(draws[:, :LEADERS])]
    for kind, size in ((false[:, LEADERS:], _DRAWN_FALSE), (true[:, LEADERS:], _DRAWN_TRUE)):
        drawn = (kind + draws[:, : kind.shape[1]]).topk(size).indices
        places.append(LEADERS + drawn)
        counts.append(kind.gather(1, drawn) * (kind.sum(1, keepdim=True) / size).clamp(min=1))
    place, count = torch.cat(places, dim=1), torch.cat(counts, dim=1)
    return place, count * true.gather(1, place), count * false.gather(1, place)
