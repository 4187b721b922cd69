"""What the rows of a table mean: which of them are links, between which entities, and in which split."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph.knowledge_graph import SPLITS
from torch_kgcr.io.choices import Choice, question, rows, titles, with_first_rows
from torch_kgcr.io.extras import Extras
from torch_kgcr.io.layout import NESTED, ROLES, Format, column, given_column
from torch_kgcr.io.missing import missing_rows
from torch_kgcr.io.profiles import FALSE, FEW, TRUE, Table
from torch_kgcr.io.published import layout_of
from torch_kgcr.io.roles import link_columns
from torch_kgcr.io.tables import filled

ONE_RELATION = "link"


def place(table: pd.DataFrame, line: int) -> str:
    """Where a row of a table stands, for a message."""
    return f"{table.attrs['source']}, {table.attrs['unit']} {line}"


def read_links(cells: pd.DataFrame, options: Format) -> pd.DataFrame:
    """The ``head``, ``relation`` and ``tail`` of a table's links, with any ``time``, ``split`` and entity types.

    Its ``attrs`` gain the counts of ``dropped`` rows and the names of the columns that were ``skipped``.
    """
    dropped = {"repeated_headers": cells.attrs.get("repeated_headers", 0)}
    where = _conditions(cells, options)
    table = _rows_of_links(Table(cells), where, options, dropped)
    roles = link_columns(table, options)
    if (missing := missing_rows(table, roles, options)).any():
        table, dropped["rows_with_missing_values"] = _keep(table, ~missing)
    cells, names, extras = table.cells, table.names, Extras(table, roles, options)

    links = pd.DataFrame({role: cells[i] for role, i in roles.items() if role != "time" or options.temporal})
    links.attrs = cells.attrs | {"dropped": dropped, "where": len(where), "columns": titles(names, extras.link)}
    _check_complete(links, extras)
    if "relation" not in links:
        links.insert(1, "relation", pd.Series(ONE_RELATION, links.index, "category"))
    _check_directed(extras)
    if extras.marks:
        raise extras.question()
    if extras.splits:
        links["split"] = _split_of_rows(extras)
        links.attrs["split"] = names[extras.splits[0]]
    read = {*extras.splits, *_add_descriptions(links, extras)}
    links.attrs["skipped"] = [names[i] for i in extras.columns if i not in read]
    return links


def _conditions(cells: pd.DataFrame, options: Format) -> dict[int, list[str]]:
    """The values of ``where``, by column."""
    found: dict[int, list[str]] = {}
    for name, wanted in (options.where or {}).items():
        if (i := given_column(cells, name)) is not None:
            several = wanted if isinstance(wanted, list | tuple | set) else [wanted]
            found.setdefault(i, []).extend("" if value is None else str(value).strip() for value in several)
    return found


def _rows_of_links(table: Table, where: Mapping[int, Sequence[str]], options: Format, dropped: dict[str, int]) -> Table:
    """The rows that a published layout and ``where`` call links. The others are counted in ``dropped``."""
    layout, names = layout_of(table), table.names
    if layout is not None and layout.lists_nodes:
        table, dropped["rows_of_nodes"] = _keep(table, filled(table.cells[layout.positions(table)[0]]))
    if layout is not None and layout.negation in names:
        i = names.index(layout.negation)
        is_open = i not in where and i not in (given_column(table.cells, name) for name in options.ignore)
        if is_open and table[i].matches(f"{TRUE}|{FALSE}"):
            table, dropped["negated_rows"] = _keep(table, ~_folded(table, i).str.fullmatch(TRUE)[_codes(table, i)])
            table.cells.attrs["settled"] = [i]
    for i, wanted in where.items():
        absent = [value for value in wanted if value.lower() not in table[i].counts.index]
        # One of a folder's files need not have every value.
        if absent and (absent == wanted or not table.cells.attrs.get("one_of_several")):
            raise InputError(f"{table.cells.attrs['source']}: {unknown(names[i], absent[0], table[i].values)}")
    for i, wanted in where.items():
        matches = _folded(table, i).isin([value.lower() for value in wanted])[_codes(table, i)]
        reason = f"rows_where_{names[i]}_is_not_" + "_or_".join(value or "blank" for value in wanted)
        table, dropped[reason] = _keep(table, matches)
    return table


def _folded(table: Table, i: int) -> pd.Index:
    return table.cells[i].cat.categories.str.strip().str.lower()


def _codes(table: Table, i: int) -> np.ndarray:
    return table.cells[i].cat.codes.to_numpy()


def _keep(table: Table, kept: Any) -> tuple[Table, int]:
    if not kept.any():
        raise InputError(f"{table.cells.attrs['source']} has no links: all {len(kept):,} of its rows are left out")
    return Table(table.cells[kept]), int((~kept).sum())


def _check_complete(links: pd.DataFrame, extras: Extras) -> None:
    complete = pd.DataFrame({role: filled(cell) & (cell != NESTED) for role, cell in links.items()}, links.index)
    if not (short := ~complete.all(axis=1)).any():
        return
    count, wanted = int(complete.loc[short.idxmax()].sum()), " and ".join(", ".join(links).rsplit(", ", 1))
    problem = f"{place(links, short.idxmax())}: expected {wanted}, found {count} field{'s' * (count != 1)}"
    if not short.all():
        problem += f"; to leave out the {rows(int(short.sum()))} with a blank, pass --missing-values ''"
    elif len(full := [extras.roles[role] for role in ROLES if role in links and complete[role].all()]) == 2:
        problem += f"; for links of one relation, pass --columns {titles(extras.table.names, full)}"
    raise InputError(problem)


def _check_directed(extras: Extras) -> None:
    """Refuses rows that are marked ``undirected``, as Gephi marks them."""
    table = extras.table
    for i in extras.columns:
        if len(table[i].values) <= FEW and "undirected" in table[i].values:
            problem = f"the column {table.names[i]!r} calls some links undirected"
            choice = extras.every_row()
            choice = Choice([*choice.options, "--ignore", titles(table.names, [i])], f"{choice.outcome}, head to tail")
            otherwise = "Add the reverse of each undirected link first, if it is to hold both ways."
            raise question(with_first_rows(table.cells, extras.link, problem), [choice], otherwise)


def _split_of_rows(extras: Extras) -> pd.Series:
    """The split of each row, from the one column that gives it."""
    cells, names, i = extras.table.cells, extras.table.names, extras.splits[0]
    if len(extras.splits) > 1:
        choices = [
            Choice(["--ignore", titles(names, set(extras.splits) - {kept})], f"{rows(len(cells))}, by {names[kept]!r}")
            for kept in extras.splits
        ]
        raise question(with_first_rows(cells, extras.link, "several columns give a split"), choices)
    if extras.options.temporal:
        problem = with_first_rows(cells, extras.link, f"the column {names[i]!r} gives a split of your own")
        choice = Choice(["--ignore", titles(names, [i])], f"{rows(len(cells))}, split by time")
        raise question(problem, [choice], "Leave out --temporal to follow the column.")
    split = cells[i].map(lambda text: extras.spellings.get(text.strip().lower(), "")).astype(object)
    if (split == "").any():
        line = (split == "").idxmax()
        error = unknown("split", cells[i][line], extras.spellings if extras.options.splits else SPLITS)
        raise InputError(
            f"{place(cells, line)}: {error} (other words go in --splits TRAIN,VALID,TEST; or --ignore {names[i]})"
        )
    return split


def _add_descriptions(links: pd.DataFrame, extras: Extras) -> set[int]:
    """Adds display names and types to the links, and returns the columns that they came from.

    Where ids start again in each type, the type becomes part of the name. Where they might, the columns that would show
    it are added as ``head_type`` and ``tail_type``.
    """
    cells, names, found = extras.table.cells, extras.table.names, dict(extras.descriptions)
    declared = [column(cells, name) for name in extras.options.entity_types or ()]
    spaces = [re.search(r"_ID\((.+)\)$", names[extras.roles[end]]) for end in ROLES[::2]]  # Neo4j's :START_ID(Person).
    has_two_spaces = len({space[1] for space in spaces if space}) == 2
    for i, end in enumerate(ROLES[::2]):
        if declared or has_two_spaces:
            kind = cells[declared[i]].astype(str) if declared else (spaces[i] or "")[1]
            links[end] = (kind + ":" + links[end].astype(str)).astype("category")
            found |= {f"{end}_is": declared[i]} if declared else {}
        elif extras.type_pairs:
            links[f"{end}_type"] = cells[extras.type_pairs[0][i]]
            links.attrs["types"] = [titles(names, pair) for pair in extras.type_pairs]
    for key, i in found.items():
        links[key] = cells[i]
    return set(found.values())
