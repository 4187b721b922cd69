"""Regularisers: ``regularizer(model, head_index, rel_type, tail_index)`` is a term to add to the loss."""

from torch_kgcr.nn.regularizers.compile import CompilE
from torch_kgcr.nn.regularizers.dura import DURA
from torch_kgcr.nn.regularizers.n3 import N3

__all__ = ["DURA", "N3", "CompilE"]
