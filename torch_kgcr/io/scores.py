"""Query scores that were made elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np

from torch_kgcr.errors import InputError


def read_scores(path: Path) -> Any:
    """The array in a ``.npy`` file, mapped and not loaded: a benchmark's scores can be larger than memory."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        scores = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated or not an array from numpy.save") from error
    if not isinstance(scores, np.ndarray) or scores.dtype.kind not in "fib":
        raise InputError(f"{path} must hold one array of numbers, from numpy.save")
    return scores
