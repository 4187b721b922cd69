"""What a user declares about a table: in options, and with the names in its header."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from torch_kgcr.errors import InputError, unknown

ROLES = ("head", "relation", "tail")
_PAIRS = "head/tail subject/object source/target from/to src/dst subj/obj entity1/entity2 node1/node2"
ENDS = [tuple(pair.split("/")) for pair in _PAIRS.split()]
RELATIONS = {"relation", "predicate", "relationship", "rel", "pred", "interaction"}
TIMES = {"time", "timestamp", "date", "datetime", "year"}
TYPE_NAMES = ("type", "types", "kind", "category")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_NEO4J = {"start": "head", "end": "tail", "type": "relation"}
NESTED = "\0nested"  # The text of a cell that holds a list or an object.


@dataclass(frozen=True)
class Format:
    """The options of :func:`~torch_kgcr.read_graph` that settle what a table means."""

    columns: Sequence[str | int] | None = None
    header: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    spaces: str | None = None
    where: Mapping[Any, Any] | None = None
    ignore: Sequence[str | int] = ()
    entity_types: Sequence[str | int] | None = None
    splits: Sequence[str] | None = None
    temporal: bool = False
    quotes: str | None = None
    missing_values: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for option, value, lengths, takes in (
            ("columns", self.columns, (2, 3, 4), "HEAD,RELATION,TAIL[,TIME], or HEAD,TAIL"),
            ("delimiter", self.delimiter, (1,), "one character, 'tab' or 'space'"),
            ("entity-types", self.entity_types, (2,), "the columns of the head's type and the tail's"),
            ("splits", self.splits, (3,), "the values for TRAIN,VALID,TEST"),
        ):
            if value is not None and len(value) not in lengths:
                raise InputError(f"--{option} takes {takes}; got {value!r}")
        for option, value in (("spaces", self.spaces), ("quotes", self.quotes)):
            if value not in (None, "keep", "strip"):
                raise unknown(f"--{option}", value, ["keep", "strip"])
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"unknown --encoding {self.encoding!r}; try utf-8, utf-16 or cp1252") from None


def squeezed(name: str) -> str:
    """A column's name in lower case, with its letters and digits alone."""
    return re.sub(r"[\W_]", "", name.casefold())


def word(name: str) -> str:
    """What a column's name comes to: ``Source_ID`` is ``source``, and Neo4j's ``:START_ID`` is ``head``."""
    if neo4j := re.fullmatch(r"(?:\w*:|_)(start|end|type)(?:_id)?(\(.*\))?", name.strip().casefold()):
        return _NEO4J[neo4j[1]]
    return re.sub(r"(?<=.)(entity|node|name|id|label|type|uri|iri)$", "", squeezed(name))


def plain_form(texts: pd.Series) -> pd.Series:
    """Texts without what a word processor changes unseen: curly quotes, dashes, letter widths, kinds of space."""
    is_fancy = texts.str.contains(r"[^\x00-\x7f]")
    return texts.mask(is_fancy, texts[is_fancy].str.normalize("NFKC").str.translate(_STRAIGHT))


def tokens(name: str) -> list[str]:
    """The words and numbers of a header: ``headType2`` has ``head``, ``type`` and ``2``."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def contrast(first: str, second: str) -> tuple[str, str] | None:
    """The one word in which two headers of several words differ: ``x`` and ``y`` for ``x_id`` and ``y_id``."""
    left, right = tokens(first), tokens(second)
    if len(left) != len(right) or len(left) < 2:
        return None
    differences = [pair for pair in zip(left, right, strict=True) if pair[0] != pair[1]]
    return differences[0] if len(differences) == 1 else None


def companion(names: Sequence[str], position: int, endings: str) -> int | None:
    """The column that is named after another, with one of some endings: ``drug_name`` for ``drug`` or ``drug_id``."""
    plain = list(map(squeezed, names))
    stem = re.sub(r"(?<=.)(id|code|index|uri|iri)$", "", plain[position])
    fits = [
        i
        for i, name in enumerate(plain)
        if i != position and re.fullmatch(f"(?:{stem}|{plain[position]})({endings})", name)
    ]
    return fits[0] if len(fits) == 1 else None


def header_line(rows: Sequence[Sequence[str]], options: Format) -> int:
    """The line among the first rows that names the columns, or 0."""
    if options.header is not None:
        return options.header
    wanted = {text for column in options.columns or () if not (text := str(column).strip().casefold()).isdigit()}
    for line, row in enumerate(rows[:30], start=1):
        words = set(map(word, row))
        ends = any(head in words for head, _ in ENDS) and any(tail in words for _, tail in ENDS)
        if ends or len(wanted & {field.strip().casefold() for field in row}) >= 2:
            return line
    return 0


def column(cells: pd.DataFrame, wanted: str | int) -> int:
    """The position of the column that an option gives, by name or by number from 1."""
    text, names = str(wanted).strip(), cells.attrs["names"]
    found = [i for i, name in enumerate(names) if name.casefold() == text.casefold()]
    if len(found) > 1:
        raise InputError(f"{cells.attrs['source']} has two columns named {text!r}; give its number instead")
    if not found and not (text.isdigit() and 1 <= int(text) <= len(names)):
        raise InputError(f"{cells.attrs['source']}: {unknown('column', text, names)}")
    return found[0] if found else int(text) - 1


def given_column(cells: pd.DataFrame, wanted: str | int) -> int | None:
    """The same, or ``None`` if one of a folder's files lacks it: training links often come without labels."""
    known = [*map(str.casefold, cells.attrs["names"]), *map(str, range(1, len(cells.columns) + 1))]
    if cells.attrs.get("one_of_several") and str(wanted).strip().casefold() not in known:
        return None
    return column(cells, wanted)
