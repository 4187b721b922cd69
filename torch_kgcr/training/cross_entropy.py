"""Cross-entropy with any number of targets a row."""

from typing import Any

import torch
from torch import Tensor

from torch_kgcr.nn.modes import first_order_only
from torch_kgcr.nn.vectors import at_least_float32


def cross_entropy(scores: Tensor, row: Tensor, column: Tensor, weight: Tensor) -> Tensor:
    """The sum of ``-weight * log_softmax(scores)[row, column]``, for ``[B, N]`` scores and ``[M]`` targets.

    Autograd holds three more ``[B, N]`` tensors for this, and leaves denormal numbers, which slow a matmul down.
    """
    return _CrossEntropy.apply(scores, row, column, weight)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, row: Tensor, column: Tensor, weight: Tensor) -> Tensor:
        shares = at_least_float32(scores).softmax(1).clamp_(min=1e-22)
        ctx.save_for_backward(shares, row, column, weight)
        return -(shares[row, column].log() * weight).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first_order_only("this cross-entropy")
        shares, row, column, weight = ctx.saved_tensors
        weight = (grad * weight).to(shares.dtype)
        gradient = shares * weight.new_zeros(len(shares)).index_add_(0, row, weight)[:, None]
        gradient.view(-1).index_add_(0, row * shares.shape[1] + column, weight, alpha=-1)
        return gradient, None, None, None
