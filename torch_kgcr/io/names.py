"""Tables of names as ids."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.io.layout import ROLES


def number(tables: Sequence[pd.DataFrame], spaces: str | None) -> tuple[list[Tensor], list[str], list[str]]:
    """Each table as ``[3, E]`` ids, and the names of entities and relations, numbered by first appearance."""
    ends, entities = _number(tables, ["head", "tail"], spaces)
    middles, relations = _number(tables, ["relation"], spaces)
    triples = [torch.stack([pair[:, 0], rel[:, 0], pair[:, 1]]) for pair, rel in zip(ends, middles, strict=True)]
    for table, ids in zip(tables, triples, strict=True):
        _check_first_row(table, ids)
    return triples, entities, relations


def _number(tables: Sequence[pd.DataFrame], roles: list[str], spaces: str | None) -> tuple[list[Tensor], list[str]]:
    columns = [table[role].cat for table in tables for role in roles]
    written = columns[0].categories.append([column.categories for column in columns[1:]])
    merged, names = pd.factorize(written.str.strip(" \t") if spaces == "strip" else written)
    parts = np.split(merged, np.cumsum([len(column.categories) for column in columns])[:-1])
    codes = [part[column.codes.to_numpy()] for part, column in zip(parts, columns, strict=True)]
    rows = np.concatenate([np.stack(codes[i : i + len(roles)], axis=1) for i in range(0, len(codes), len(roles))])
    ids, order = pd.factorize(rows.ravel())
    names = names[order]
    _check_names(tables, roles, names, spaces)
    return list(torch.from_numpy(ids).view(-1, len(roles)).split([len(table) for table in tables])), names.tolist()


def place(table: pd.DataFrame, line: int) -> str:
    """Where a row of a table stands, for a message."""
    return f"{table.attrs['source']}, {table.attrs['unit']} {line}"


def _check_names(tables: Sequence[pd.DataFrame], roles: list[str], names: pd.Index, spaces: str | None) -> None:
    """Refuses names that are more likely a slip of the file than meant."""

    def first_use(name: str) -> tuple[str, bool]:
        table, used = next((t, used) for t in tables if (used := (t[roles] == name).any(axis=1)).any())
        return place(table, used.idxmax()), table.attrs["unit"] == "line"

    stripped = names.str.strip(" \t")
    padded = stripped[stripped != names]
    if spaces is None and len(padded) and len(twins := padded[padded.isin(names)]):
        name = names[(stripped == twins[0]) & (stripped != names)][0]
        where, typed = first_use(name)
        if typed:
            raise InputError(
                f"{where}: {name!r} and {twins[0]!r} differ only by spaces; "
                "pass --spaces strip if they are one name, or --spaces keep if they are two"
            )
    for name in names[names.str.contains(r"\n.*[,;].*[,;]")][:1]:
        where, typed = first_use(name)
        if typed:
            raise InputError(f'{where}: a quote opens a name that runs over the next rows; write a " in a name as ""')


def _check_first_row(table: pd.DataFrame, ids: Tensor) -> None:
    """Refuses a first row that may be a header in other words: the only one whose names stand nowhere else."""
    if not table.attrs["maybe_header"] or len(table) < 5 or (ids[1, 1:] == ids[1, 0]).any():
        return
    entity, relation = torch.bincount(ids[::2].flatten()), torch.bincount(ids[1])
    alone = (entity[ids[0]] == 1) & (relation[ids[1]] == 1) & (entity[ids[2]] == 1)
    names = ", ".join(table.iloc[0][list(ROLES)])
    if alone[0] and alone.sum() <= max(2, len(table) // 10) and re.fullmatch(r"[\w ,.-]+", names):
        raise InputError(
            f"{place(table, table.index[0])}: cannot tell whether '{names}' is a header or a link; "
            "name the columns with --columns HEAD,RELATION,TAIL, or pass --header 0 if there is no header"
        )


def times(tables: Sequence[pd.DataFrame]) -> Tensor:
    """The order of the tables' times, which are all numbers or all ISO 8601 dates."""
    codes, texts = pd.factorize(pd.concat([table["time"].astype(str) for table in tables]))
    values = pd.to_numeric(texts.str.strip(), errors="coerce")
    if values.isna().any():
        dates = pd.to_datetime(texts.str.strip(), format="ISO8601", errors="coerce", utc=True)
        if dates.isna().any():
            text = min([texts[dates.isna() & values.isna()], texts[dates.isna()]], key=lambda found: found.empty)[0]
            table = next(table for table in tables if (table["time"] == text).any())
            where = place(table, (table["time"] == text).idxmax())
            raise InputError(f"{where}: cannot order the time {text!r}; write all times as numbers or as 2024-01-31")
        values = dates
    return torch.from_numpy(pd.factorize(values, sort=True)[0][codes])
