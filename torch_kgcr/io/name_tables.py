"""Which columns of a table of names hold the ids, the display names and the types."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.graph import Vocabulary
from torch_kgcr.io.choices import Choice, question, rows, titles
from torch_kgcr.io.files import File, as_text, plain_name
from torch_kgcr.io.layout import TYPE_NAMES, Format, column, plain_form, squeezed, tokens
from torch_kgcr.io.profiles import FEW, Profile, Table
from torch_kgcr.io.published import KGX_NODES
from torch_kgcr.io.tables import BINARY_KINDS, TOO_WIDE, filled, frame_cells, read_cells, read_sheets

# For each kind of table: the option that names its columns, and what those hold after the id.
KINDS = {
    "names": ("--name-columns", ("names", "types")),
    "types": ("--type-columns", ("types",)),
    "relation_names": ("--relation-name-columns", ("names",)),
}
_TITLE_ROWS = 30  # The most rows above a header.
_ROWS_A_TYPE = 10  # Values that have so many rows each are types rather than names, however many they are.
_SUGGESTIONS = 4  # For each of id, name and type.


@dataclass
class NameTable:
    """The rows under a header, and the positions of their ``id`` and of any ``names`` and ``types``."""

    table: Table
    columns: dict[str, int]

    @property
    def unread(self) -> list[str]:
        """The columns that hold something, and are not read."""
        table = self.table
        return [table.names[i] for i in table if i not in self.columns.values() and filled(table.cells[i]).any()]


def read_name_table(
    source: Any, kind: str, known: Vocabulary, wanted: Sequence[str | int] | None, options: Format
) -> NameTable:
    """Reads a DataFrame or a file. Of a workbook, it reads the one sheet that has such columns.

    Args:
        source: The table.
        kind: One of ``KINDS``.
        known: The graph's names, which show where the ids are.
        wanted: The columns, if the user has named them.
        options: Those of the graph, whose ``encoding`` and ``quotes`` hold for this table too.
    """
    is_workbook = isinstance(source, File) and plain_name(source).suffix in (".xlsx", ".xlsm")
    found, errors = {}, []
    for sheet in read_sheets(source) if is_workbook else [None]:
        try:
            table = _under_header(_cells(source, options, sheet), known, wanted or ())
            found[sheet] = NameTable(table, _given(table, kind, known, wanted) if wanted else _find(table, kind, known))
        except InputError as error:
            errors.append(error)
    if len(found) > 1:
        raise InputError(f"{source}: the sheets {' and '.join(map(repr, found))} could hold {kind}; save one by itself")
    if not found:
        raise errors[-1]
    return next(iter(found.values()))


def graph_ids(texts: pd.Series, known: Vocabulary) -> pd.Series:
    """The graph's name for each text, or NaN. Failing an exact match, the two are compared in plain form."""
    found = texts.where(texts.isin(known.names))
    if (rest := found.isna()).any():
        names = pd.Series(known.names, dtype=str)
        by_form = names.set_axis(plain_form(names))
        by_form = by_form[~by_form.index.duplicated(keep=False)]
        found = found.mask(rest, plain_form(texts[rest].str.strip()).map(by_form))
    return found


def _cells(source: Any, options: Format, sheet: str | None) -> pd.DataFrame:
    if not isinstance(source, File):
        frame = pd.DataFrame(source)
        frame = frame if frame.index.name is None else frame.reset_index()
        return frame_cells(frame, "the table of names", Format())
    delimiter = None
    if plain_name(source).suffix not in BINARY_KINDS:  # Names are full of commas, so fields cannot be counted.
        with as_text(source, options.encoding) as stream:
            lines = stream.readlines(2**14)
        marks = sorted("\t,;|", key=lambda mark: (mark != "\t", sum(line.find(mark) for line in lines)))
        delimiter = max(marks, key=lambda mark: sum(mark in line for line in lines))
    return read_cells(source, Format((1, 2), 0, delimiter, options.encoding, sheet, quotes=options.quotes))


def _is_id(cells: pd.Series, known: Vocabulary) -> Any:
    """Whether each cell is one of the graph's names."""
    return graph_ids(cells.cat.categories.to_series(), known).notna().to_numpy()[cells.cat.codes]


def _declares(title: str) -> str | None:
    """What a header says that its column holds: ``id``, ``names``, ``types``, or a ``label``, which may be either."""
    if title.strip().casefold() in (":label", "_labels"):  # Neo4j's.
        return "types"
    last = "".join(tokens(title.split(":")[0] or title)[-1:])  # Neo4j gives a property's type, as in name:string.
    return "types" if last in TYPE_NAMES else {"id": "id", "name": "names", "label": "label"}.get(last)


def _under_header(cells: pd.DataFrame, known: Vocabulary, wanted: Sequence[str | int]) -> Table:
    """The rows of a table under its header. That stands above the first id, and has a usual or a ``wanted`` name."""
    source = cells.attrs["source"]
    is_id = max((_is_id(cells[i], known) for i in cells), key=lambda found: found.sum())
    if not is_id.any():
        raise InputError(f"{source}: no column holds the {known.kind} ids of the graph, such as {known[0]!r}")
    words = {str(name).strip().casefold() for name in wanted if not str(name).isdigit()} - {""}
    above = cells.head(min(is_id.argmax(), _TITLE_ROWS)).to_numpy().tolist() if cells.attrs["unit"] == "line" else []
    for start, row in enumerate(above, start=1):
        header = [title.strip() for title in row]
        named = [i for i, title in enumerate(header) if title]
        if len(named) > 1 and any(_declares(title) or title.casefold() in words for title in header):
            cells = cells.iloc[start:]
            for i in range(named[-1] + 1, len(header)):
                if (wide := filled(cells[i])).any():
                    raise InputError(
                        f"{source}, line {cells.index[wide][0]}: more than {named[-1] + 1} fields; {TOO_WIDE}"
                    )
            cells.attrs["names"] = [title or str(i + 1) for i, title in enumerate(header)]
            break
    return Table(cells)


def _given(table: Table, kind: str, known: Vocabulary, wanted: Sequence[str | int]) -> dict[str, int]:
    option, holds = KINDS[kind]
    if not 2 <= len(wanted) <= 1 + len(holds):
        raise InputError(f"{option} takes the columns of the ids and of the {' and '.join(holds)}; got {wanted!r}")
    pairs = zip(("id", *holds), wanted, strict=False)
    found = {what: column(table.cells, name) for what, name in pairs if what == "id" or name != ""}
    if not _is_id(table.cells[found["id"]], known).any():
        place = f"{table.cells.attrs['source']}: the column {table.names[found['id']]!r}"
        raise InputError(f"{place} holds no {known.kind} id of the graph, such as {known[0]!r}")
    return found


def _find(table: Table, kind: str, known: Vocabulary) -> dict[str, int]:
    """The columns, if the table leaves one choice for each."""
    ids, holds = _id_columns(table, known), KINDS[kind][1]
    if KGX_NODES.fits(table) and ids == KGX_NODES.positions(table)[:1]:
        found = dict(zip(("id", "names", "types"), KGX_NODES.positions(table), strict=True))
        return {what: found[what] for what in ("id", *holds)}
    others = [i for i in table if i not in ids and len(table[i].values)]
    candidates = {"id": ids} | _candidates(table, others, kind)
    if not any(i is not None for what in holds for i in candidates[what]):
        if kind == "types" and any(_declares(table.names[i]) == "names" for i in others):
            raise InputError(f"{table.cells.attrs['source']} has names and no column of types; pass it as --names")
        candidates[holds[0]] = list(others)
    if any(len(own) != 1 for own in candidates.values()):
        raise _question(table, kind, known, candidates)
    return {what: own[0] for what, own in candidates.items() if own[0] is not None}


def _id_columns(table: Table, known: Vocabulary) -> list[Any]:
    """The columns that could hold the ids, the likeliest first."""
    cells, names = table.cells, table.names
    matches = {i: cells[i][_is_id(cells[i], known)].nunique() for i in table}
    leader = max(table, key=lambda i: (matches[i], _declares(names[i]) == "id"))

    def competes(i: int) -> bool:
        is_behind = matches[i] < matches[leader]
        if 2 * matches[i] <= matches[leader] or cells[i].astype(str).equals(cells[leader].astype(str)):
            return False
        if is_behind and table[i].repeats:  # It refers to other rows, as a parent does.
            return False
        is_index = names[i].isdigit() and table[i].is_row_number
        is_secondary = is_index or _declares(names[i]) == "names" or (is_behind and squeezed(names[leader]) == "id")
        return not (_declares(names[leader]) == "id" and is_secondary)

    return [leader, *filter(competes, table)]


def _could_be_types(values: Profile) -> bool:
    count = len(values.values)
    are_few = values.repeats and count <= max(FEW, values.filled_rows // _ROWS_A_TYPE)
    return values.is_text and count > 1 and are_few


def _candidates(table: Table, others: list[int], kind: str) -> dict[str, list[Any]]:
    """The columns that could hold names and those that could hold types, among which ``None`` is no column."""
    holds, declared = KINDS[kind][1], {i: _declares(table.names[i]) for i in others}
    if len(others) == 1 and table.names[others[0]].isdigit():  # Two columns need no header.
        return {what: [None] for what in holds} | {holds[0]: list(others)}
    typed = [i for i in others if declared[i] == "types"]
    grouping = [i for i in others if declared[i] in (None, "label") and _could_be_types(table[i]) and "types" in holds]
    unknown = [i for i in others if declared[i] in (None, "label") and table[i].is_text]
    names: list[Any] = (
        [i for i in others if squeezed(table.names[i]) == "name"]
        or [i for i in others if declared[i] == "names"]
        or [i for i in others if declared[i] == "label" and i not in grouping]
    )
    if not names:
        names = [*unknown, None] if typed or grouping or not unknown else unknown
    types: list[Any] = [*typed, *grouping]
    if kind == "types":
        return {"types": types or unknown or [None]}
    found = {"names": names, "types": types if typed else [*types, None]}
    return {what: found[what] for what in holds}


def _question(table: Table, kind: str, known: Vocabulary, candidates: dict[str, list[Any]]) -> InputError:
    option, source, choices = KINDS[kind][0], table.cells.attrs["source"], []
    for ids, *texts in product(*(own[:_SUGGESTIONS] for own in candidates.values())):
        read = {what: i for what, i in zip(KINDS[kind][1], texts, strict=True) if i is not None}
        if not read or len(set(read.values())) < len(read):
            continue
        described = table.cells[_is_id(table.cells[ids], known)]
        outcomes = [_outcome(what, described[i]) for what, i in read.items()]
        columns = ",".join("" if i is None else titles(table.names, [i]) for i in (ids, *texts)).rstrip(",")
        choices.append(Choice([option, columns], "; ".join(outcomes)))
    what, unclear = next((what, own) for what, own in candidates.items() if len(own) != 1)
    if not choices:
        return InputError(f"{source} has ids and no other column; give it a header such as id,name,type")
    listed = " or ".join(
        f"{i + 1}" if table.names[i].isdigit() else repr(table.names[i]) for i in unclear if i is not None
    )
    if what == "id":
        listed = " or ".join(str(i + 1) for i in sorted(unclear))
    problem = f"{source}: column {listed} could hold the {'ids' if what == 'id' else what}."
    return question(problem, choices, "Or give the file a header such as id,name,type, and no other such columns.")


def _outcome(what: str, cells: pd.Series) -> str:
    texts = cells[filled(cells)]
    return f"{what} in {rows(len(texts))}, such as {texts.iloc[0]!r:.40}" if len(texts) else f"no {what}"
