"""Complex vectors as real ones, and comparing vectors with a whole table."""

import torch
from torch import Tensor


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
    return points.to(targets.dtype) @ targets.T


def negative_distances(points: Tensor, targets: Tensor) -> Tensor:
    """``[B, N]``: minus the Euclidean distance from each point to each target, in one matmul."""
    points, targets = at_least_float32(points), at_least_float32(targets)
    squared = at_least_float32(torch.addmm(targets.square().sum(1), points, targets.T, alpha=-2))
    return -squared.add_(points.square().sum(1, keepdim=True)).clamp_(min=1e-12).sqrt()
