"""The Triton kernel of :func:`composition.compose`. torch's sparse product has no maximum on a GPU."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["width"])
def compose(
    out: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    row: tl.tensor,
    value: tl.tensor,
    low: tl.tensor,
    span: tl.tensor,
    ceiling: float,
    width: int,
    MINIMUM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program raises some columns of one query's values. That query's pairs begin at ``starts[query]``."""
    tiles = tl.cdiv(width, COLUMNS)
    query = (tl.program_id(0) // tiles).to(tl.int64)
    tail = tl.program_id(0) % tiles * COLUMNS + tl.arange(0, COLUMNS)
    pair, end = tl.load(starts + query), tl.load(starts + query + 1)
    if pair < end:
        best = tl.load(out + query * width + tail, tail < width, 0.0)
        shift, scale = tl.load(low + query), tl.load(span + query)
        while pair < end:
            links = tl.load(rows + tl.load(row + pair) * width + tail, tail < width, 0.0)
            truth = ceiling * tl.div_rn(links - shift, scale)  # Exact, so that the best link is worth the ceiling.
            source = tl.load(value + pair)
            best = tl.maximum(best, tl.minimum(source, truth) if MINIMUM else source * truth)
            pair += 1
        tl.store(out + query * width + tail, best, tail < width)
