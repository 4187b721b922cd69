"""Which columns of a table are its head, relation and tail. Where its structure leaves several readings, we ask."""

import re
from collections.abc import Sequence
from itertools import combinations

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.io.choices import Choice, question, titles, with_first_rows
from torch_kgcr.io.extras import Extras
from torch_kgcr.io.layout import ENDS, RELATIONS, ROLES, TIMES, Format, column, companion, contrast, squeezed, word
from torch_kgcr.io.profiles import NUMBER, Profile, Table
from torch_kgcr.io.published import layout_of
from torch_kgcr.io.tables import SAMPLE_ROWS, TOO_WIDE

Reading = list[int]  # The columns of head, relation and tail, or of head and tail.
_HEADS, _TAILS = ({pair[end] for pair in ENDS} for end in (0, 1))
_EDGE_TYPES = ("type", "edgetype", "typeid")  # What Neo4j and PyG call a relation.
_SHARED_NAMES = 0.1  # Two columns are both entities if the smaller has this share of its names in the other.
_SUGGESTIONS = 3  # The pairs of ends that a message suggests, and the relations for each.
_FEWEST_ROWS = 5  # With fewer, counts of distinct names say nothing.


def link_columns(table: Table, options: Format) -> dict[str, int]:
    """The positions of ``head``, ``tail``, ``relation`` unless there is none, and ``time`` if it is wanted."""
    cells, layout = table.cells, layout_of(table)
    if options.columns is not None:
        found = [column(cells, wanted) for wanted in options.columns]
    elif layout is not None and all(len(table[i].values) for i in layout.positions(table)):
        found = layout.positions(table)
    else:
        found = _by_name(table, options) if cells.attrs["named"] else _by_position(table, options)
        _check_other_ends(table, found, options)
    if len(set(found)) < len(found):
        raise InputError(f"{cells.attrs['source']}: --columns names one column twice")
    roles = _roles(table, found, options)
    if options.temporal and "time" not in roles:
        numbers = [i for i in table if i not in found and table[i].is_numeric and table[i].is_full]
        if numbers and len(found) == len(ROLES):
            raise _unclear(table, [[*found, i] for i in numbers], options, "cannot tell which column is the time")
        raise InputError(f"{cells.attrs['source']} has no time column; name one with --columns HEAD,RELATION,TAIL,TIME")
    return roles


def likely_header(cells: pd.DataFrame, options: Format) -> int | None:
    """The line of a header that has none of the usual names, if the rows under it show that it is one.

    Its cells stand nowhere else, and one is above a column of numbers or, in a wide table, of values that all repeat.
    """
    texts = pd.DataFrame({i: [text.strip() for text in column] for i, column in cells.head(SAMPLE_ROWS).items()})
    texts.attrs = cells.attrs
    used = texts.columns[(texts != "").any()]
    start = int(((texts != "").sum(axis=1) >= min(len(used), len(ROLES))).argmax())  # Titles may stand above it.
    first, body = texts.iloc[start], Table(texts.iloc[start + 1 :].astype("category"))
    named = [i for i in used if first[i]]
    if len(body.cells) < 2 or not set(used[1:]) <= set(named):  # A column of row numbers may have no name.
        return None
    if any(first[i].lower() in body[i].values or re.fullmatch(NUMBER, first[i]) for i in named):
        return None
    is_wide = options.columns is None and len(used) > len(ROLES)
    if any(body[i].is_numeric or (is_wide and body[i].counts.min() > 1) for i in named):
        return int(cells.index[start])
    return None


def _roles(table: Table, found: Reading, options: Format) -> dict[str, int]:
    roles = dict(zip(ROLES[::2] if len(found) == 2 else [*ROLES, "time"], found, strict=False))
    if options.temporal and "time" not in roles:
        if table.cells.attrs["named"]:
            times = [i for i, name in enumerate(table.names) if word(name) in TIMES]
        else:
            later = [i for i in table if i > max(found)]
            times = ([i for i in later if table[i].is_numeric] or later)[:1]
        if len(times) == 1:
            roles["time"] = times[0]
    return roles


def _by_name(table: Table, options: Format) -> Reading:
    names, words = table.names, list(map(word, table.names))

    def named(wanted: set[str]) -> list[int]:
        found = [i for i, name in enumerate(words) if name in wanted]  # "relation" wins over "relation_type".
        exact = [i for i in found if names[i].casefold() in wanted]
        found = exact or [i for i in found if not names[i].casefold().endswith("type")] or found
        ids = [i for i in found if names[i].casefold().endswith("id")]  # Beside an id, a name is for display.
        return ids if len(found) == 2 and len(ids) == 1 and companion(names, ids[0], "name") in found else found

    # Beside subject and object, "source" is where the row came from.
    pairs = [pair for pair in ENDS if set(pair) <= set(words)] or ENDS
    for preferred in (ENDS[:2], ENDS[2:3]):
        pairs = [pair for pair in pairs if pair in preferred and set(pair) <= set(words)] or pairs
    heads, tails = (named({pair[end] for pair in pairs}) for end in (0, 1))
    if len(heads) != 1 or len(tails) != 1:
        problem = f"cannot tell which column is the {'tail' if len(heads) == 1 else 'head'} ({', '.join(names)})"
        raise _unclear(table, _likely_readings(table), options, problem)
    (head,), (tail,) = heads, tails
    if not (relations := named(RELATIONS)):
        others = [i for i in table if i not in (head, tail)]
        texts = [i for i in others if table[i].is_text]
        relations = [i for i in others if squeezed(names[i]) in _EDGE_TYPES]
        relations = [i for i in relations if set(texts) <= {i} or head < i < tail]
        relations = relations or [i for i in texts if len(texts) == 1 and head < i < tail]
        relations = [i for i in relations if not table[i].matches("(un)?directed")]
    if len(relations) != 1:
        raise _unclear(table, _with_relations(table, head, tail), options, "cannot tell which column is the relation")
    return [head, *relations, tail]


def _by_position(table: Table, options: Format) -> Reading:
    cells = table.cells
    used = list(table) if len(table) == len(ROLES) else [i for i in table if len(table[i].values)]
    first = used[:3] if len(used) >= len(ROLES) else [0, 1, 2]
    if "wide_line" in cells.attrs:
        line, usual = cells.attrs["wide_line"]
        raise _unclear(table, [first], options, f"more than {usual} fields, which most rows have; {TOO_WIDE}", line)
    if len(used) > len(ROLES) and table[used[0]].is_row_number:
        problem = "it has no header, and its first column looks like row numbers"
        raise _unclear(table, [used[1:4], first], options, problem)
    if len(used) > len(ROLES) + 1 and not all(table[i].is_numeric for i in used[3:]):
        raise _unclear(table, [first, *_likely_readings(table)], options, f"it has {len(used)} columns and no header")
    if cells.attrs.get("by_position"):
        _check_order(table, first, options)
    return first


def _check_order(table: Table, found: Reading, options: Format) -> None:
    """Refuses unnamed columns whose middle one looks like entities: heads and tails share names, relations are few."""
    h, r, t = found
    size, (head, middle, tail) = len(table.cells), (table[i].values for i in found)
    if size < 3 or not all(table[i].is_full for i in found):
        return
    are_counts = table[t].is_numeric and not table[h].is_numeric and 2 * len(middle) > size
    if table[t].is_measurement or are_counts:
        raise _unclear(table, [[h, r], found], options, "its third column holds numbers, which may be no entities")
    by_id = all(table[i].is_numeric for i in found)
    if not by_id and 2 * _shared(head, tail) > _shared(head, middle) + _shared(tail, middle):
        return
    for end, other, order in ((tail, head, [h, t, r]), (head, tail, [r, h, t])):
        mixed = not by_id and 2 * _shared(middle, other) > min(len(middle), len(other))
        if mixed or (size >= _FEWEST_ROWS and 2 * len(end) <= len(middle)):
            problem = "its second column looks like entities, not relations"
            raise _unclear(table, [order, order[::2], found], options, problem, shown=found)


def _check_other_ends(table: Table, found: Reading, options: Format) -> None:
    """Refuses a table in which a column that would not be read could be an end of the links.

    The ends are beyond doubt if they are called head and tail, or subject and object in that order, or share names.
    """
    head, tail = found[0], found[-1]
    words = word(table.names[head]), word(table.names[tail])
    if words == ENDS[0] or (words == ENDS[1] and head < tail):
        return

    def could_be_an_end(i: int) -> bool:
        other = table[i]
        if not other.could_hold_names or other.is_row_number or len(other.values) < 2:
            return False
        if other.has_few_values and len(other.values) <= min(len(table[end].values) for end in (head, tail)):
            return False  # It is asked about as a mark.
        return other.is_text or i < max(head, tail)

    unread = Extras(table, _roles(table, found, options), options).unexplained
    other_ends = [i for i in unread if word(table.names[i]) not in (*RELATIONS, *TIMES) and could_be_an_end(i)]
    if other_ends and not _share_names(table[head], table[tail]):
        pairs = _likely_ends(table, sorted([head, tail, *other_ends]))
        readings = [[first, found[1], second] for first, second in pairs]
        problem = f"the column {table.names[other_ends[0]]!r} would not be read, and could be an end of the links"
        raise _unclear(table, [*readings, found], options, problem, shown=found)


def _shared(names: pd.Index, others: pd.Index) -> int:
    return len(names) + len(others) - len(names.append(others).unique())


def _share_names(one: Profile, other: Profile) -> bool:
    return _shared(one.values, other.values) >= _SHARED_NAMES * min(len(one.values), len(other.values))


def _likely_readings(table: Table) -> list[Reading]:
    """Guesses for a message, the likeliest first."""
    ends = [i for i in table if table[i].could_hold_names and word(table.names[i]) not in (*RELATIONS, *TIMES)]
    ends = [i for i in ends if table[i].counts.iloc[0] < len(table.cells) or len(table.cells) == 1]
    ends = [i for i in ends if not (table[i].is_row_number and table.names[i].isdigit())]
    return [reading for head, tail in _likely_ends(table, ends) for reading in _with_relations(table, head, tail)]


def _likely_ends(table: Table, columns: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs of head and tail: first those with matching headers, then those that share names or have many."""

    def likelihood(pair: tuple[int, int]) -> tuple[bool, bool, bool, int]:
        one, other = (table[i] for i in pair)
        are_twins = contrast(*(table.names[i] for i in pair)) is not None
        are_text = one.is_text and other.is_text
        is_shared = (are_twins or are_text) and _share_names(one, other)
        return are_twins, is_shared, are_twins or are_text, len(one.values) + len(other.values)

    def is_backwards(pair: tuple[int, int]) -> bool:
        return word(table.names[pair[0]]) in _TAILS or word(table.names[pair[1]]) in _HEADS

    pairs = sorted(combinations(columns, 2), key=likelihood, reverse=True)[:_SUGGESTIONS]
    return [(pair[1], pair[0]) if is_backwards(pair) else pair for pair in pairs]


def _with_relations(table: Table, head: int, tail: int) -> list[Reading]:
    """The readings with these ends: under each likely relation, and with none."""
    others = [i for i in table if i not in (head, tail) and table[i].could_hold_names]
    if declared := [i for i in others if word(table.names[i]) in RELATIONS]:
        return [[head, i, tail] for i in declared]
    unexplained = Extras(table, {"head": head, "tail": tail}, Format()).unexplained
    others.sort(key=lambda i: (i not in unexplained, not table[i].is_text, not head < i < tail, len(table[i].values)))
    texts = [[head, i, tail] for i in others[:_SUGGESTIONS] if table[i].is_text]
    numbers = [[head, i, tail] for i in others[:_SUGGESTIONS] if not table[i].is_text]
    return [*texts, [head, tail]] if texts else [[head, tail], *numbers]


def _unclear(
    table: Table,
    readings: Sequence[Reading],
    options: Format,
    problem: str,
    line: int | None = None,
    shown: Reading | None = None,
) -> InputError:
    """The error that offers some readings, each with all the options that it takes.

    The first reading and the one that is ``shown`` also list the ways to keep only some rows.
    """
    cells = table.cells
    choices: list[Choice] = []
    of_marks: list[Choice] = []
    if not readings:
        return InputError(f"{cells.attrs['source']}: {problem}; name them with --columns HEAD,RELATION,TAIL")
    header = cells.attrs.get("likely_header")
    if options.temporal:
        times = [_roles(table, reading, options).get("time") for reading in readings]
        timed = [reading for reading, i in zip(readings, times, strict=True) if i is not None and table[i].is_numeric]
        readings = timed or readings
    for reading in map(list, dict.fromkeys(map(tuple, readings))):
        extras = Extras(table, _roles(table, reading, options), options)
        columns = titles(table.names, reading)
        is_by_name = columns.split(",") == [table.names[i] for i in reading]  # Names lead the reader to their line.
        given = (
            ["--columns", columns] if header is None or is_by_name else ["--header", str(header), "--columns", columns]
        )
        choices.append(extras.every_row(given))
        if reading in (readings[0], shown):
            of_marks += extras.choices(given)
    otherwise = "Or name other columns with --columns HEAD,RELATION,TAIL, or with --columns HEAD,TAIL for one relation."
    if of_marks:
        choices += of_marks
        otherwise = f"A column after --ignore has few values. If it marks rows as false, use --where.\n{otherwise}"
    if header is not None:
        otherwise += f" If line {header} is a link and no header, pass --header 0."
    if line is not None:
        return question(f"{cells.attrs['source']}, line {line}: {problem}.", choices, otherwise)
    return question(with_first_rows(cells, (shown or readings[0])[:3], problem), choices, otherwise)
