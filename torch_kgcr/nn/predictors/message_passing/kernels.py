"""The compiled loops of :mod:`aggregation`, whose arguments they have as arrays. Widths are multiples of 32."""

import numpy as np
from numba import uint32
from numpy import ndarray

from torch_kgcr.compiled import loop
from torch_kgcr.nn.predictors.message_passing.lanes import LANES, if_equal, if_greater, load, splat, store

Edges = tuple[ndarray, ndarray, ndarray]  # start, sender, kind
Rows = tuple[ndarray, ndarray, ndarray]  # slot, table, source
Values = tuple[ndarray, ndarray, ndarray]  # x, weight, query
_FLOOR = np.float32(1e-6)


@loop
def spread(start: ndarray, sender: ndarray, mask: ndarray, out: ndarray) -> None:
    """Sets the neighbours of each row's nodes."""
    for b in range(len(mask)):
        for v in np.flatnonzero(mask[b])[: 0 if mask[b].all() else mask.shape[1]]:
            for e in range(start[v], start[v + 1]):
                out[b, uint32(sender[e])] = True


@loop
def add(edges: Edges, rows: Rows, values: Values, row: ndarray, node: ndarray, out: ndarray) -> None:
    """Writes the sum of each target's messages."""
    (start, sender, kind), (slot, table, source), (x, weight, query) = edges, rows, values
    _, kinds, width = weight.shape
    for i in range(len(row)):
        b, v = row[i], node[i]
        for k in range(0, width, LANES):
            first, total = table[b] * kinds, splat(source[b, v]) * load(query, b * width + k)
            for e in range(start[v], start[v + 1]):
                u, r = slot[b, uint32(sender[e])] * width + k, (first + kind[e]) * width + k
                total = total + load(x, u) * load(weight, r)
            store(out, i * width + k, total)


@loop
def add_backward(
    edges: Edges, rows: Rows, values: Values, row: ndarray, node: ndarray, out: ndarray, grad: ndarray, grads: Values
) -> None:
    """Adds the gradients of :func:`add` to ``grads``."""
    (start, sender, kind), (slot, table, source), (x, weight, _) = edges, rows, values
    (to_x, to_weight, to_query), (_, kinds, width) = grads, weight.shape
    for i in range(len(row)):
        b, v = row[i], node[i]
        for k in range(0, width, LANES):
            first, own = table[b] * kinds, load(grad, i * width + k)
            store(to_query, b * width + k, load(to_query, b * width + k) + splat(source[b, v]) * own)
            for e in range(start[v], start[v + 1]):
                u, r = slot[b, uint32(sender[e])] * width + k, (first + kind[e]) * width + k
                store(to_x, u, load(to_x, u) + own * load(weight, r))
                store(to_weight, r, load(to_weight, r) + own * load(x, u))


@loop
def moments(edges: Edges, rows: Rows, values: Values, row: ndarray, node: ndarray, out: ndarray) -> None:
    """Writes the mean, maximum, minimum and standard deviation of each target's messages, side by side."""
    (start, sender, kind), (slot, table, source), (x, weight, query) = edges, rows, values
    (_, kinds, width), floor = weight.shape, splat(_FLOOR)
    for i in range(len(row)):
        b, v = row[i], node[i]
        first, share = table[b] * kinds, splat(1 / (start[v + 1] - start[v] + 1))
        for k in range(0, width, LANES):
            total = high = low = splat(source[b, v]) * load(query, b * width + k)
            squares = total * total
            for e in range(start[v], start[v + 1]):
                u, r = slot[b, uint32(sender[e])] * width + k, (first + kind[e]) * width + k
                message = load(x, u) * load(weight, r)
                total, squares = total + message, squares + message * message
                high, low = if_greater(message, high, message, high), if_greater(low, message, message, low)
            mean, at = total * share, 4 * i * width + k
            variance = squares * share - mean * mean
            store(out, at, mean)
            store(out, at + width, high)
            store(out, at + 2 * width, low)
            store(out, at + 3 * width, if_greater(floor, variance, floor, variance))
        for k in range(uint32(3 * width), uint32(4 * width)):
            out[i, k] = np.sqrt(out[i, k])


@loop
def moments_backward(
    edges: Edges, rows: Rows, values: Values, row: ndarray, node: ndarray, out: ndarray, grad: ndarray, grads: Values
) -> None:
    """Adds the gradients of :func:`moments` to ``grads``. Of tied extremes, the first takes the gradient."""
    (start, sender, kind), (slot, table, source), (x, weight, query) = edges, rows, values
    (to_x, to_weight, to_query), (_, kinds, width) = grads, weight.shape
    zero, floor = splat(0), splat(np.sqrt(_FLOOR))
    for i in range(len(row)):
        b, v = row[i], node[i]
        first, share = table[b] * kinds, splat(1 / (start[v + 1] - start[v] + 1))
        for k in range(0, width, LANES):
            at = 4 * i * width + k
            high, low, std = load(out, at + width), load(out, at + 2 * width), load(out, at + 3 * width)
            to_high, to_low = load(grad, at + width), load(grad, at + 2 * width)
            # Through the mean and the deviation, a message m gets base + slope × m.
            slope = if_greater(std, floor, load(grad, at + 3 * width) * share / std, zero)
            base = load(grad, at) * share - slope * load(out, at)
            message = splat(source[b, v]) * load(query, b * width + k)
            up, down = if_equal(message, high, to_high, zero), if_equal(message, low, to_low, zero)
            own = splat(source[b, v]) * (base + slope * message + up + down)
            store(to_query, b * width + k, load(to_query, b * width + k) + own)
            for e in range(start[v], start[v + 1]):
                u, r = slot[b, uint32(sender[e])] * width + k, (first + kind[e]) * width + k
                to_high, to_low, message = to_high - up, to_low - down, load(x, u) * load(weight, r)
                up, down = if_equal(message, high, to_high, zero), if_equal(message, low, to_low, zero)
                own = base + slope * message + up + down
                store(to_x, u, load(to_x, u) + own * load(weight, r))
                store(to_weight, r, load(to_weight, r) + own * load(x, u))
