"""Sentences and tables on a terminal."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterable

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torch_kgcr.report.tables import numeric_columns, text_rows


def show(shown: Iterable[str | tuple[str, pd.DataFrame]]) -> None:
    """Prints sentences and titled tables."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that the terminal lacks.
    console = Console(highlight=False)
    console = console if console.is_terminal else Console(highlight=False, width=200)
    for item in shown:
        if isinstance(item, str):
            console.print(_text(item))
        else:
            console.print(_text(item[0], "bold"), _table(item[1]), sep="")


def _text(text: str, style: str = "") -> Text:
    """Text in which neither markup nor a terminal's control codes take effect."""
    if not (sys.stdout.encoding or "utf").lower().startswith("utf"):
        text = re.sub(" –(.*?)→ ", r" -\1-> ", text)
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda code: repr(code[0])[1:-1], text), style)


def _table(frame: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1 if len(frame.columns) < 9 else 0))
    for name, numeric in zip(frame, numeric_columns(frame), strict=True):
        table.add_column(Text(str(name).replace("_", " ")), justify="right" if numeric else "left", overflow="fold")
    previous = None
    for row in text_rows(frame):
        repeated, previous = frame.columns[0] == "type" and row[0] == previous, row[0]
        table.add_row(*map(_text, ["" if repeated else row[0], *row[1:]]))
    return table
