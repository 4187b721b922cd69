"""Composition risk: how much of a vector its neighbours cannot account for."""

from typing import Any

import torch
from torch import Tensor

from torch_kgcr.nn.modes import first_order_only, full_precision
from torch_kgcr.nn.vectors import at_least_float32

RIDGE = 1e-5
ZERO_LENGTH = 1e-18


def relative_residual(vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    r"""The distance from each vector to the span of its neighbours, relative to its length.

    .. math:: \min_a \|e - \textstyle\sum_i a_i e_i\| \, / \, \|e\|

    Args:
        vectors: ``[B, 1 + K, d]``, real: :math:`e`, then its neighbours.
        mask: ``[B, K]``, which neighbours exist.

    Returns:
        The ``[B]`` ratios, and where they are defined. With no neighbour or a zero vector, the ratio is 1.
    """
    if torch.compiler.is_compiling():  # A graph cannot hold the switch for TF32, which float64 does not need.
        ratio, defined = _RelativeResidual.apply(vectors.double(), mask)
        return ratio.to(at_least_float32(vectors).dtype), defined
    with full_precision(vectors.device):
        return _RelativeResidual.apply(at_least_float32(vectors), mask)


class _RelativeResidual(torch.autograd.Function):
    """The coefficients sit at a minimum, so the gradient need not go through them."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        gram = (vectors @ vectors.mT).double()
        system = gram[:, 1:, 1:] * (mask[:, :, None] & mask[:, None, :])
        # The ridge is relative because embeddings start tiny. It settles repeated and collinear neighbours.
        ridge = (RIDGE * system.amax((1, 2), keepdim=True)).clamp(min=1e-100)
        system = system + ridge * torch.eye(mask.shape[1], device=mask.device)
        solution = torch.linalg.solve_ex(system, gram[:, 1:, 0] * mask).result.to(vectors.dtype)
        weights = torch.cat([torch.ones_like(solution[:, :1]), -solution], dim=1)
        residual = (weights[:, None] @ vectors)[:, 0]
        distance, length = residual.norm(dim=1), vectors[:, 0].norm(dim=1)
        defined = mask.any(1) & (length > ZERO_LENGTH)
        ctx.save_for_backward(vectors[:, 0], weights, residual, distance, length, defined)
        ctx.mark_non_differentiable(defined)
        return torch.where(defined, distance / length, 1.0), defined

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None]:
        first_order_only("composition risk")
        own, weights, residual, distance, length, defined = ctx.saved_tensors
        live = defined & (distance > 0)  # A norm has no gradient at zero.
        distance, length = distance.where(live, 1.0)[:, None], length.where(live, 1.0)[:, None]
        scale = (grad * live)[:, None] / length
        grads = weights[:, :, None] * (scale * (residual / distance))[:, None, :]
        grads[:, 0] -= scale * (distance / length) * (own / length)
        return grads, None
