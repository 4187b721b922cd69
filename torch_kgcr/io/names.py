"""Tables of names as ids."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.io.choices import Choice, question, rows, with_first_rows
from torch_kgcr.io.layout import ROLES, Format, plain_form
from torch_kgcr.io.links import place

# Numbers that do not sort as the dates that they spell: 01.2015, 31.01, 31012015, and 2015.9 beside 2015.10.
_FALSE_NUMBERS = (r"\d\d?\.(19|20)\d{0,2}", r"\d\d?\.(0[1-9]|1[0-2])", r"\d{1,4}(19|20)\d\d")
_YEAR_AND_PART = r"\d{4}\.([1-9]|[1-4]\d|5[0-3])"
_DAY, _MONTH = r"(0[1-9]|[12]\d|3[01])", "(0[1-9]|1[0-2])"
# 0115, 3101, 310115 and 013115, which a leading zero somewhere tells from a count.
_SHORT_DATES = (rf"{_MONTH}\d\d", f"{_DAY}{_MONTH}", rf"{_DAY}{_MONTH}\d\d", rf"{_MONTH}{_DAY}\d\d")


def number(tables: Sequence[pd.DataFrame], options: Format) -> tuple[list[Tensor], list[str], list[str]]:
    """Each table as ``[3, E]`` ids, and the names of entities and relations, numbered by first appearance."""
    middles, relations = _number(tables, ["relation"], options.spaces)
    ends, entities = _number([_without_float_ids(table) for table in tables], ["head", "tail"], options.spaces)
    triples = [torch.stack([pair[:, 0], rel[:, 0], pair[:, 1]]) for pair, rel in zip(ends, middles, strict=True)]
    _check_quotes(tables, entities.append(relations), set(relations))
    for table, ids in zip(tables, triples, strict=True):
        if table.attrs["unit"] == "line" and not table.attrs["named"] and options.header is None:
            _check_first_row(table, ids, triples)
    if typed := [(table, ids) for table, ids in zip(tables, triples, strict=True) if "head_type" in table]:
        _check_types(typed, entities)
    return triples, entities.tolist(), relations.tolist()


def look_alikes(names: Sequence[str]) -> list[str]:
    """A note on names that differ only by case, typography or a final period, if there are any. They stay distinct."""
    written = pd.Series(names, dtype="string[pyarrow]")
    folded = plain_form(written).str.lower().str.rstrip(".")
    if (twins := folded[folded.duplicated()]).empty:
        return []
    first, second = written[folded == twins.iloc[0]].head(2)
    return [
        f"Names that look alike are kept apart: {first!r} and {second!r}"
        + f", and {len(twins) - 1:,} more" * (len(twins) > 1)
        + "."
    ]


def _without_float_ids(table: pd.DataFrame) -> pd.DataFrame:
    """pandas writes a column of integer ids that once had a gap as ``7.0``, beside another that has ``7``."""
    for end, other in (("head", "tail"), ("tail", "head")):
        if table[end].iloc[0].endswith(".0") and (names := _distinct(table[end])).str.fullmatch(r"\d+\.0").all():
            ids = _distinct(table[other])
            if ids.str.isdigit().all() and ids.isin(names.str[:-2]).any():
                return table.assign(**{end: table[end].str[:-2].astype("category")})
    return table


def _distinct(column: pd.Series) -> pd.Index:
    return column.cat.remove_unused_categories().cat.categories


def _number(tables: Sequence[pd.DataFrame], roles: list[str], spaces: str | None) -> tuple[list[Tensor], pd.Index]:
    columns = [table[role].cat for table in tables for role in roles]
    written = columns[0].categories.append([column.categories for column in columns[1:]])
    merged, names = pd.factorize(written.str.strip(" \t") if spaces == "strip" else written)
    if tables[0].attrs["unit"] == "line" and (accented := names.str.contains("[\u0300-\u036f]")).any():
        # An accent may be saved as a mark of its own. Where a file has both forms of a name, they are one.
        composed = names[accented].str.normalize("NFC")
        twins = dict(zip(names[accented][composed.isin(names)], composed[composed.isin(names)], strict=True))
        again, names = pd.factorize(pd.Series(names).replace(twins))
        merged = again[merged]
    parts = np.split(merged, np.cumsum([len(column.categories) for column in columns])[:-1])
    codes = [part[column.codes.to_numpy()] for part, column in zip(parts, columns, strict=True)]
    table_ids = np.concatenate([np.stack(codes[i : i + len(roles)], axis=1) for i in range(0, len(codes), len(roles))])
    ids, order = pd.factorize(table_ids.ravel())
    names = names[order]
    if spaces is None:
        _check_spaces(tables, roles, names)
    return list(torch.from_numpy(ids).view(-1, len(roles)).split([len(table) for table in tables])), names


def _first_line(tables: Sequence[pd.DataFrame], roles: Sequence[str], name: str) -> str | None:
    """Where a name first stands, if that is in a file that a person may have typed."""
    table, used = next((t, used) for t in tables if (used := (t[list(roles)] == name).any(axis=1)).any())
    return place(table, used.idxmax()) if table.attrs["unit"] == "line" else None


def _check_spaces(tables: Sequence[pd.DataFrame], roles: list[str], names: pd.Index) -> None:
    stripped = names.str.strip(" \t")
    for name in names[stripped != names][stripped[stripped != names].isin(names)][:1]:
        if where := _first_line(tables, roles, name):
            raise InputError(
                f"{where}: {name!r} and {name.strip()!r} differ only by spaces; "
                "pass --spaces strip if they are one name, or --spaces keep if they are two"
            )


def _check_quotes(tables: Sequence[pd.DataFrame], names: pd.Index, relations: set[str]) -> None:
    """Refuses a name of several lines that holds a row: a stray quote has swallowed it."""
    for name in names[names.str.contains("\n", regex=False)]:
        lines = [re.split(" *[,;|] *", line) for line in name.split("\n")[1:]]
        if any(len(row) > 1 and relations & set(row) for row in lines) and (where := _first_line(tables, ROLES, name)):
            raise InputError(f'{where}: a quote opens a name that runs over the next rows; write a " in a name as ""')


def _check_first_row(table: pd.DataFrame, ids: Tensor, splits: Sequence[Tensor]) -> None:
    """Refuses a first row that may be a header in other words: one of few whose names stand nowhere else."""
    entity, relation = torch.bincount(ids[::2].flatten()), torch.bincount(ids[1])
    new_ends = (entity[ids[0]] == 1).int() + (entity[ids[2]] == 1)
    alone = (new_ends == 2) if table.attrs["columns"].count(",") == 1 else (new_ends > 0) & (relation[ids[1]] == 1)
    stands_out = alone.sum() <= max(2, len(table) // 10) if len(table) > 4 else alone.sum() == 1 and new_ends[0] == 2
    if len(table) >= 4 and alone[0] and stands_out:
        later = torch.cat([split[:, 1:] for split in splits], dim=1)  # Each file may start with the same header.
        if torch.isin(ids[::2, 0].contiguous(), later[::2].flatten()).all() and ids[1, 0] in later[1]:
            return
        line = table.index[0]
        choices = [
            Choice(["--header", str(line), "--columns", table.attrs["columns"]], f"{rows(len(table) - 1)} under it"),
            Choice(["--header", "0"], rows(len(table))),
        ]
        raise question(with_first_rows(table, ROLES, f"cannot tell whether line {line} is a header or a link"), choices)


def _check_types(typed: list[tuple[pd.DataFrame, Tensor]], entities: pd.Index) -> None:
    """Refuses a name that has two types: ids may start again in each type."""
    ends = [(ids[i].numpy(), table[f"{ROLES[i]}_type"].to_numpy()) for table, ids in typed for i in (0, 2)]
    pairs = pd.concat([pd.DataFrame({"id": ids, "type": kinds}).drop_duplicates() for ids, kinds in ends])
    pairs = pairs[pairs["type"] != ""].drop_duplicates()
    for twice in pairs["id"][pairs["id"].duplicated()].head(1):
        table, kinds = typed[0][0], " and ".join(map(repr, pairs["type"][pairs["id"] == twice].head(2)))
        columns, size = table.attrs["types"], rows(sum(len(part) for part, _ in typed))
        choices = [
            Choice(["--entity-types", columns[0]], f"{size}, in which those are two entities"),
            Choice(["--ignore", ",".join(columns)], f"{size}, in which they are one"),
        ]
        raise question(with_first_rows(table, ROLES, f"{entities[twice]!r} has the types {kinds}"), choices)


def times(tables: Sequence[pd.DataFrame]) -> Tensor:
    """The order of the tables' times, which are all numbers or all ISO 8601 dates."""
    codes, texts = pd.factorize(pd.concat([table["time"].astype(str) for table in tables]))
    values = pd.to_numeric(texts.str.strip(), errors="coerce")
    if _may_be_dates(texts.str.strip()):
        where = place(tables[0], tables[0].index[0])
        raise InputError(f"{where}: the time {texts[0]!r} may be a number or a date; write dates as 2024-01-31")
    if values.isna().any():
        dates = pd.to_datetime(texts.str.strip(), format="ISO8601", errors="coerce", utc=True)
        if dates.isna().any():
            text = min([texts[dates.isna() & values.isna()], texts[dates.isna()]], key=lambda found: found.empty)[0]
            table = next(table for table in tables if (table["time"] == text).any())
            where = place(table, (table["time"] == text).idxmax())
            raise InputError(f"{where}: cannot order the time {text!r}; write all times as numbers or as 2024-01-31")
        values = dates
    return torch.from_numpy(pd.factorize(values, sort=True)[0][codes])


def _may_be_dates(texts: pd.Index) -> bool:
    def every(pattern: str) -> bool:
        return bool(texts.str.fullmatch(pattern).all())

    uneven, padded = texts.str.len().nunique() > 1, texts.str.startswith("0").any()
    are_short_dates = padded and any(map(every, _SHORT_DATES))
    return any(map(every, _FALSE_NUMBERS)) or (uneven and every(_YEAR_AND_PART)) or are_short_dates
