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
        return self.weight * torch.stack([cubed_norms(f).sum() for f in factors]).sum() / max(1, len(head_index))


def cubed_norms(vectors: Tensor) -> Tensor:
    """``vectors.abs().pow(3).sum(-1)``, several times faster: torch's complex ``abs`` guards against overflow."""
    return _CubedNorms.apply(vectors.conj() if vectors.is_conj() else vectors)


class _CubedNorms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        squared = (x.real * x.real).addcmul_(x.imag, x.imag) if x.is_complex() else x * x
        modulus = squared.sqrt()
        ctx.save_for_backward(x, modulus)
        return squared.mul_(modulus).sum(-1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x, modulus = ctx.saved_tensors
        return x * (3 * grad[..., None] * (x.abs() if torch.is_grad_enabled() else modulus))  # A second one needs abs.
