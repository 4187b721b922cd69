"""Text that an exporter wrote in place of a missing name."""

from collections.abc import Mapping, Sequence

import numpy as np

from torch_kgcr.io.choices import Choice, question, rows
from torch_kgcr.io.layout import ROLES, Format
from torch_kgcr.io.profiles import NUMBER, Table

_NEVER_A_NAME = r"\N"  # PostgreSQL's and MySQL's.
_MARKERS = (_NEVER_A_NAME, "NULL", "#N/A", "N/A", "<NA>", "NaN", "-", "?")  # Of databases, spreadsheets and pandas.
_FEWEST_IDS = 3


def missing_rows(table: Table, roles: Mapping[str, int], options: Format) -> np.ndarray:
    """Which rows have one of the ``missing_values`` for a name. Without that option, a likely one is asked about."""
    cells, link = table.cells, [roles[role] for role in ROLES if role in roles]
    if options.missing_values is not None:
        return _rows_with(table, link, options.missing_values)
    if cells.attrs["unit"] == "line" and (marker := _likely_marker(table, link)) is not None:
        marked = _rows_with(table, link, [marker])
        place = f"{cells.attrs['source']}, line {cells.index[marked.argmax()]}"
        choices = [
            Choice(["--missing-values", marker], f"{rows(int((~marked).sum()))}, without those that have it"),
            Choice(["--missing-values", ""], f"{rows(len(cells))}, in which it is a name"),
        ]
        raise question(f"{place}: {marker} may stand for a missing value.", choices)
    return np.zeros(len(cells), dtype=bool)


def _rows_with(table: Table, columns: Sequence[int], texts: Sequence[str]) -> np.ndarray:
    cells = (table.cells[i].cat for i in columns)
    return np.any([column.categories.str.strip().isin(texts)[column.codes] for column in cells], axis=0)


def _likely_marker(table: Table, link: Sequence[int]) -> str | None:
    """A name that is unlike the others: an exporter's one marker in several rows, or the one word among numbers."""
    ends = [table.cells[i].cat.categories for i in (link[0], link[-1])]
    names = ends[0].append(ends[1]).str.strip()
    counts = {marker: _rows_with(table, link, [marker]).sum() for marker in names[names.isin(_MARKERS)].unique()}
    markers = [marker for marker, count in counts.items() if count]
    if _NEVER_A_NAME in markers:
        return _NEVER_A_NAME
    if len(markers) == 1 and counts[markers[0]] > 1:  # An exporter has one marker, so several of them are names.
        return markers[0]
    is_id = names.str.isdigit()
    if is_id.sum() < max(_FEWEST_IDS, len(names) // 2):
        return None
    header = [table.names[i] for i in link]  # A header is among its column's categories.
    words = names[~is_id & ~names.isin(["", *header])].unique()
    words = words[~words.str.fullmatch(NUMBER)]
    return words[0] if len(words) == 1 and _rows_with(table, link, words).any() else None
