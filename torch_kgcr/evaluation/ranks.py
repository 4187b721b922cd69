"""Filtered ranks, and the metrics made of them."""

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import block_rows, chunks

METRICS = ("mrr", "mr", "hits@1", "hits@3", "hits@10")


def filtered_ranks(
    scores: Tensor, targets: tuple[Tensor, Tensor], skipped: tuple[Tensor, Tensor], gaps: Tensor | None = None
) -> Tensor:
    """The rank of each target: 1, plus the non-answers that score higher, plus half of those that tie.

    Args:
        scores: ``[B, N]``. It is overwritten.
        targets: The row and the column of each answer to rank.
        skipped: The distinct rows and columns of all true answers, the targets among them.
        gaps: ``[B, N]`` integers from 0. It is overwritten.

    Returns:
        ``[M]`` ranks in float64, on the CPU, since some devices lack that type. With ``gaps``, ``[M, 2]``: those, and
        the ranks among the non-answers of the target's own gap.
    """
    has_nan = scores.amax().isnan()
    row, column = targets
    own = scores[row, column, None]
    negatives = scores.shape[1] - tally(skipped[0], len(scores))
    if gaps is not None:
        own_gap = gaps[row, column, None]
        gaps[skipped] = gaps.new_full((), -1)

    # Over the negatives, sign(score - own) sums to higher - lower. The sign of NaN is 0, so an answer adds nothing,
    # and neither does an infinite score that ties.
    scores[skipped] = scores.new_full((), torch.nan)
    exact = torch.float32 if scores.shape[1] <= 2**23 else torch.long
    halves = row.new_zeros(2, len(row))
    for part in chunks(len(row), block_rows(4 * scores.shape[1], scores.device)):
        signs = scores.index_select(0, row[part]).sub_(own[part]).sign_()
        halves[0, part] = signs.sum(1, dtype=exact)
        if gaps is not None:
            alike = gaps.index_select(0, row[part]).eq_(own_gap[part])
            halves[1, part] = signs.add_(1).mul_(alike).sum(1, dtype=exact)
    halves[0] += negatives[row]
    if has_nan:
        raise InputError("the model gave a NaN score, which has no rank; its training may have diverged")
    ranks = 1 + halves.cpu().double() / 2
    return ranks[0] if gaps is None else ranks.T


def metric_values(ranks: Tensor) -> Tensor:
    """``[M, 5]``: what each rank adds to each of ``METRICS``."""
    return torch.stack([1 / ranks, ranks, ranks <= 1, ranks <= 3, ranks <= 10], dim=1)
