"""Tables of links: delimited text, Parquet, Excel and DataFrames."""

import csv
import datetime
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torch_kgcr.errors import InputError, import_extra, unknown
from torch_kgcr.io.files import check_size, kind_of, opened
from torch_kgcr.io.layout import ROLES, Format, Layout, find_layout, header_line, width_of

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2**17
_DELIMITERS = "\t,;|"


def read_table(path: Path, options: Format) -> pd.DataFrame:
    """A file's categorical ``head``, ``relation``, ``tail`` and maybe ``time`` and ``split``, indexed by line."""
    if kind_of(path) in (".parquet", ".pq"):
        return frame_table(_read_parquet(path), str(path), options)
    if kind_of(path) in (".xlsx", ".xlsm"):
        cells = _read_excel(path, options.sheet)
        layout = find_layout(cells.head(_SAMPLE_ROWS).to_numpy().tolist(), str(path), options)
        return _links(cells, layout, str(path), options)
    if kind_of(path) in (".xls", ".ods", ".json", ".jsonld", ".xml", ".rdf", ".owl", ".zip", ".pkl", ".nq", ".trig"):
        raise InputError(
            f"{path}: cannot read {kind_of(path)} files; save it as CSV, TSV, Parquet, .xlsx, N-Triples or Turtle"
        )
    return _read_delimited(path, options)


def frame_table(frame: pd.DataFrame, source: str, options: Format) -> pd.DataFrame:
    """A DataFrame's links, as :func:`read_table` gives them."""
    names = [str(name) for name in frame.columns]
    usual = options.columns is not None or header_line([names], Format()) or len(names) != 3 + options.temporal
    named = bool(usual) and not pd.api.types.is_integer_dtype(frame.columns)
    _, columns, _, split = find_layout([names], source, Format(options.columns, int(named), temporal=options.temporal))
    if max(columns) >= len(names):
        raise InputError(f"{source}: expected head, relation and tail, found {len(names)} columns")
    wanted = columns if split is None else [*columns, split]
    cells = pd.DataFrame({i: _as_text(frame.iloc[:, column]) for i, column in enumerate(wanted)}, dtype=object)
    layout = Layout(0, list(range(len(columns))), len(wanted), None if split is None else len(columns))
    return _links(cells, layout, source, options, unit="row")


def _as_text(column: pd.Series) -> np.ndarray:
    codes, values = pd.factorize(column)
    return np.array([*map(_cell_text, values), ""], dtype=object)[codes]  # A missing value's code is -1.


def _categorical(column: pd.Series) -> pd.Categorical:
    codes, values = pd.factorize(column)
    return pd.Categorical.from_codes(codes, pd.Index(values, dtype=str), validate=False)


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(value)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        with opened(path) as stream:
            file = pyarrow.parquet.ParquetFile(io.BytesIO(stream.read()))
        check_size(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        return file.read().to_pandas(integer_object_nulls=True)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is truncated or not Parquet ({error})") from error


def _read_excel(path: Path, sheet: str | None) -> pd.DataFrame:
    openpyxl = import_extra("openpyxl", "excel")
    with opened(path) as stream:
        content = io.BytesIO(stream.read())
    try:
        check_size(path, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
        book = openpyxl.load_workbook(content, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path} is truncated or not an Excel workbook ({error})") from error
    sheets = {page.title: [list(map(_cell_text, row)) for row in page.values] for page in book.worksheets}
    if sheet is None:
        tables = [name for name, rows in sheets.items() if any(width_of(row) >= 3 for row in rows)] or book.sheetnames[
            :1
        ]
        tables = [name for name in tables if header_line(sheets[name], Format())] or tables
        if len(tables) > 1:
            raise InputError(f"{path} has the sheets {', '.join(map(repr, tables))}; choose one with --sheet")
        sheet = tables[0]
    if sheet not in sheets:
        raise InputError(f"{path}: {unknown('sheet', sheet, sheets)}")
    return pd.DataFrame(sheets[sheet])


def _read_delimited(path: Path, options: Format) -> pd.DataFrame:
    with opened(path) as stream:
        start = io.TextIOWrapper(stream, "utf-8-sig").read(_SAMPLE_CHARACTERS)
    if "\0" in start:
        raise InputError(f"{path} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    lines = start.split("\n")[: -1 if len(start) == _SAMPLE_CHARACTERS else None][:_SAMPLE_ROWS]
    if len(start) == _SAMPLE_CHARACTERS and not any(lines):
        raise InputError(f"{path}: no row ends within its first {_SAMPLE_CHARACTERS:,} characters, which is the limit")
    dialect = _dialect(lines, str(path), options)
    rows = list(csv.reader(lines, **dialect))
    layout = find_layout(rows, str(path), options)

    def read(as_text: list[int]) -> pd.DataFrame:
        with opened(path) as stream:
            return pd.read_csv(
                stream,
                encoding="utf-8-sig",
                header=None,
                names=range(max(layout.width, *map(len, rows)) + 1),
                dtype=dict.fromkeys(as_text, str) or None,
                na_filter=False,
                skip_blank_lines=False,
                low_memory=False,
                **dialect,
            )

    try:
        # pandas reads text several times faster when it is not told to. Only a column of numbers has to be told.
        cells = read([])
        if numbers := [i for i in cells if not pd.api.types.is_string_dtype(cells[i])]:
            cells = read(numbers)
    except pd.errors.ParserError as error:
        if match := re.search(r"line (\d+), saw (\d+)", str(error)):
            raise _too_wide(f"{path}, line {match[1]}", layout.width) from error
        if match := re.search(r"string starting at row (\d+)", str(error)):
            raise InputError(
                f'{path}, line {int(match[1]) + 1}: a quote is never closed; write a " in a name as ""'
            ) from error
        raise InputError(f"{path}: {error}") from error
    return _links(cells, layout, str(path), options)


def _dialect(lines: list[str], source: str, options: Format) -> dict[str, Any]:
    """The delimiter under which the first lines have a header or, failing that, three fields."""

    def with_delimiter(delimiter: str) -> dict[str, Any]:
        fields = [line.split(delimiter) for line in lines if line.count(delimiter) >= 2 and line.strip(delimiter + " ")]
        # Tab-separated files are not quoted, unless every field is. Hand-typed ones have a space after every comma.
        quoted = delimiter != "\t" or all(
            f[:1] == f[-1:] == '"' for row in fields for f in row[:3] if f and not f.isdigit()
        )
        spaced = options.spaces != "keep" and all(f[:1] == " " for row in fields for f in row[1:] if f)
        quoting = csv.QUOTE_MINIMAL if quoted and (fields or delimiter != "\t") else csv.QUOTE_NONE
        return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": spaced}

    if options.delimiter is not None:
        return with_delimiter(options.delimiter)
    fits = {}
    for delimiter in _DELIMITERS:
        rows = list(csv.reader(lines, **with_delimiter(delimiter)))
        if header_line(rows, Format(options.columns)):
            return with_delimiter(delimiter)
        fits[delimiter] = (sum(len(row) >= 3 for row in rows), sum(len(row) == 2 for row in rows))
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and "\t" not in best:
        raise InputError(
            f"{source}: both {best[0]!r} and {best[1]!r} could separate the fields; choose one with --delimiter"
        )
    return with_delimiter(best[0])


def _too_wide(place: str, width: int) -> InputError:
    return InputError(f"{place}: more than {width} fields; a name with a comma needs quotes, and none may hold a tab")


def _links(cells: pd.DataFrame, layout: Layout, source: str, options: Format, unit: str = "line") -> pd.DataFrame:
    """The link columns of text cells, without blank rows. Checks run on distinct values, not on rows."""
    header = cells.iloc[layout.header - 1, layout.columns] if layout.header else None
    cells = pd.DataFrame({i: _categorical(column) for i, column in cells.items()}, cells.index + 1).iloc[
        layout.header :
    ]
    filled = pd.DataFrame(
        {i: (column.cat.categories.str.strip() != "")[column.cat.codes] for i, column in cells.items()}, cells.index
    )
    filled = filled.reindex(columns=range(max(layout.width, len(cells.columns))), fill_value=False)
    used = filled.any(axis=1)
    if not used.any():
        raise InputError(f"{source} has no links")
    if (wide := filled.iloc[:, layout.width :].any(axis=1)).any():
        raise _too_wide(f"{source}, {unit} {wide.idxmax()}", layout.width)
    if (short := used & ~filled[layout.columns].all(axis=1)).any():
        count = int(filled.loc[short.idxmax(), layout.columns].sum())
        wanted = "head, relation, tail and time" if options.temporal else "head, relation and tail"
        raise InputError(
            f"{source}, {unit} {short.idxmax()}: expected {wanted}, found {count} field{'s' * (count != 1)}"
        )
    repeated = (
        used & False
        if header is None
        else pd.DataFrame({i: cells[i] == name for i, name in header.items()}).all(axis=1)
    )
    table = cells.loc[used & ~repeated, layout.columns].set_axis([*ROLES, "time"][: len(layout.columns)], axis=1)
    if layout.split is not None:
        table["split"] = cells[layout.split]
    maybe_header = unit == "line" and not layout.header and options.header is None
    table.attrs = {
        "source": source,
        "unit": unit,
        "maybe_header": maybe_header,
        "repeated_headers": int(repeated.sum()),
    }
    return table
