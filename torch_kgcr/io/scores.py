"""Query scores that were made elsewhere, and which query each of their rows is for."""

from pathlib import Path
from typing import Any

import numpy as np

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.io.files import read_text
from torch_kgcr.io.row_order import misplaced_rows
from torch_kgcr.io.structures import to_tuples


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


def ordered_scores(path: Path, kg: KnowledgeGraph, chosen: QuerySet, listed: QuerySet | None = None) -> Any:
    """The scores in a file, with their rows in the order of the queries.

    ``NAME.queries.txt`` beside ``NAME.npy`` may say which query each row is for. Without it, the rows are those of
    ``chosen`` or of ``listed``, the set that it was chosen from, and they are refused if they show another order.
    """
    scores = read_scores(path)
    key_file = path.with_suffix(".queries.txt")
    if key_file.is_file():
        return scores[_rows_by_key(key_file, chosen, scores.shape[:1])]
    queries = listed if listed is not None and scores.shape[:1] == (len(listed),) else chosen
    if scores.shape != (len(queries), kg.num_nodes) or queries.arity > 1:  # Evaluation refuses a wrong shape.
        return scores
    if (kind := misplaced_rows(scores, queries, kg.index(queries.split))) is not None:
        raise InputError(
            f"{path}: the rows of {kind} queries fit the answers of other queries and not their own, so they are in "
            "another order. Save them in the order of read_queries, or write each row's query as BetaE's tuple to "
            f"{key_file.name}, one a line"
        )
    return scores


def _rows_by_key(key_file: Path, queries: QuerySet, shape: tuple[int, ...]) -> np.ndarray:
    """The row of each query, from a file that has BetaE's tuple for each row."""
    keys = read_text(key_file).replace(" ", "").split()
    if (len(keys),) != shape:
        raise InputError(f"{key_file} lists {len(keys):,} queries, and must have one for each row of the scores")
    row_of = {key: row for row, key in enumerate(keys)}
    rows = np.empty(len(queries), dtype=np.int64)
    for batch in queries.batches:
        if not batch.shape.is_tree:
            raise InputError(f"{key_file} cannot list query graphs such as {batch.type}; keep their own order")
        wanted = [str(query).replace(" ", "") for query in to_tuples(batch)[1]]
        if absent := [key for key in wanted if key not in row_of]:
            raise InputError(f"{key_file} lacks the {batch.type} query {absent[0]}")
        rows[batch.position.cpu().numpy()] = [row_of[key] for key in wanted]
    return rows
