"""Complex vectors as real ones, and comparing vectors with a whole table."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.graph.syncs import sizes_are_free


def as_real(vectors: Tensor) -> Tensor:
    """Complex vectors as real ones of twice the length. Real ones stay as they are."""
    return torch.view_as_real(vectors.resolve_conj()).flatten(-2) if vectors.is_complex() else vectors


def as_complex(vectors: Tensor) -> Tensor:
    """The inverse of :func:`as_real`."""
    return torch.view_as_complex(at_least_float32(vectors).unflatten(-1, (-1, 2)))


def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    """``torch.complex``, which takes no bfloat16."""
    return torch.complex(at_least_float32(real), at_least_float32(imaginary))


def at_least_float32(values: Tensor) -> Tensor:
    """Values of half precision as float32. Others stay as they are."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def inner_products(points: Tensor, targets: Tensor) -> Tensor:
    """``[B, N]``: the inner product of each point with each target, in the precision of the targets."""
    points = points.to(targets.dtype)
    if _suits_onednn(points, targets):  # On AMD's processors it is twice as fast as the matmul, which goes to MKL.
        return F.linear(points.to_mkldnn(), targets.detach()).to_dense()
    return points @ targets.T


def _suits_onednn(points: Tensor, targets: Tensor) -> bool:
    """Whether a product is large, in float32 on a CPU, and has no gradient. A small one would not repay the set-up."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not sizes_are_free(targets):
        return False
    is_large = len(points) >= 16 and len(points) * targets.numel() >= 2**26
    return is_large and targets.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def negative_distances(points: Tensor, targets: Tensor) -> Tensor:
    """``[B, N]``: minus the Euclidean distance from each point to each target, in one matmul."""
    points, targets = at_least_float32(points), at_least_float32(targets)
    squared = at_least_float32(torch.addmm(targets.square().sum(1), points, targets.T, alpha=-2))
    return -squared.add_(points.square().sum(1, keepdim=True)).clamp_(min=1e-12).sqrt()
