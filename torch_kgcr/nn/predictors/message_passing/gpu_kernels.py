"""The Triton kernels of :mod:`aggregation` and :mod:`propagation`, whose arguments they have as pointers.

Their loops use ``while``, because Triton's interpreter cannot take a loaded value as the end of a ``range``.
"""

import triton
import triton.language as tl

_FLOOR = tl.constexpr(1e-6)  # The least variance.
_TILE = 1024  # The numbers that one warp holds at a time.


def constants(width: int, moments: bool) -> dict[str, int]:
    """The compile-time arguments of :func:`aggregate` and its backward pass, in which a program takes one target."""
    lanes = triton.next_power_of_2(width)
    return {
        "WIDTH": width,
        "LANES": lanes,
        "EDGES": min(32, max(1, _TILE // lanes)),
        "MOMENTS": moments,
        "num_warps": 1,
    }


@triton.jit
def _operands(
    sender: tl.tensor,
    kind: tl.tensor,
    slots: tl.tensor,
    first_kind: tl.tensor,
    edge: tl.tensor,
    end: tl.tensor,
    k: tl.tensor,
    WIDTH: tl.constexpr,
) -> tuple:
    """For a tile of edges and lanes: the offsets of the states and of the weights, and which exist."""
    exists = edge < end
    state = tl.load(slots + tl.load(sender + edge, exists, 0), exists, 0).to(tl.int64)
    row = first_kind + tl.load(kind + edge, exists, 0)
    return (
        state[:, None] * WIDTH + k[None, :],
        row[:, None] * WIDTH + k[None, :],
        exists[:, None] & (k < WIDTH)[None, :],
    )


@triton.jit(do_not_specialize=["nodes", "kinds"])
def aggregate(
    out: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    query: tl.tensor,
    start: tl.tensor,
    sender: tl.tensor,
    kind: tl.tensor,
    slot: tl.tensor,
    table: tl.tensor,
    source: tl.tensor,
    row: tl.tensor,
    node: tl.tensor,
    nodes: int,
    kinds: int,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    EDGES: tl.constexpr,
    MOMENTS: tl.constexpr,
) -> None:
    """Writes the sum of each target's messages, or their mean, maximum, minimum and standard deviation."""
    i, k = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    b, v = tl.load(row + i), tl.load(node + i)
    at, end, first_kind = tl.load(start + v), tl.load(start + v + 1), tl.load(table + b) * kinds
    count = (end - at + 1).to(tl.float32)
    boundary = tl.load(source + b * nodes + v) * tl.load(query + b * WIDTH + k, k < WIDTH, 0.0)
    total = tl.zeros((EDGES, LANES), tl.float32)
    squares, high, low = total, total + boundary[None, :], total + boundary[None, :]
    while at < end:
        u, r, exists = _operands(sender, kind, slot + b * nodes, first_kind, at + tl.arange(0, EDGES), end, k, WIDTH)
        message = tl.load(x + u, exists, 0.0) * tl.load(weight + r, exists, 0.0)
        total += message
        if MOMENTS:
            squares += message * message
            high = tl.where(exists, tl.maximum(high, message), high)
            low = tl.where(exists, tl.minimum(low, message), low)
        at += EDGES
    if MOMENTS:
        mean, own = (tl.sum(total, 0) + boundary) / count, out + 4 * i * WIDTH + k
        variance = (tl.sum(squares, 0) + boundary * boundary) / count - mean * mean
        tl.store(own, mean, k < WIDTH)
        tl.store(own + WIDTH, tl.max(high, 0), k < WIDTH)
        tl.store(own + 2 * WIDTH, tl.min(low, 0), k < WIDTH)
        tl.store(own + 3 * WIDTH, tl.sqrt(tl.maximum(variance, _FLOOR)), k < WIDTH)
    else:
        tl.store(out + i * WIDTH + k, tl.sum(total, 0) + boundary, k < WIDTH)


@triton.jit
def _first_tie(ties: tl.tensor, grad: tl.tensor, EDGES: tl.constexpr) -> tuple:
    """Gives each lane's gradient to its first edge that ties. Returns the tile of those, and what is left."""
    edge = tl.arange(0, EDGES)[:, None]
    first = tl.min(tl.where(ties, edge, EDGES), 0)
    return tl.where(edge == first[None, :], grad[None, :], 0.0), tl.where(first < EDGES, 0.0, grad)


@triton.jit(do_not_specialize=["nodes", "kinds"])
def aggregate_backward(
    grad: tl.tensor,
    to_x: tl.tensor,
    to_weight: tl.tensor,
    to_query: tl.tensor,
    out: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    query: tl.tensor,
    start: tl.tensor,
    sender: tl.tensor,
    kind: tl.tensor,
    slot: tl.tensor,
    table: tl.tensor,
    source: tl.tensor,
    row: tl.tensor,
    node: tl.tensor,
    nodes: int,
    kinds: int,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    EDGES: tl.constexpr,
    MOMENTS: tl.constexpr,
) -> None:
    """Adds the gradients of :func:`aggregate`. Of tied extremes, the first takes the gradient."""
    i, k = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    b, v = tl.load(row + i), tl.load(node + i)
    at, end, first_kind = tl.load(start + v), tl.load(start + v + 1), tl.load(table + b) * kinds
    factor = tl.load(source + b * nodes + v)
    if MOMENTS:
        own, count = 4 * i * WIDTH + k, (end - at + 1).to(tl.float32)
        high, low = tl.load(out + own + WIDTH, k < WIDTH, 0.0), tl.load(out + own + 2 * WIDTH, k < WIDTH, 0.0)
        to_high, to_low = tl.load(grad + own + WIDTH, k < WIDTH, 0.0), tl.load(grad + own + 2 * WIDTH, k < WIDTH, 0.0)
        # Through the mean and the deviation, a message m gets base + slope × m.
        std = tl.load(out + own + 3 * WIDTH, k < WIDTH, 1.0)
        slope = tl.where(
            std * std > 1.0001 * _FLOOR, tl.load(grad + own + 3 * WIDTH, k < WIDTH, 0.0) / (count * std), 0.0
        )
        base = tl.load(grad + own, k < WIDTH, 0.0) / count - slope * tl.load(out + own, k < WIDTH, 0.0)
        boundary = factor * tl.load(query + b * WIDTH + k, k < WIDTH, 0.0)
        up, down = tl.where(boundary == high, to_high, 0.0), tl.where(boundary == low, to_low, 0.0)
        to_high, to_low = to_high - up, to_low - down
        to_boundary = base + slope * boundary + up + down
    else:
        base = tl.load(grad + i * WIDTH + k, k < WIDTH, 0.0)
        to_boundary = base
    if factor != 0:
        tl.atomic_add(to_query + b * WIDTH + k, factor * to_boundary, k < WIDTH, sem="relaxed")
    while at < end:
        u, r, exists = _operands(sender, kind, slot + b * nodes, first_kind, at + tl.arange(0, EDGES), end, k, WIDTH)
        state, scale = tl.load(x + u, exists, 0.0), tl.load(weight + r, exists, 0.0)
        to_message = base[None, :]
        if MOMENTS:
            message = state * scale
            ups, to_high = _first_tie(exists & (message == high[None, :]), to_high, EDGES)
            downs, to_low = _first_tie(exists & (message == low[None, :]), to_low, EDGES)
            to_message = base[None, :] + slope[None, :] * message + ups + downs
        tl.atomic_add(to_x + u, to_message * scale, exists, sem="relaxed")
        tl.atomic_add(to_weight + r, to_message * state, exists, sem="relaxed")
        at += EDGES


def row_tile(width: int) -> dict[str, int]:
    """The compile-time arguments of :func:`normalize`."""
    lanes = triton.next_power_of_2(width)
    return {"WIDTH": width, "LANES": lanes, "ROWS": max(1, 2 * _TILE // lanes)}


@triton.jit(do_not_specialize=["count"])
def normalize(
    out: tl.tensor,
    x: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    epsilon: float,
    count: int,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Makes ``out`` into ``x + ReLU(LayerNorm(out))``. torch's kernel is slow on narrow rows."""
    i, k = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    exists = (i < count) & (k < WIDTH)
    values = tl.load(out + i * WIDTH + k, exists, 0.0)
    centred = tl.where(exists, values - tl.sum(values, 1)[:, None] / WIDTH, 0.0)
    normal = centred / tl.sqrt(tl.sum(centred * centred, 1)[:, None] / WIDTH + epsilon)
    update = normal * tl.load(scale + k, k < WIDTH, 0.0) + tl.load(shift + k, k < WIDTH, 0.0)
    tl.store(out + i * WIDTH + k, tl.load(x + i * WIDTH + k, exists, 0.0) + tl.where(update < 0, 0.0, update), exists)
