"""Adding rows of a sparse matrix to dense ones."""

import torch
from torch import Tensor

from torch_kgcr.compiled import arrays, can_compile
from torch_kgcr.graph.sparse import expand_in_pieces
from torch_kgcr.nn.predictors.composite.weights import SparseRows


def add_rows(out: Tensor, row: Tensor, entity: Tensor, weights: SparseRows, factor: Tensor | None = None) -> Tensor:
    """Adds the weights of each ``entity``, times its ``factor``, to its ``row`` of ``out``."""
    return add_ranges(out, row, *weights.span(entity), factor, weights.peers, weights.values)


def add_ranges(
    out: Tensor,
    row: Tensor,
    start: Tensor,
    count: Tensor,
    factor: Tensor | None,
    columns: Tensor,
    values: Tensor | None = None,
) -> Tensor:
    """Adds ``factor[i] * values[j]`` to ``out[row[i], columns[j]]``, for each ``j`` of each range ``i``.

    ``None`` stands for ones. It returns ``out``.
    """
    factor = torch.ones_like(row, dtype=out.dtype) if factor is None else factor.to(out.dtype)
    if can_compile(out):
        from torch_kgcr.nn.predictors.composite import kernels  # numba takes a second to load.

        kernels.add_ranges(*arrays(out, row, start, count, factor, columns, factor[:0] if values is None else values))
        return out
    for owner, entry in expand_in_pieces(start, count):
        terms = factor[owner] if values is None else factor[owner] * values[entry]
        out.view(-1).index_add_(0, row[owner] * out.shape[1] + columns[entry], terms)
    return out
