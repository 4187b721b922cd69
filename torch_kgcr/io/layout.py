"""Finding the header of a table, and its columns of head, relation and tail."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from torch_kgcr.errors import InputError, unknown

ROLES = ("head", "relation", "tail")
_PAIRS = "head/tail subject/object source/target from/to src/dst subj/obj entity1/entity2 node1/node2"
ENDS = [tuple(pair.split("/")) for pair in _PAIRS.split()]
RELATIONS = {"relation", "predicate", "relationship", "rel", "pred", "interaction"}
_MAYBE_RELATIONS = {"property", "edge", "link", "type", "label", "kind"}
_TIMES = {"time", "timestamp", "date", "datetime", "year"}
_NEO4J = {"start": "head", "end": "tail", "type": "relation"}
NESTED = "\0nested"  # The text of a cell that holds a list or an object.
NUMBER = r"[-+]?[\d.][\d.,:/ eETZ+%-]*"  # Or a date.


@dataclass(frozen=True)
class Format:
    """The options of :func:`~torch_kgcr.read_graph` that settle what a table means."""

    columns: Sequence[str | int] | None = None
    header: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    spaces: str | None = None
    where: Mapping[str, str] | None = None
    ignore: Sequence[str | int] = ()
    entity_types: Sequence[str | int] | None = None
    splits: Sequence[str] | None = None
    temporal: bool = False

    def __post_init__(self) -> None:
        for option, value, lengths, takes in (
            ("columns", self.columns, (2, 3, 4), "HEAD,RELATION,TAIL[,TIME], or HEAD,TAIL"),
            ("delimiter", self.delimiter, (1,), "one character, 'tab' or 'space'"),
            ("entity-types", self.entity_types, (2,), "the columns of the head's type and the tail's"),
            ("splits", self.splits, (3,), "the values for TRAIN,VALID,TEST"),
        ):
            if value is not None and len(value) not in lengths:
                raise InputError(f"--{option} takes {takes}; got {value!r}")
        if self.spaces not in (None, "keep", "strip"):
            raise unknown("--spaces", self.spaces, ["keep", "strip"])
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


def values(cells: pd.DataFrame, position: int) -> pd.Index:
    """The distinct texts of a column, stripped and in lower case, less the empty one."""
    found = cells[position].cat.remove_unused_categories().cat.categories.str.strip().str.lower()
    return found[found != ""].unique()


def ambiguous(cells: pd.DataFrame, columns: Sequence[int | str], problem: str, way_out: str) -> InputError:
    """The error for a table that can be read in two ways, with its first rows as they would be read."""
    rows = [f"  {tuple(row)!r:.150}" for row in cells[list(columns)].head(3).itertuples(index=False)]
    roles = "head, relation, tail" if len(columns) == 3 else "head, tail"
    return InputError("\n".join([f"{cells.attrs['source']}: {problem}. Read as ({roles}), it starts:", *rows, way_out]))


def link_columns(cells: pd.DataFrame, options: Format) -> dict[str, int]:
    """The positions of ``head``, ``tail``, ``relation`` unless there is none, and ``time`` if it is wanted."""
    words = list(map(word, cells.attrs["names"]))
    if options.columns is not None:
        found = [column(cells, wanted) for wanted in options.columns]
    else:
        found = _by_name(cells, words) if cells.attrs["named"] else _by_position(cells)
    if len(set(found)) < len(found):
        raise InputError(f"{cells.attrs['source']}: --columns names one column twice")
    roles = dict(zip(ROLES[::2] if len(found) == 2 else [*ROLES, "time"], found, strict=False))
    if options.temporal and "time" not in roles:
        named = [i for i, name in enumerate(words) if name in _TIMES]
        if len(times := named if cells.attrs["named"] else list(range(max(found) + 1, len(words)))[:1]) != 1:
            count = f"{cells.attrs['source']} has {len(times) or 'no'} time columns"
            raise InputError(f"{count}; name one with --columns HEAD,RELATION,TAIL,TIME")
        roles["time"] = times[0]
    return roles


def _by_name(cells: pd.DataFrame, words: list[str]) -> list[int]:
    names = cells.attrs["names"]

    def named(wanted: set[str]) -> list[int]:
        found = [i for i, name in enumerate(words) if name in wanted]  # "relation" wins over "relation_type".
        exact = [i for i in found if names[i].casefold() in wanted]
        found = exact or [i for i in found if not names[i].casefold().endswith("type")] or found
        ids = [i for i in found if names[i].casefold().endswith("id")]  # Beside an id, a name is for display.
        return ids if len(found) == 2 and len(ids) == 1 and companion(names, ids[0], "name") in found else found

    # A matching pair settles it: beside subject and object, "source" is where the row came from.
    pairs = [pair for pair in ENDS if set(pair) <= set(words)] or ENDS
    pairs = [pair for pair in pairs if pair in ENDS[:3] and set(pair) <= set(words)] or pairs
    heads, tails = (named({pair[end] for pair in pairs}) for end in (0, 1))
    if len(heads) != 1 or len(tails) != 1:
        role = "tail" if len(heads) == 1 else "head"
        raise InputError(
            f"{cells.attrs['source']}: cannot tell which column is the {role} ({', '.join(names)}); "
            "name the three with --columns HEAD,RELATION,TAIL"
        )
    (head,), (tail,) = heads, tails
    others = [i for i in cells if i not in (head, tail) and len(values(cells, i))]
    texts = [
        i for i in others if not values(cells, i).str.fullmatch(f"{NUMBER}|{NESTED}|(un)?directed|true|false").all()
    ]
    only = [i for i in texts if len(texts) == 1 and (words[i] in _MAYBE_RELATIONS or head < i < tail)]
    only += [i for i in others if not only and names[i].casefold() in ("edge_type", "type_id")]
    if len(relations := named(RELATIONS) or only) != 1:
        ways = [f"--columns {names[head]},{names[i]},{names[tail]}" for i in relations or texts or others][:4]
        one = f"--columns {names[head]},{names[tail]} if all links are of one relation"
        way_out = "Pass " + ", or ".join([*ways, one] if texts else [one, *ways]) + "."
        raise ambiguous(
            cells, [head, *(relations or texts)[-1:], tail], "cannot tell which column is the relation", way_out
        )
    return [head, *relations, tail]


def _by_position(cells: pd.DataFrame) -> list[int]:
    used = [i for i in cells if len(values(cells, i))]
    numbers = cells[used[0]].iloc[1:200].str.strip().tolist()
    if len(used) > 3 and len(numbers) > 2 and numbers in ([str(i + k) for i in range(len(numbers))] for k in (0, 1, 2)):
        problem = "it has no header, and its first column looks like row numbers"
        raise ambiguous(cells, used[:3], problem, "Pass --columns 2,3,4 or --columns 1,2,3.")
    if len(used) > 4 and sum(not values(cells, i).str.fullmatch(NUMBER).all() for i in used[3:]) and not cells.empty:
        problem = f"it has {len(used)} columns and no header"
        raise ambiguous(cells, used[:3], problem, "Pass --columns 1,2,3, or the right three, with any --entity-types.")
    return used[:3] if len(used) >= 3 else [0, 1, 2]
