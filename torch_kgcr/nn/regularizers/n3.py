"""The N3 regulariser."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from torch_kgcr.nn.predictors.adapt import as_scorer
from torch_kgcr.nn.predictors.protocol import Predictor


class N3(Module):
    r"""The weighted nuclear 3-norm of `Lacroix et al. (2018) <https://arxiv.org/abs/1806.07297>`_.

    .. math:: \frac{\lambda}{B} \sum_{(h,r,t)} \|h\|_3^3 + \|r\|_3^3 + \|t\|_3^3

    A complex coordinate counts by its modulus.

    Args:
        weight: The factor :math:`\lambda`.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, model: Predictor, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the scalar term for ``model`` and ``[B]`` ``head_index``, ``rel_type`` and ``tail_index``."""
        factors = as_scorer(model).factors(head_index, rel_type, tail_index)  # 3 x [B, d]
        head, rel, tail = (_CubedModulus.apply(f.conj() if f.is_conj() else f) for f in factors)
        return self.weight * (head + rel + tail) / max(1, len(head_index))


class _CubedModulus(torch.autograd.Function):
    """``x.abs().pow(3).sum()``, several times faster: torch's complex ``abs`` guards against overflow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        squared = (x.real * x.real).addcmul_(x.imag, x.imag) if x.is_complex() else x * x
        modulus = squared.sqrt()
        ctx.save_for_backward(x, modulus)
        return squared.mul_(modulus).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x, modulus = ctx.saved_tensors
        return x * (3 * grad * (x.abs() if torch.is_grad_enabled() else modulus))  # A second derivative needs abs.
