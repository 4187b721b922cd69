"""The max-t-norm composition of a beam with rows of links, which is one hop of CQD."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.compiled import arrays, can_compile, can_launch, in_threads, launch
from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn.solvers.search.beam import Block
from torch_kgcr.nn.solvers.search.fuzzy import T_NORMS

_GPU_COLUMNS = 1024  # Of one program.
_THREAD_CELLS = 2**20  # Less work than this does not pay for a thread.


class Scaling(NamedTuple):
    """What turns the entry ``x`` of a row into a truth value for a query: ``ceiling * (x - low) / span``.

    Attributes:
        low: ``[B]``, for each query.
        span: ``[B]``.
        ceiling: The most that a predicted link is worth.
    """

    low: Tensor
    span: Tensor
    ceiling: float


def compose(out: Tensor, rows: Tensor, block: Block, scaling: Scaling, t_norm: str) -> Tensor:
    """Raises ``out[query]`` to the t-norm of ``value`` and the scaled ``rows[row]``, for each pair of a block.

    Args:
        out: ``[B, N]`` truth values. They are changed in place, unless a gradient is wanted.
        rows: ``[R, N]``: the block's rows.
        block: The pairs.
        scaling: How an entry of a row becomes a truth value.
        t_norm: The t-norm's name.

    Returns:
        The new values.
    """
    (low, span, ceiling), width = scaling, out.shape[1]
    wants_gradient = any(tensor.requires_grad for tensor in (out, rows, block.value, low))
    if not wants_gradient and can_compile(rows):
        from torch_kgcr.nn.solvers.search import kernel  # numba takes a second to load.

        arguments = *arrays(out, rows, block.query, block.row, block.value, low, span), ceiling, t_norm == "min"
        at_least = max(1, _THREAD_CELLS // len(block.row))
        in_threads(lambda part: kernel.compose(*arguments, part.start, part.stop), width, at_least)
    elif not wants_gradient and can_launch(rows):
        from torch_kgcr.nn.solvers.search import gpu_kernel

        starts = torch.searchsorted(block.query, torch.arange(len(out) + 1, device=out.device))
        arguments = out, rows, starts, block.row, block.value, low, span, ceiling, width
        programs = len(out) * -(-width // _GPU_COLUMNS)
        launch(gpu_kernel.compose, programs, *arguments, MINIMUM=t_norm == "min", COLUMNS=_GPU_COLUMNS)
    else:
        for pairs in chunks(len(block.row), len(block.row) if wants_gradient else block_rows(4 * width, out.device)):
            query, links = block.query[pairs], rows.index_select(0, block.row[pairs])
            above = (links - low.index_select(0, query)[:, None]).clamp(min=0)
            links = ceiling * (above / span.index_select(0, query)[:, None])
            reduce = out.scatter_reduce if wants_gradient else out.scatter_reduce_
            out = reduce(0, query[:, None].expand_as(links), T_NORMS[t_norm](block.value[pairs, None], links), "amax")
    return out
