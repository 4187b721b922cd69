"""Writing a table for people: CSV, TSV, Excel or Parquet. Text stays text."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from torch_kgcr.atomic import atomic
from torch_kgcr.errors import InputError, import_extra
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.io.escapes import escape

KINDS = (".csv", ".tsv", ".xlsx", ".parquet")
_FORMULA = r"^(\s*(?:[=@]|[+\-](?!\d*\.?\d+(?:[eE][+\-]?\d+)?$))|[\t\r])"
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 2**20 - 1, 2**14, 2**15 - 1
_EXCEL_DIGITS = 15  # Excel rounds a number to this many.


def with_names(kg: KnowledgeGraph, ids: Mapping[str, str]) -> dict[str, str]:
    """Ids by role and, where the graph has display names for a role, those after them: ``head_name`` and so on."""
    row: dict[str, str] = {}
    for role, name in ids.items():
        known = kg.relations if role == "relation" else kg.entities
        row |= {role: name} | ({f"{role}_name": known.labels.get(name, "")} if known.display else {})
    return row


def in_ascii(text: str) -> str:
    """Our arrows as a spreadsheet shows them in any encoding."""
    return text.replace(" –", " -").replace("→ ", "-> ").replace(" ← ", " <- ")


def guarded(table: pd.DataFrame) -> pd.DataFrame:
    """A table with an apostrophe before any text, its header's too, that a spreadsheet would take for a formula."""

    def guard(texts: Any) -> Any:
        texts = texts.astype(object)
        risky = texts.astype(str).str.match(_FORMULA) & texts.notna()
        return texts.where(~risky, "'" + texts.astype(str))

    texts = {name: guard(column) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)}
    table = pd.DataFrame({name: texts.get(name, column) for name, column in table.items()})
    return table.set_axis(list(guard(pd.Series(table.columns, dtype=object))), axis=1)


def check_sheet(path: Path, inputs: Iterable[object] = ()) -> None:
    """Refuses a path that :func:`write_sheet` cannot write, or that is one of a command's own inputs."""
    if path.suffix.lower() not in KINDS or path.is_dir():
        raise InputError(f"{path}: the name of a table must end in {', '.join(KINDS[:-1])} or {KINDS[-1]}")
    if path.suffix.lower() == ".xlsx":
        import_extra("openpyxl", "excel")
    for source in (Path(source) for source in inputs if isinstance(source, str | os.PathLike)):
        if path.resolve() == source.expanduser().resolve():
            raise InputError(f"{path} is an input or the model, so it is not replaced; choose another --out")


def write_sheet(table: pd.DataFrame, path: Path, note: str = "") -> None:
    """Writes a table in the format that its name ends in. A workbook has the ``note`` on a second sheet."""
    kind = path.suffix.lower()
    with atomic(path) as scratch:
        if kind == ".parquet":
            mixed = [name for name, column in table.items() if pd.api.types.infer_dtype(column) == "mixed-integer"]
            table.astype(dict.fromkeys(mixed, str)).to_parquet(scratch, index=False)
        elif kind == ".xlsx":
            _write_workbook(table, scratch, note)
        else:
            guarded(table).to_csv(scratch, sep="," if kind == ".csv" else "\t", index=False, lineterminator="\n")


def _fits_a_cell(value: Any) -> bool:
    """Whether Excel keeps a value as it is. Any other is written as text."""
    if isinstance(value, int):
        return abs(value) < 10**_EXCEL_DIGITS
    return isinstance(value, float | None) or getattr(value, "tzinfo", True) is None  # Excel has no time zones.


def _write_workbook(table: pd.DataFrame, path: Path, note: str) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    texts = table.select_dtypes(exclude=["number", "bool"])
    longest = {
        name: int(column.astype(str).str.len().fillna(0).to_numpy().max(initial=0)) for name, column in texts.items()
    }
    if (
        len(table) > _EXCEL_ROWS
        or table.shape[1] > _EXCEL_COLUMNS
        or max(longest.values(), default=0) > _EXCEL_CHARACTERS
    ):
        raise InputError(
            f"a sheet holds {_EXCEL_ROWS:,} rows, {_EXCEL_COLUMNS:,} columns and {_EXCEL_CHARACTERS:,} characters a "
            "cell, and this table has more; write .csv or .parquet"
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")
    sheet.freeze_panes = "A2"
    for i, name in enumerate(table.columns[:100], start=1):
        sheet.column_dimensions[get_column_letter(i)].width = 3 + min(70, max(7, len(str(name)), longest.get(name, 0)))

    def cell(value: Any, bold: bool = False) -> Any:
        if _fits_a_cell(value):
            return value
        made = WriteOnlyCell(sheet, escape(str(value)))
        made.data_type, made.font = "s", Font(bold=bold)
        return made

    sheet.append([cell(str(name), bold=True) for name in table.columns])
    for row in table.astype(object).where(table.notna(), None).itertuples(index=False):
        sheet.append(list(map(cell, row)))
    if note:
        book.create_sheet("about").append([escape(note)])
    book.save(path)
