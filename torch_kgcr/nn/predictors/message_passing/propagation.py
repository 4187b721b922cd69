"""Layers of message passing from a source, computed only where they differ and where they matter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module

from torch_kgcr.compiled import can_launch, large_empty, launch
from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn.predictors.message_passing.aggregation import Edges, Rows, aggregate


class Layer(Module):
    """The update ``x + ReLU(LayerNorm(linear([x, m])))`` of a state ``x`` by its aggregated messages ``m``.

    Args:
        width: The width of a state.
        pna: Whether ``m`` is four moments under three degree scalings (Corso et al. 2020). Otherwise it is the sum.
        relations: Modules that give the layer's message weights, by name.
    """

    def __init__(self, width: int, pna: bool, **relations: Module) -> None:
        super().__init__()
        self.pna, self.linear, self.layer_norm = pna, Linear((13 if pna else 2) * width, width), LayerNorm(width)
        for name, module in relations.items():
            self.add_module(name, module)

    def forward(self, x: Tensor, messages: Tensor, scale: Tensor) -> Tensor:
        own, *others = self.linear.weight.split([x.shape[1], *[messages.shape[1]] * (3 if self.pna else 1)], dim=1)
        out = torch.addmm(self.linear.bias, x, own.T).addmm_(messages, others[0].T)
        if self.pna:  # Scaling the products costs a quarter of scaling the features.
            out.addcmul_(messages @ others[1].T, scale[:, None])
            out.addcdiv_(messages @ others[2].T, scale[:, None].clamp(min=0.01))
        if torch.is_grad_enabled() or not can_launch(out):
            return self.layer_norm(out).relu_() + x
        from torch_kgcr.nn.predictors.message_passing import gpu_kernels

        norm, tile = self.layer_norm, gpu_kernels.row_tile(out.shape[1])
        programs = -(-len(out) // tile["ROWS"])
        launch(gpu_kernels.normalize, programs, out, x, norm.weight, norm.bias, norm.eps, len(out), **tile)
        return out


def propagate(
    edges: Edges,
    layers: Sequence[Layer],
    weights: Sequence[Tensor],
    table: Tensor,
    source: Tensor,
    query: Tensor,
    wanted: Tensor | None = None,
    edge_weight: Tensor | None = None,
    every_layer: bool = False,
) -> tuple[Tensor, Tensor]:
    """Runs the layers from the boundary ``source[b, v] * query[b]``.

    Until the source reaches a node, its state depends on the weights alone. Rows with the same table share that
    *background* state. A state that cannot reach a wanted node in the remaining layers is not computed.

    Args:
        edges: The graph.
        layers: The layers.
        weights: For each layer, ``[G, kinds, d]`` tables of message weights.
        table: ``[B]``: the table of each row.
        source: ``[B, N]``.
        query: ``[B, d]``.
        wanted: ``[B, C]`` nodes. By default, all.
        edge_weight: A ``[layers, E]`` factor on each message.
        every_layer: Whether to give the states of all layers, side by side, and not the last alone.

    Returns:
        The ``[S, d]`` distinct last states and, as ``[B, C]`` or ``[B, N]``, which of them each node has.
    """
    (size, nodes), tables = source.shape, len(weights[0])
    reached = source != 0
    needed = [torch.ones_like(reached) if wanted is None else torch.zeros_like(reached).scatter_(1, wanted, True)]
    for _ in layers[1:]:
        needed.append(needed[-1] if wanted is None else edges.spread(needed[-1]))

    # The backgrounds are further rows, which have no source.
    row, node = reached.nonzero().T
    x = torch.cat([query.new_zeros(1, query.shape[1]), source[row, node, None] * query.index_select(0, row)])
    slot = row.new_zeros(size + tables, nodes, dtype=torch.int32)
    slot[row, node] = torch.arange(1, len(x), dtype=torch.int32, device=x.device)
    rows = Rows(slot, torch.cat([table, torch.arange(tables, device=x.device)]), _padded(source, tables))
    query, scale = _padded(query, tables), edges.start.diff().to(x.dtype).log1p()
    scale = scale / scale.mean().clamp(min=1e-9)

    def update(i: int, rows: Rows, x: Tensor, row: Tensor, node: Tensor, part: slice) -> Tensor:
        factor, targets = None if edge_weight is None else edge_weight[i], (row[part], node[part])
        messages = aggregate(edges, rows, (x, weights[i], query), targets, layers[i].pna, factor)
        return layers[i](x.index_select(0, rows.slot[targets]), messages, scale[targets[1]])

    earlier = []
    for i, need in enumerate(reversed(needed)):
        reached = edges.spread(reached)
        background = source.new_zeros(tables, nodes).index_add_(0, table, (need & ~reached).to(source.dtype)) > 0
        if i == 0 and not layers[0].pna:  # Sums of zeros are all alike: node 0 stands for the nodes after it.
            background = (torch.arange(nodes, device=x.device) == 0).expand(tables, -1)
        row, node = (computed := torch.cat([need & reached, background])).nonzero().T
        x = in_blocks(partial(update, i, rows, x, row, node), len(row), x)
        slot = computed.flatten().cumsum(0, dtype=torch.int32).sub_(1).view_as(computed)
        slot[:size] = slot[:size].where(reached, slot[size:][table])
        rows = rows._replace(slot=slot)
        earlier += [(x, slot)] * every_layer
    slot = slot[:size] if wanted is None else slot[:size].gather(1, wanted)
    if not every_layer:
        return x, slot
    slots = [own[:size] if wanted is None else own[:size].gather(1, wanted) for _, own in earlier]
    parts = [states.index_select(0, own.flatten()) for (states, _), own in zip(earlier, slots, strict=True)]
    return torch.cat(parts, dim=1), torch.arange(slot.numel(), device=x.device).view_as(slot)


def read_out(mlp: Sequence[Any], x: Tensor, slot: Tensor, query: Tensor) -> Tensor:
    """The logits ``mlp([x[slot[b, c]], query[b]])``, in the shape of ``slot``."""
    first, _, last = mlp
    of_state, of_query = first.weight.split([x.shape[1], query.shape[1]], dim=1)
    bias, flat = torch.addmm(first.bias, query, of_query.T), slot.flatten()

    def logits(part: slice) -> Tensor:
        row = torch.arange(part.start, part.stop, device=x.device) // slot.shape[1]
        return last(bias.index_select(0, row).addmm_(x.index_select(0, flat[part]), of_state.T).relu_())

    return in_blocks(logits, len(flat), x).view_as(slot)


def in_blocks(function: Callable[[slice], Tensor], total: int, like: Tensor) -> Tensor:
    """``function(slice(0, total))``. Without a gradient it goes in blocks, whose scratch tensors stay in the cache."""
    height = block_rows(8 * like.shape[1], like.device)
    if torch.is_grad_enabled() or total <= height:
        return function(slice(0, total))
    first = function(slice(0, height))
    out = large_empty(first, total, first.shape[1])
    for part in chunks(total, height):
        out[part] = function(part) if part.start else first
    return out


def _padded(values: Tensor, rows: int) -> Tensor:
    return torch.cat([values, values.new_zeros(rows, values.shape[1])])
