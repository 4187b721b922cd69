"""Filtered ranks, and the metrics made of them."""

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.memory import chunks, tile_rows

METRICS = ("mrr", "mr", "hits@1", "hits@3", "hits@10")


def filtered_ranks(scores: Tensor, targets: tuple[Tensor, Tensor], skipped: tuple[Tensor, Tensor]) -> Tensor:
    """The rank of each target: 1, plus the non-answers that score higher, plus half of those that tie.

    Args:
        scores: ``[B, N]``. It is overwritten.
        targets: The row and the column of each answer to rank.
        skipped: The distinct rows and columns of all true answers, the targets among them.
    """
    if scores.amax().isnan():
        raise InputError("the model gave a NaN score, which has no rank; its training may have diverged")
    row, column = targets
    own = scores[row, column, None]
    rivals = scores.shape[1] - torch.bincount(skipped[0], minlength=len(scores))

    # Over the rivals, sign(score - own) sums to higher - lower. The sign of NaN is 0, so an answer adds nothing,
    # and neither does an infinite score that ties.
    scores[skipped] = torch.nan
    exact = torch.float32 if scores.shape[1] <= 2**24 else torch.float64
    lead = own.new_empty(len(row), dtype=exact)
    for part in chunks(len(row), tile_rows(4 * scores.shape[1], scores.device.type)):
        lead[part] = scores.index_select(0, row[part]).sub_(own[part]).sign_().sum(1, dtype=exact)
    return 1 + (rivals[row] + lead.double()) / 2


def metric_values(ranks: Tensor) -> Tensor:
    """``[M, 5]``: what each rank adds to each of ``METRICS``."""
    return torch.stack([1 / ranks, ranks, ranks <= 1, ranks <= 3, ranks <= 10], dim=1)
