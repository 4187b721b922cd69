"""Adding stretches of a sparse matrix to dense rows."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.compiled import arrays, can_compile
from torch_kgcr.graph.sparse import expand_in_pieces
from torch_kgcr.nn.predictors.composite.weights import SparseRows


class Terms(NamedTuple):
    """The terms ``factor[i] * values[j]`` of the cells ``[row[i], columns[j]]``, for each ``j`` of each range ``i``.

    A range has ``size[i]`` entries from ``start[i]`` on. As ``factor`` or ``values``, ``None`` stands for ones.
    """

    row: Tensor
    start: Tensor
    size: Tensor
    columns: Tensor
    values: Tensor | None = None
    factor: Tensor | None = None

    @classmethod
    def of(cls, row: Tensor, entity: Tensor, weights: SparseRows, factor: Tensor | None = None) -> Terms:
        """The weights of each ``entity``, for its ``row``."""
        return cls(row, *weights.span(entity), weights.peers, weights.values, factor)

    def add_to(self, out: Tensor, total: int | None = None) -> Tensor:
        """Adds the terms to ``out``, and returns that. A caller who knows their ``total`` number saves a host sync."""
        row, start, size, columns, values, factor = self
        factor = torch.ones_like(row, dtype=out.dtype) if factor is None else factor.to(out.dtype)
        if can_compile(out):
            from torch_kgcr.nn.predictors.composite import kernels  # numba takes a second to load.

            kernels.add_terms(*arrays(out, row, start, size, factor, columns, factor[:0] if values is None else values))
            return out
        for owner, entry in expand_in_pieces(start, size, total):
            terms = factor[owner] if values is None else factor[owner] * values[entry]
            out.view(-1).index_add_(0, row[owner] * out.shape[1] + columns[entry], terms)
        return out
