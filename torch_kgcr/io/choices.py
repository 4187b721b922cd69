"""The message for a table that can be read in several ways: each way, as options to add, and what it gives."""

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from torch_kgcr.errors import InputError

_SHOWN_ROWS = 3


class Choice(NamedTuple):
    """Options that settle a question, as the words of a command line, and what is then read."""

    options: Sequence[str]
    outcome: str


def question(problem: str, choices: Iterable[Choice], otherwise: str = "") -> InputError:
    """The error that lists the choices. Each line can be pasted into a shell as it is."""
    lines = [f"  {shlex.join(choice.options)}  # {choice.outcome}" for choice in choices]
    return InputError("\n".join([problem, "Pass one of:", *lines, otherwise]).rstrip())


def with_first_rows(cells: pd.DataFrame, columns: Sequence[int | str], problem: str) -> str:
    """A problem with a table, and its first rows as they would be read."""
    rows = [f"  {tuple(row)!r:.150}" for row in cells[list(columns)].head(_SHOWN_ROWS).itertuples(index=False)]
    roles = "head, relation, tail" if len(columns) == 3 else "head, tail"
    return "\n".join([f"{cells.attrs['source']}: {problem}. Read as ({roles}), it starts:", *rows])


def rows(count: int) -> str:
    """A count of rows, in words."""
    return f"{count:,} row" if count == 1 else f"{count:,} rows"


def titles(names: Sequence[str], positions: Iterable[int]) -> str:
    """Columns as an option takes them: by name or, where that would be unclear, by number."""
    folded = [name.casefold() for name in names]

    def title(i: int) -> str:
        is_clear = folded.count(folded[i]) == 1 and not {",", "="} & set(names[i])
        return names[i] if is_clear else str(i + 1)

    return ",".join(map(title, positions))
