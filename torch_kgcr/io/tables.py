"""Tables as cells of text: delimited text, JSON Lines, Parquet, Excel and DataFrames."""

import csv
import datetime
import io
import re
import zipfile
from typing import Any

import numpy as np
import pandas as pd

from torch_kgcr.errors import InputError, import_extra, unknown
from torch_kgcr.io.escapes import unescape
from torch_kgcr.io.files import File, as_text, check_size, not_text, opened, plain_name, read_text
from torch_kgcr.io.layout import NESTED, Format, header_line
from torch_kgcr.io.quoting import has_literal_quotes

KINDS = ("", ".txt", ".tsv", ".tab", ".csv", ".parquet", ".pq", ".xlsx", ".xlsm", ".jsonl", ".ndjson")
BINARY_KINDS = (".parquet", ".pq", ".xlsx", ".xlsm")
TYPED_KINDS = (".parquet", ".pq", ".jsonl", ".ndjson")
TOO_WIDE = "a name with the delimiter in it needs quotes, and none may hold a tab"
SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2**17


def read_cells(path: File, options: Format) -> pd.DataFrame:
    """A file's rows under its header, as categorical text, indexed by line and with columns numbered from 0.

    Its ``attrs`` are the ``source``, the ``unit`` of its index, the columns' ``names``, and whether they are ``named``.
    Without a header, ``wide_line`` is the first line that has more fields than most, if there is one, and their count.
    """
    kind = plain_name(path).suffix
    if kind in TYPED_KINDS:
        return frame_cells(read_frame(path, options), str(path), options)
    if kind in (".xls", ".ods", ".json", ".pkl", ".tar", ".tgz", ".7z", ".zst", ".trix"):
        raise InputError(f"{path}: cannot read {kind} files; save it as CSV, TSV, JSON Lines, Parquet, .xlsx or Turtle")
    raw = _read_excel(path, options.sheet) if kind in (".xlsx", ".xlsm") else _read_delimited(path, options)
    raw = pd.DataFrame({i: _categorical(column) for i, column in raw.items()}, raw.index + 1)
    rows = raw.head(SAMPLE_ROWS).to_numpy().tolist()
    if not (widths := [_width(row) for row in rows if _width(row)]):
        raise InputError(f"{path} is empty")
    if not 0 <= (header := header_line(rows, options)) <= len(rows):
        raise InputError(f"{path} has no line {header} to be the header")
    counts = [sum(bool(field.strip()) for field in row) for row in rows[:header]]
    if options.header is None and any(count >= counts[-1] for count in counts[:-1]):
        raise InputError(
            f"{path}, line {header} looks like a header, but full rows stand above it; "
            f"pass --header {header} to skip them, or --header 0 if all rows are links"
        )
    if header:
        names = [name.strip() for name in rows[header - 1][: _width(rows[header - 1])]]
    else:
        widest = 1 + next(i for i in reversed(raw.columns) if filled(raw[i]).any())
        names = [""] * (widest if options.columns else max(3, widest))
    cells = _tidy(raw.iloc[header:], names, str(path), "line")
    usual = max(3, max(sorted(set(widths)), key=widths.count))
    if not header and len(names) > usual:
        is_wide = np.any([filled(cells[i]) for i in cells.columns[usual:]], axis=0)
        cells.attrs["wide_line"] = int(cells.index[is_wide.argmax()]), usual
    repeated = pd.concat([cells[i] == rows[header - 1][i] for i in cells], axis=1).all(axis=1) if header else None
    cells = cells if repeated is None else cells[~repeated]
    cells.attrs |= {"named": header > 0, "repeated_headers": 0 if repeated is None else int(repeated.sum())}
    return cells


def first_rows(path: File, options: Format) -> list[list[str]]:
    """The first rows of a table, any header among them. Of delimited text, no more than those is read."""
    if plain_name(path).suffix in (*BINARY_KINDS, *TYPED_KINDS):
        return read_cells(path, options).head(SAMPLE_ROWS).to_numpy().tolist()
    lines, dialect = _sample(path, options)
    return [row for row in csv.reader(lines, **dialect) if row]


def read_frame(path: File, options: Format) -> pd.DataFrame:
    """A file of one of ``TYPED_KINDS``, whose values keep their types."""
    return _read_parquet(path) if plain_name(path).suffix[1] == "p" else _read_json(path, options)


def frame_cells(frame: pd.DataFrame, source: str, options: Format) -> pd.DataFrame:
    """A DataFrame's rows, as :func:`read_cells` gives them."""
    numbered = pd.api.types.is_integer_dtype(frame.columns)
    names = ["" if numbered else str(name) for name in frame.columns]
    columns = {i: _categorical(column) for i, (_, column) in enumerate(frame.items())}
    cells = _tidy(pd.DataFrame(columns, range(1, len(frame) + 1)), names + [""] * (3 - len(names)), source, "row")
    cells.attrs["named"] = not numbered and bool(header_line([names], Format()) or len(names) != 3 + options.temporal)
    return cells


def _width(row: list[str]) -> int:
    return max((i + 1 for i, field in enumerate(row) if field.strip()), default=0)


def filled(column: pd.Series) -> Any:
    """Whether each cell of a column holds more than spaces."""
    return (column.cat.categories.str.strip() != "")[column.cat.codes]


def _tidy(cells: pd.DataFrame, names: list[str], source: str, unit: str) -> pd.DataFrame:
    """Exactly the named columns, without blank rows."""
    cells = cells.copy(deep=False)
    for i in range(len(cells.columns), len(names)):
        cells[i] = _categorical(pd.Series([""] * len(cells)))
    used = pd.DataFrame({i: filled(column) for i, column in cells.items()}, cells.index)
    if (wide := used.iloc[:, len(names) :].any(axis=1)).any():
        raise InputError(f"{source}, {unit} {wide.idxmax()}: more than {len(names)} fields; {TOO_WIDE}")
    cells = cells.loc[used.any(axis=1), : len(names) - 1]
    if cells.empty:
        raise InputError(f"{source} has no links")
    cells.attrs = {"source": source, "unit": unit, "names": [name or str(i + 1) for i, name in enumerate(names)]}
    return cells


def _categorical(column: pd.Series) -> pd.Categorical:
    kind = pd.api.types.infer_dtype(column)
    codes, found = pd.factorize(column.map(_cell_text) if kind.startswith("mixed") else column)
    if kind != "string" or (codes < 0).any():  # A missing value's code is -1.
        merged, found = pd.factorize(pd.Index([*map(_cell_text, found), ""]))
        codes = merged[codes]
    return pd.Categorical.from_codes(codes, pd.Index(found, dtype=str), validate=False)


def _cell_text(value: Any) -> str:
    if not (pd.api.types.is_scalar(value) or pd.api.types.is_hashable(value)):
        return NESTED
    if pd.isna(value):
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value).removesuffix(".0" * pd.api.types.is_float(value))  # pandas turns integer ids into floats.


def _read_json(path: File, options: Format) -> pd.DataFrame:
    with as_text(path, options.encoding) as stream:
        text = stream.read()
    try:
        return pd.read_json(io.StringIO(text), lines=True, dtype=False, convert_dates=False, precise_float=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not JSON Lines, with one object on each line ({error})") from error


def _read_parquet(path: File) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        with opened(path) as stream:
            file = pyarrow.parquet.ParquetFile(io.BytesIO(stream.read()))
        check_size(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        return file.read().to_pandas(integer_object_nulls=True)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is truncated or not Parquet ({error})") from error


def read_sheets(path: File) -> dict[str, list[list[str]]]:
    """The rows of each sheet of a workbook, as text."""
    openpyxl = import_extra("openpyxl", "excel")
    with opened(path) as stream:
        content = io.BytesIO(stream.read())
    try:
        check_size(path, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
        book = openpyxl.load_workbook(content, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path} is truncated or not an Excel workbook ({error})") from error
    return {
        page.title: [[unescape(_cell_text(value)) for value in row] for row in page.values] for page in book.worksheets
    }


def _read_excel(path: File, sheet: str | None) -> pd.DataFrame:
    sheets = read_sheets(path)
    tables = [name for name, rows in sheets.items() if any(_width(row) >= 3 for row in rows)] or list(sheets)[:1]
    tables = [name for name in tables if header_line(sheets[name], Format())] or tables
    if sheet is None and len(tables) > 1:
        raise InputError(f"{path} has the sheets {', '.join(map(repr, tables))}; choose one with --sheet")
    if sheet is not None and sheet not in sheets:
        raise InputError(f"{path}: {unknown('sheet', sheet, sheets)}")
    return pd.DataFrame(sheets[sheet or tables[0]])


def _sample(path: File, options: Format) -> tuple[list[str], dict[str, Any]]:
    """The first lines of delimited text, and its dialect."""
    with as_text(path, options.encoding) as stream:
        start = stream.read(_SAMPLE_CHARACTERS)
    if "\0" in start:
        raise not_text(path, options.encoding, "it holds NUL bytes")
    lines = start.removeprefix("\ufeff").split("\n")[: -1 if len(start) == _SAMPLE_CHARACTERS else None][:SAMPLE_ROWS]
    if len(start) == _SAMPLE_CHARACTERS and not any(lines):
        raise InputError(f"{path}: no row ends within its first {_SAMPLE_CHARACTERS:,} characters, which is the limit")
    return lines, _dialect(lines, options.delimiter or _delimiter(lines, str(path), options), options)


def _read_delimited(path: File, options: Format) -> pd.DataFrame:
    lines, dialect = _sample(path, options)
    may_be_quoted = dialect["quoting"] != csv.QUOTE_NONE and options.quotes is None
    if may_be_quoted and has_literal_quotes(
        read_text(path, options.encoding), dialect["delimiter"], dialect["skipinitialspace"], str(path)
    ):
        dialect["quoting"] = csv.QUOTE_NONE
    width = max([3, *map(len, csv.reader(lines, **dialect))])
    dialect |= {"na_filter": False, "skip_blank_lines": False, "low_memory": False}

    def read(dtype: dict[int, type] | None) -> pd.DataFrame:
        with as_text(path, options.encoding) as stream:
            return pd.read_csv(stream, names=range(width), dtype=dtype, **dialect)

    while True:
        try:
            # pandas reads text several times faster when it is not told to. Only a column of numbers has to be told.
            cells = read(None)
            numbers = [i for i in cells if not pd.api.types.is_string_dtype(cells[i])]
            return read(dict.fromkeys(numbers, str)) if numbers else cells
        except pd.errors.ParserError as error:
            if match := re.search(r"string starting at row (\d+)", str(error)):
                problem = f"{path}, line {int(match[1]) + 1}: a quote is never closed"
                raise InputError(f'{problem}; write a " in a name as "", or pass --quotes keep') from error
            wider = re.search(r"line \d+, saw (\d+)", str(error))
            if wider is None or int(wider[1]) <= width:
                raise InputError(f"{path}: {error}") from error
            width = int(wider[1])


def _dialect(lines: list[str], delimiter: str, options: Format) -> dict[str, Any]:
    """Tab-separated files are not quoted, unless every field is. Hand-typed ones have a space after every comma."""
    fields = [line.split(delimiter) for line in lines if line.count(delimiter) >= 2 and line.strip(delimiter + " ")]
    all_quoted = fields and all(f[:1] == f[-1:] == '"' for row in fields for f in row[:3] if f and not f.isdigit())
    unquoted = (re.sub(r'"[^"]*"', "", delimiter.join(row)).split(delimiter) for row in fields)
    later_fields = [field for row in unquoted for field in row[1:] if field]
    spaced = delimiter == " " or options.spaces != "keep" and all(field[0] == " " for field in later_fields)
    is_quoted = options.quotes == "strip" if options.quotes else delimiter != "\t" or all_quoted
    return {
        "delimiter": delimiter,
        "quoting": csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        "skipinitialspace": spaced,
    }


def _delimiter(lines: list[str], source: str, options: Format) -> str:
    """The delimiter under which the first lines have a header or, failing that, three fields."""
    fits, texts = {}, [line.strip() for line in lines if line.strip()]
    for delimiter in "\t,;|":
        rows = list(csv.reader(lines, **_dialect(lines, delimiter, options)))
        if header_line(rows, Format(options.columns)):
            return delimiter
        fits[delimiter] = (sum(len(row) >= 3 for row in rows), sum(len(row) == 2 for row in rows))
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if 2 * max(map(sum, fits.values())) < len(texts) and " " in texts[-1]:
        if {len(row) for row in csv.reader(texts, **_dialect(texts, " ", options))} == {3}:
            return " "
        raise InputError(f"{source}: no tab or comma parts {texts[-1]!r:.80}; if spaces do, pass --delimiter space")
    if len(best) > 1 and "\t" not in best:
        raise InputError(f"{source}: {best[0]!r} or {best[1]!r} could part the fields; choose one with --delimiter")
    return best[0]
