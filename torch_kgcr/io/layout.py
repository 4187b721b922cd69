"""Finding the header and the columns of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch_kgcr.errors import InputError, unknown

ROLES = ("head", "relation", "tail")
_ENDS = [
    ("head", "tail"),
    ("subject", "object"),
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("subj", "obj"),
    ("entity1", "entity2"),
    ("node1", "node2"),
]
_RELATIONS = [{"relation", "predicate", "relationship", "rel", "pred"}, {"property", "edge", "type", "label"}]
_TIMES = {"time", "timestamp", "date", "datetime", "year"}


@dataclass(frozen=True)
class Format:
    """What settles a file that is ambiguous. Each field is found from the file if it is ``None``.

    Attributes:
        columns: The columns of head, relation, tail and optionally time, by name or by number from 1.
        header: The line of the header, or 0 if there is none.
        delimiter: The character between fields.
        sheet: The sheet of a workbook.
        spaces: Whether to ``"keep"`` or ``"strip"`` spaces around names.
        temporal: Whether times are wanted.
    """

    columns: Sequence[str | int] | None = None
    header: int | None = None
    delimiter: str | None = None
    sheet: str | None = None
    spaces: str | None = None
    temporal: bool = False

    def __post_init__(self) -> None:
        if self.columns is not None and len(self.columns) not in (3, 4):
            raise InputError(
                f"--columns takes head, relation, tail and optionally time; got {len(self.columns)} columns"
            )
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InputError(f"--delimiter takes one character, or 'tab'; got {self.delimiter!r}")
        if self.spaces not in (None, "keep", "strip"):
            raise unknown("--spaces", self.spaces, ["keep", "strip"])


class Layout(NamedTuple):
    """Where a table's links are.

    Attributes:
        header: The header's line, or 0.
        columns: The positions of head, relation, tail and, if wanted, time.
        width: The number of columns. A row with more has split a name in two.
        split: The position of a column named "split".
    """

    header: int
    columns: list[int]
    width: int
    split: int | None = None


def width_of(row: Sequence[str]) -> int:
    """The number of fields up to the last that holds anything."""
    return max((i + 1 for i, field in enumerate(row) if field.strip()), default=0)


def _word(name: str) -> str:
    return re.sub(r"(?<=.)(entity|node|name|id|label|type|uri|iri)$", "", re.sub(r"[\W_]", "", name.casefold()))


def _numbered(options: Format) -> bool:
    return all(str(column).strip().isdigit() for column in options.columns or ())


def header_line(rows: Sequence[Sequence[str]], options: Format) -> int:
    """The line among the first rows that names the columns, or 0."""
    if options.header is not None:
        return options.header
    wanted = set() if _numbered(options) else {str(column).strip().casefold() for column in options.columns or ()}
    for line, row in enumerate(rows[:30], start=1):
        words = {_word(field) for field in row}
        ends = any(head in words for head, _ in _ENDS) and any(tail in words for _, tail in _ENDS)
        if len(wanted & {field.strip().casefold() for field in row}) >= 2 or (
            ends and len(words - {""}) >= 2 and width_of(row) >= 3
        ):
            return line
    return 0


def find_layout(rows: Sequence[Sequence[str]], source: str, options: Format) -> Layout:
    """The layout of a table that starts with these rows."""
    filled = [[i for i, field in enumerate(row) if field.strip()] for row in rows]
    if not any(filled):
        raise InputError(f"{source} is empty")
    header = header_line(rows, options)
    if not 0 <= header <= len(rows):
        raise InputError(f"{source} has no line {header} to be the header")
    if (
        header
        and options.header is None
        and any(len(fields) >= len(filled[header - 1]) for fields in filled[: header - 1])
    ):
        raise InputError(
            f"{source}, line {header} looks like a header, but full rows stand above it; "
            f"pass --header {header} to skip them, or --header 0 if all rows are links"
        )
    names = [field.strip() for field in rows[header - 1]] if header else []
    widths = [width_of(row) for row in rows if width_of(row)]
    width = width_of(names) if header else max(3, max(sorted(set(widths)), key=widths.count))
    if options.columns is not None:
        width = width if header else max(widths)
        columns = [_position(column, names, width, source) for column in options.columns]
    elif header:
        columns = _by_usual_names(names, f"{source}, line {header}")
    else:
        columns = _by_position(rows, sorted({i for fields in filled for i in fields}), width, source)
    if len(set(columns)) < len(columns):
        raise InputError(f"{source}: --columns names one column twice")
    if options.temporal and len(columns) == 3:
        times = (
            [i for i, name in enumerate(names) if _word(name) in _TIMES]
            if header
            else list(range(max(columns) + 1, width))[:1]
        )
        if len(times) != 1:
            raise InputError(
                f"{source} has {len(times) or 'no'} time columns; name one with --columns HEAD,RELATION,TAIL,TIME"
            )
        columns += times
    split = next((i for i, name in enumerate(names) if _word(name) == "split" and i not in columns), None)
    return Layout(header, columns[: 3 + options.temporal], max(width, max(columns) + 1), split)


def _position(column: str | int, names: list[str], width: int, source: str) -> int:
    text, folded = str(column).strip(), [name.casefold() for name in names]
    if folded.count(text.casefold()) > 1:
        raise InputError(f"{source} has two columns named {text!r}; give --columns by number")
    if text.casefold() in folded:
        return folded.index(text.casefold())
    if text.isdigit() and 1 <= int(text) <= width:
        return int(text) - 1
    raise InputError(f"{source}: {unknown('column', text, names or map(str, range(1, width + 1)))}")


def _by_usual_names(names: list[str], place: str) -> list[int]:
    words = [_word(name) for name in names]

    def named(wanted: set[str]) -> list[int]:
        found = [i for i, word in enumerate(words) if word in wanted]
        return [i for i in found if names[i].casefold() in wanted] or found  # "relation" wins over "relation_type".

    # A matching pair settles it: beside subject and object, "source" is where the row came from.
    pairs = [pair for pair in _ENDS if set(pair) <= set(words)] or _ENDS
    pairs = [pair for pair in pairs if pair in _ENDS[:3] and set(pair) <= set(words)] or pairs
    heads, tails = (named({pair[end] for pair in pairs}) for end in (0, 1))
    others = [i for i, name in enumerate(names) if name and i not in heads + tails]
    relations = named(_RELATIONS[0]) or named(_RELATIONS[1]) or others
    for role, found in zip(ROLES, (heads, relations, tails), strict=True):
        if len(found) != 1:
            choices = " or ".join(repr(names[i]) for i in found or others)
            raise InputError(
                f"{place}: cannot tell which column is the {role}{f' ({choices})' if choices else ''}; "
                "name the three with --columns HEAD,RELATION,TAIL"
            )
    return heads + relations + tails


def _by_position(rows: Sequence[Sequence[str]], used: list[int], width: int, source: str) -> list[int]:
    numbers = [row[used[0]].strip() for row in rows if width_of(row) == width][1:]
    if len(used) > 3 and len(numbers) > 2 and numbers in ([str(i + k) for i in range(len(numbers))] for k in (0, 1, 2)):
        raise InputError(
            f"{source} has no header, and its first column looks like row numbers; pass --columns 2,3,4 or 1,2,3"
        )
    return used[:3] if len(used) >= 3 else [0, 1, 2]
