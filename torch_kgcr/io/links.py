"""What the rows of a table mean: which of them are links, between which entities, and in which split."""

import re
from collections.abc import Mapping

import pandas as pd

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph.knowledge_graph import SPELLINGS, SPLITS
from torch_kgcr.io.layout import (
    ENDS,
    NESTED,
    RELATIONS,
    ROLES,
    Format,
    ambiguous,
    column,
    companion,
    link_columns,
    squeezed,
    values,
)
from torch_kgcr.io.tables import filled

ONE_RELATION = "link"
TRUE = r"\+|\+?1(\.0*)?|t(rue)?|y(es)?|pos(itive)?|correct|valid|right|accepted"
FALSE = r"-|0(\.0*)?|-1(\.0*)?|f(alse)?|n(ot?)?|neg(ative|ated)?|incorrect|invalid|wrong|rejected"
_SURELY_FALSE = ["false", "negative", "negated", "not", "incorrect", "invalid", "wrong", "rejected"]
_TRUTH_NAME = r"(is|has)?_?(label|y|true|false|truth|negat(ed|ive|ion)|positive|valid|correct|exists?|holds|polarity)"
_SPLIT_NAME = (
    r"(\w*[_ ])?(split|partition|fold|subset|is_?(train|test|val\w*)|(train|test|val\w*)_mask)(_(id|name|\d+))?"
)
_SPLIT_WORD = r"tr(n|ain(ing)?)?|learn|va(l(id(ation)?)?)?|dev|eval|te|tst|test(ing)?|h[eo]ld[ _-]?out"
_KINDS = "types?|kinds?|category|class"
_TYPE_WORDS = ("type", "kind", "category", "class", "namespace", "ns", "db", "prefix", "label")


def place(table: pd.DataFrame, line: int) -> str:
    """Where a row of a table stands, for a message."""
    return f"{table.attrs['source']}, {table.attrs['unit']} {line}"


def read_links(cells: pd.DataFrame, options: Format) -> pd.DataFrame:
    """The ``head``, ``relation`` and ``tail`` of a table's links, with any ``time``, ``split`` and entity types.

    Its ``attrs`` gain the counts of ``dropped`` rows and the names of the columns that were ``skipped``.
    """
    roles, names = link_columns(cells, options), cells.attrs["names"]
    shown = [roles[role] for role in ROLES if role in roles]
    where = {column(cells, name): value for name, value in (options.where or {}).items() if _has(cells, name)}
    ignored = {column(cells, name) for name in options.ignore if _has(cells, name)}
    extras = [i for i in cells if i not in {*roles.values(), *where, *ignored} and len(values(cells, i))]
    types = [column(cells, name) for name in options.entity_types or ()] or _type_columns(cells, extras)
    dropped = {"repeated_headers": cells.attrs.get("repeated_headers", 0)}
    if {"_labels", "_start"} <= set(names):  # Neo4j's APOC lists nodes and links in one table.
        cells, dropped["rows_of_nodes"] = _keep(cells, filled(cells[roles["head"]]))
    for i, value in where.items():
        matches = (cells[i].cat.categories.str.strip().str.lower() == str(value).lower())[cells[i].cat.codes]
        if not matches.any():
            raise InputError(f"{cells.attrs['source']}: {unknown(names[i], str(value), values(cells, i))}")
        cells, dropped[f"rows_where_{names[i]}_is_not_{value}"] = _keep(cells, matches)

    table = pd.DataFrame({role: cells[i] for role, i in roles.items() if role != "time" or options.temporal})
    table.attrs = cells.attrs | {"dropped": dropped, "where": len(where), "columns": [names[i] for i in shown]}
    complete = pd.DataFrame({role: filled(cell) & (cell != NESTED) for role, cell in table.items()}, table.index)
    if (short := ~complete.all(axis=1)).any():
        count, wanted = int(complete.loc[short.idxmax()].sum()), " and ".join(", ".join(table).rsplit(", ", 1))
        raise InputError(
            f"{place(table, short.idxmax())}: expected {wanted}, found {count} field{'s' * (count != 1)}"
            + "; for links of one relation, pass --columns 1,2" * bool(short.all() and count == 2)
        )
    if "relation" not in table:
        table.insert(1, "relation", pd.Series(ONE_RELATION, table.index, "category"))
    for i in (i for i in extras if i not in types and len(values(cells, i))):
        if (split := _split_column(cells, i, shown, options)) is None:
            _check_truth(cells, i, shown)
        elif "split" in table:
            raise ambiguous(cells, shown, "two columns give a split", f"Pass --ignore {names[i]}, or the other one.")
        else:
            table["split"], table.attrs["split"] = split, names[i]
    table.attrs["skipped"] = [names[i] for i in extras if names[i] != table.attrs.get("split")]
    spaces = [re.search(r"_ID\((.+)\)$", names[roles[end]]) for end in ROLES[::2]]  # Neo4j's :START_ID(Person).
    for i, end in enumerate(ROLES[::2]):
        if options.entity_types or (all(spaces) and len({space and space[1] for space in spaces}) == 2):
            kind = cells[types[i]].astype(str) if options.entity_types else (spaces[i] or "")[1]
            table[end] = (kind + ":" + table[end].astype(str)).astype("category")
            table.attrs["skipped"] = [name for name in table.attrs["skipped"] if names.index(name) not in types]
        elif types:
            table[f"{end}_type"], table.attrs["types"] = cells[types[i]], ",".join(names[i] for i in types)
    _add_descriptions(table, cells, roles, extras, types if options.entity_types or _of_the_ends(names, types) else [])
    return table


def _of_the_ends(names: list[str], types: list[int]) -> bool:
    """Whether two columns are surely the head's type and the tail's."""
    return tuple(re.sub(rf"[\W_]|({_KINDS})$", "", names[i].casefold()) for i in types) in ENDS


def _add_descriptions(
    table: pd.DataFrame, cells: pd.DataFrame, roles: dict[str, int], extras: list[int], types: list[int]
) -> None:
    """Adds the display names as ``head_name`` and so on, and the types as ``head_is`` and ``tail_is``."""
    names = cells.attrs["names"]
    found = {f"{role}_name": companion(names, roles[role], "name|title") for role in ROLES if role in roles}
    for i, end in enumerate(ROLES[::2]):
        found[f"{end}_is"] = types[i] if types else companion(names, roles[end], _KINDS)
    for key, at in found.items():
        if at is not None and at in (*extras, *types):
            table[key] = cells[at]
            table.attrs["skipped"] = [name for name in table.attrs["skipped"] if name != names[at]]


def _has(cells: pd.DataFrame, name: str | int) -> bool:
    """Of a folder's files, only some may have a column: training links often come without labels."""
    known = [*map(str.casefold, cells.attrs["names"]), *map(str, range(1, len(cells.columns) + 1))]
    return str(name).strip().casefold() in known or not cells.attrs.get("one_of_several")


def _keep(cells: pd.DataFrame, rows: pd.Series) -> tuple[pd.DataFrame, int]:
    return cells[rows], int((~rows).sum())


def _type_columns(cells: pd.DataFrame, extras: list[int]) -> list[int]:
    """The columns of the head's type and the tail's: a pair of names such as ``source_kind`` and ``target_kind``."""
    names = {i: squeezed(cells.attrs["names"][i]) for i in extras}
    for kind in _TYPE_WORDS:
        owners = {i: re.sub(f"{kind}s?", "", name) for i, name in names.items() if kind in name}
        ends = [i for i, owner in owners.items() if any(owner in pair for pair in ENDS)]
        others = [i for i, owner in owners.items() if owner not in {"", "edge", "link", *RELATIONS} and len(kind) > 2]
        if len(pair := ends if len(ends) == 2 else others) == 2:
            return sorted(pair, key=lambda i: owners[i] in {tail for _, tail in ENDS})
    pair = [i for wanted in ("domain", "range") for i in extras if names[i] == wanted]
    return pair if len(pair) == 2 else []


def _split_column(cells: pd.DataFrame, i: int, shown: list[int], options: Format) -> pd.Series | None:
    """The split of each row, if this column gives it."""
    name, found = cells.attrs["names"][i], values(cells, i)
    given = dict(zip((str(value).lower() for value in options.splits or ()), SPLITS, strict=False))
    spellings: Mapping[str, str] = given or SPELLINGS
    by_name = re.fullmatch(_SPLIT_NAME, name.casefold()) or name.casefold() == "set" and len(found) <= 3
    words = found[found.str.fullmatch(_SPLIT_WORD)] if len(found) < 6 else found[:0]
    by_value = len(words) > 1 or (len(words) == len(found) and words.str.match("train|test|h").any())
    if not (by_name or by_value or found.isin(list(given)).all()):
        return None
    if options.temporal or not found.isin(list(spellings)).any():
        order = "0,1,2" if found.isin(["0", "1", "2"]).all() else "TRAIN,VALID,TEST"
        ways = "Leave out --temporal" if options.temporal else f"Pass --splits {order} (train, valid, test)"
        problem = f"the column {name!r} ({', '.join(sorted(found[:5]))}) may be a split of your own"
        raise ambiguous(cells, shown, problem, f"{ways} to follow it, or pass --ignore {name} to split anew.")
    split = cells[i].map(lambda text: spellings.get(text.strip().lower(), "")).astype(object)
    if (split == "").any():
        error = unknown("split", cells[i][line := (split == "").idxmax()], given or SPLITS)
        raise InputError(
            f"{place(cells, line)}: {error} (other words go in --splits TRAIN,VALID,TEST; or --ignore {name})"
        )
    return split


def _check_truth(cells: pd.DataFrame, i: int, shown: list[int]) -> None:
    """Refuses a column that may say that some rows are not links as they stand."""
    name, found = cells.attrs["names"][i], values(cells, i)
    if "undirected" in found:
        way_out = f"Add each such link's reverse, and pass --ignore {name} to read every row from head to tail."
        raise ambiguous(cells, shown, f"the column {name!r} calls some links undirected", way_out)
    labelled = re.fullmatch(_TRUTH_NAME, name.casefold()) and len(found) <= 3
    true = found[found.str.fullmatch(TRUE)]
    flags = found.str.fullmatch(f"{TRUE}|{FALSE}").sum() == len(found) or found.isin(_SURELY_FALSE).any()
    varies = len(found) > 1 or not filled(cells[i]).all()
    negating = re.search("neg|false", name.casefold())
    if (varies and (flags or labelled)) or (flags and labelled and bool(negating) == bool(len(true))):
        false = found[found.str.fullmatch(FALSE)]
        blank = not filled(cells[i]).all() and (negating or len(false) == len(found))  # Only false rows are marked.
        keep = next(iter(false if negating else true), "" if blank else "VALUE")
        problem = f"the column {name!r} ({', '.join(sorted(found[:5]))}) may say that some rows are false"
        way_out = f"Pass --where {name}={keep} to read only those rows, or --ignore {name} if every row is a link."
        raise ambiguous(cells, shown, problem, way_out)
