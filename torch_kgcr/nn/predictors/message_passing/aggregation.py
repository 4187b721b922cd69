"""Sending states along typed edges and combining them, without a tensor of all messages."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torch_kgcr.compiled import arrays, can_compile, can_launch, in_threads, launch
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import expand, offsets, pieces
from torch_kgcr.graph.syncs import sizes_are_free, tally
from torch_kgcr.memory import block_rows
from torch_kgcr.nn.modes import first_order_only

_LANES = 32  # The compiled loops take widths in multiples of this.


def _kernels() -> Any:
    from torch_kgcr.nn.predictors.message_passing import kernels  # numba takes a second to load.

    return kernels


class Edges(NamedTuple):
    """Typed edges, sorted by the node that receives. Whoever receives from a node also sends to it.

    Attributes:
        start: ``[N + 1]``: where each node's edges start.
        sender: ``[E]`` int32.
        kind: ``[E]`` int32: the row of the weights that scales the message.
    """

    start: Tensor
    sender: Tensor
    kind: Tensor

    @classmethod
    def of(cls, receiver: Tensor, kind: Tensor, sender: Tensor, num_nodes: int) -> Edges:
        """The edges of three columns that are sorted by ``receiver``."""
        return cls(offsets(tally(receiver, num_nodes)), sender.int(), kind.int())

    @classmethod
    def along(cls, index: TripleIndex) -> Edges:
        """The edges by which each link's tail receives from its head."""
        tail, inverse, head = index.triples()
        return cls.of(tail, index.invert(inverse), head, index.num_nodes)

    def spread(self, mask: Tensor) -> Tensor:
        """A ``[B, N]`` mask with its neighbours. A row that is mostly set is filled, which ends the work on it."""
        if sizes_are_free(mask) and mask.all():
            return mask
        if can_compile(self.start):
            before, mask = mask, mask.clone()
            _kernels().spread(*arrays(self.start, self.sender, before, mask))
        else:
            near = F.embedding_bag(self.sender, mask.T.contiguous().float(), self.start[:-1].int(), mode="sum")
            mask = mask | (near.T > 0)
        return mask | (4 * mask.sum(1, keepdim=True) > 3 * mask.shape[1])


class Rows(NamedTuple):
    """``R`` copies of the graph, whose nodes may share states.

    Attributes:
        slot: ``[R, N]`` int32: the row of the states that each node has.
        table: ``[R]``: which table of weights each copy uses.
        source: ``[R, N]``: the factor on the copy's query vector in each node's boundary.
    """

    slot: Tensor
    table: Tensor
    source: Tensor


def aggregate(
    edges: Edges,
    rows: Rows,
    values: tuple[Tensor, Tensor, Tensor],
    targets: tuple[Tensor, Tensor],
    moments: bool = False,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """Combines the messages ``x[sender] * weight[kind]`` into some nodes. A node's boundary is one more message.

    Args:
        edges: The graph.
        rows: Its copies.
        values: The ``[S, d]`` states ``x``, the ``[G, kinds, d]`` tables ``weight``, and the ``[R, d]`` query vectors.
        targets: The copy and the node of each of ``T`` targets.
        moments: Whether to give the mean, maximum, minimum and standard deviation in place of the sum.
        edge_weight: An ``[E]`` factor on each message.

    Returns:
        ``[T, d]``, or ``[T, 4d]`` moments.
    """
    if edge_weight is None and all(map(can_compile, values)):
        if (width := values[0].shape[1]) % _LANES == 0:
            return _Compiled.apply(edges, rows, targets, moments, *values)
        out = _Compiled.apply(edges, rows, targets, moments, *(F.pad(value, (0, -width % _LANES)) for value in values))
        return out.unflatten(1, (4 if moments else 1, -1))[..., :width].flatten(1)
    if edge_weight is None and all(map(can_launch, values)):
        return _Launched.apply(edges, rows, targets, moments, *values)
    size = block_rows(4 * values[0].shape[1], values[0].device)
    parts = []
    for part in pieces(edges.start.diff()[targets[1]] + 1, size):
        arguments = edges, rows, targets[0][part], targets[1][part], moments, edge_weight, *values
        # The backward pass makes a piece's messages again, so only one piece's are ever held.
        parts.append(
            checkpoint(_aggregated, *arguments, use_reentrant=False, preserve_rng_state=False)
            if torch.is_grad_enabled()
            else _aggregated(*arguments)
        )
    return torch.cat([values[0].new_empty(0, values[0].shape[1] * (4 if moments else 1)), *parts])


def _aggregated(
    edges: Edges, rows: Rows, row: Tensor, node: Tensor, moments: bool, edge_weight: Tensor | None, *values: Tensor
) -> Tensor:
    (x, weight, query), count = values, edges.start[node + 1] - edges.start[node]
    target, edge = expand(edges.start[node], count)
    # Unlike that of index_select, CUDA's backward pass of x[index] takes the repeats of an index one by one.
    states = x.index_select(0, rows.slot[row[target], edges.sender[edge]])
    kinds = rows.table[row[target]] * weight.shape[1] + edges.kind[edge]
    messages = states * weight.flatten(0, 1).index_select(0, kinds)
    messages = (messages if edge_weight is None else messages * edge_weight.index_select(0, edge)[:, None]).to(x.dtype)
    boundary = (rows.source[row, node, None] * query.index_select(0, row)).to(x.dtype)
    total = boundary.index_add(0, target, messages)
    if not moments:
        return total
    mean, squares = total / (count[:, None] + 1), boundary.square().index_add(0, target, messages.square())
    std = (squares / (count[:, None] + 1) - mean.square()).clamp(min=1e-6).sqrt()
    spots = target[:, None].expand_as(messages)
    return torch.cat([mean, *(boundary.scatter_reduce(0, spots, messages, how) for how in ("amax", "amin")), std], 1)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, edges: Edges, rows: Rows, targets: tuple[Tensor, Tensor], moments: bool, *values: Tensor
    ) -> Tensor:
        kernels = _kernels()
        out = values[0].new_empty(len(targets[0]), values[0].shape[1] * (4 if moments else 1))
        shared, own = [tuple(arrays(*part)) for part in (edges, rows, values)], arrays(*targets, out)
        kernel = kernels.moments if moments else kernels.add
        in_threads(lambda part: kernel(*shared, *(array[part] for array in own)), len(out), 2048)
        ctx.save_for_backward(out, *values)
        ctx.rest = edges, rows, targets, kernels.moments_backward if moments else kernels.add_backward
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first_order_only("message passing")
        (out, *values), (edges, rows, targets, kernel) = ctx.saved_tensors, ctx.rest
        shared, own = [tuple(arrays(*part)) for part in (edges, rows, values)], arrays(*targets, out, grad)

        def gradients(part: slice) -> list[Tensor]:
            grads = [value.new_zeros(value.shape) for value in values]  # Each thread adds into its own.
            kernel(*shared, *(array[part] for array in own), tuple(arrays(*grads)))
            return grads

        parts = zip(*in_threads(gradients, len(out), 2048, most_threads=4), strict=True)
        return None, None, None, None, *(sum(rest, first) for first, *rest in parts)


class _Launched(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, edges: Edges, rows: Rows, targets: tuple[Tensor, Tensor], moments: bool, *values: Tensor
    ) -> Tensor:
        from torch_kgcr.nn.predictors.message_passing import gpu_kernels

        _, kinds, width = values[1].shape
        out = values[0].new_empty(len(targets[0]), width * (4 if moments else 1))
        # Each program takes one target. The columns of rows and nodes are copied once, for both passes.
        ctx.arguments = *edges, *rows, *(ids.contiguous() for ids in targets), rows.slot.shape[1], kinds
        ctx.constants = gpu_kernels.constants(width, moments)
        launch(gpu_kernels.aggregate, len(out), out, *values, *ctx.arguments, **ctx.constants)
        ctx.save_for_backward(out, *values)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from torch_kgcr.nn.predictors.message_passing import gpu_kernels

        first_order_only("message passing")
        out, *values = ctx.saved_tensors
        grads = [value.new_zeros(value.shape) for value in values]
        launch(gpu_kernels.aggregate_backward, len(out), grad, *grads, out, *values, *ctx.arguments, **ctx.constants)
        return None, None, None, None, *grads
