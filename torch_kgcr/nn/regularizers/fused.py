"""CompilE's risk on a CPU, where each small tensor operation would cost more than its arithmetic."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_kgcr.compiled import arrays
from torch_kgcr.nn.modes import first_order_only
from torch_kgcr.nn.predictors.protocol import Scorer
from torch_kgcr.nn.regularizers.neighbors import Neighborhood
from torch_kgcr.nn.regularizers.risk import RIDGE, ZERO_LENGTH


def fused_risk(scorer: Scorer, neighborhoods: Sequence[Neighborhood], compared: Sequence[str]) -> Tensor:
    """The mean risk over some modes, with a damped gradient. Each distinct factor is looked up once.

    Args:
        scorer: A model whose ``factors`` are :func:`~torch_kgcr.nn.predictors.protocol.lookups`.
        neighborhoods: The facts and their neighbours in each mode.
        compared: The parts, out of ``"hrt"``, whose product each mode compares.
    """
    from torch_kgcr.nn.regularizers import kernels  # numba takes a second to load.

    size, slots = neighborhoods[0].mask.shape
    ids = np.empty((3, len(compared), size, 1 + slots), np.int64)
    for mode, (parts, _) in enumerate(neighborhoods):
        for part in range(3):
            ids[part, mode] = parts[part].numpy()
    sizes = np.stack([mask.numpy().sum(1) for _, mask in neighborhoods])
    compares = np.array([[part in own for own in compared] for part in "hrt"])
    bound = max(scorer.num_nodes, 2 * scorer.num_relations)
    if ids.min() < 0 or ids.max() >= bound:
        raise IndexError("CompilE was given an id that is out of range")
    head, rel, tail = (torch.from_numpy(kernels.number(ids[i], sizes, compares[i], bound)) for i in range(3))
    factors = scorer.factors(head.view(-1, 1, 1), rel.view(1, -1, 1), tail.view(1, 1, -1))
    ids += np.cumsum([0, len(head), len(rel)])[:, None, None, None]
    rows = [ids[compares[:, mode], mode] for mode in range(len(compared))]
    return _FusedRisk.apply(rows, sizes, *factors)


class _FusedRisk(torch.autograd.Function):
    """The gradient is computed along with the value."""

    @staticmethod
    def forward(ctx: Any, rows: list[np.ndarray], sizes: np.ndarray, *factors: Tensor) -> Tensor:
        from torch_kgcr.nn.regularizers import kernels

        dtype = reduce(torch.promote_types, (factor.dtype for factor in factors), torch.float32)
        table = torch.cat([factor.flatten(0, -2).to(dtype) for factor in factors])
        ctx.grads, ctx.factors = torch.zeros_like(table), [(factor.shape, factor.is_complex()) for factor in factors]
        values, grads = arrays(table, ctx.grads)
        risks = [kernels.mean_risk(values, grads, *mode, RIDGE, ZERO_LENGTH) for mode in zip(rows, sizes, strict=True)]
        reals = values.view(values.real.dtype)
        grads *= (np.einsum("ij,ij->i", reals, reals).clip(max=1) / len(risks))[:, None]  # The damping.
        return torch.tensor(sum(risks) / len(risks), dtype=dtype.to_real(), device="cpu")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first_order_only("composition risk")
        parts = zip(
            (ctx.grads * grad).split([shape[:-1].numel() for shape, _ in ctx.factors]), ctx.factors, strict=True
        )
        return None, None, *((part if is_complex else part.real).view(shape) for part, (shape, is_complex) in parts)
