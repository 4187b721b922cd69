"""Reading a user's questions: a file of SPARQL, or a table with a column of it."""

from typing import Any, NamedTuple

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.io.files import File, plain_name, read_text
from torch_kgcr.io.layout import Format
from torch_kgcr.io.links import place
from torch_kgcr.io.tables import KINDS, TYPED_KINDS, filled, read_cells, read_frame
from torch_kgcr.query.sparql.parser import Select, parse_select, parse_selects

_HEADERS = ("sparql", "query", "question")


class Written(NamedTuple):
    """A question of a file: its ``place``, its ``text``, its parse, and the other ``columns`` of its row."""

    place: str
    text: str
    select: Select
    columns: dict[str, Any]


def read_questions(path: File) -> list[Written]:
    """The queries of a SPARQL file, or of a table's ``sparql`` or ``query`` column."""
    kind = plain_name(path).suffix
    if kind not in KINDS[2:]:
        found = parse_selects(read_text(path), str(path))
        return [Written(f"{path}, the query at line {line}", text, select, {}) for line, text, select in found]
    options = Format((1, 2), 1, "\t" if kind in (".tsv", ".tab") else ",")
    cells = read_cells(path, options)
    names = [name.casefold() for name in cells.attrs["names"]]
    if not (columns := [names.index(name) for name in _HEADERS if name in names]):
        raise InputError(f"{path} needs a column of queries under the header sparql or query")
    values = read_frame(path, options).iloc[cells.index - 1] if kind in TYPED_KINDS else cells.astype(str)
    others = _other_columns(cells, values, columns[0])
    questions = []
    for row, (line, text) in enumerate(cells[columns[0]].astype(str).items()):
        own = {name: column[row] for name, column in others.items()}
        try:
            questions.append(Written(place(cells, line), text, parse_select(text), own))
        except InputError as error:
            raise InputError(f"{place(cells, line)}: {error}") from None
    return questions


def _other_columns(cells: pd.DataFrame, values: pd.DataFrame, skipped: int) -> dict[str, list[Any]]:
    """The values of each column under its name. A repeated name gets the column's number, and padding is left out."""
    columns: dict[str, list[Any]] = {}
    for i, name in enumerate(cells.attrs["names"]):
        is_padding = name == str(i + 1) and not filled(cells[i]).any()
        if i != skipped and not is_padding:
            columns[f"{name}_{i + 1}" if name in columns else name] = values.iloc[:, i].tolist()
    return columns
