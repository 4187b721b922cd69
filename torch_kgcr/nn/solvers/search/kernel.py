"""The compiled loop of :func:`composition.compose`."""

import numpy as np
from numpy import ndarray

from torch_kgcr.compiled import loop


@loop
def compose(
    out: ndarray,
    rows: ndarray,
    query: ndarray,
    row: ndarray,
    value: ndarray,
    low: ndarray,
    span: ndarray,
    ceiling: float,
    minimum: bool,
    first: int,
    end: int,
) -> None:
    """Raises the columns of ``out`` from ``first`` to ``end``."""
    most = np.float32(ceiling)
    for pair in range(len(query)):
        best, links = out[query[pair], first:end], rows[row[pair], first:end]
        source, shift, scale = value[pair], low[query[pair]], span[query[pair]]
        for tail in range(len(best)):
            truth = most * ((links[tail] - shift) / scale)
            truth = (source if source < truth else truth) if minimum else source * truth
            best[tail] = truth if truth > best[tail] else best[tail]
