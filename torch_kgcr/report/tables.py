"""Tables as CSV and LaTeX, in which names stay text."""

from typing import Any

import pandas as pd

from torch_kgcr.io.sheets import guarded

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
)


def _with_labels(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as a column, unless that only numbers the rows."""
    return table if table.index.name is None and pd.api.types.is_integer_dtype(table.index) else table.reset_index()


def to_csv(table: pd.DataFrame) -> str:
    """Returns ``table`` as CSV. Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    return guarded(_with_labels(table)).to_csv(index=False, lineterminator="\n")


def cell_text(value: Any, column: str = "") -> str:
    """A value as a reader wants it in a table."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "" if value != value else f"{value:.1%}" if column.endswith("share") else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)


def text_rows(table: pd.DataFrame) -> list[list[str]]:
    """A table's cells as :func:`cell_text`."""
    return [[cell_text(value, str(column)) for column, value in row.items()] for row in table.to_dict("records")]


def numeric_columns(table: pd.DataFrame) -> list[bool]:
    """Which columns to align right."""
    return [pd.api.types.is_numeric_dtype(column) and column.dtype != bool for _, column in table.items()]


def latex_text(text: object) -> str:
    """Text that LaTeX prints as it is."""
    return str(text).translate(_LATEX)


def tabular(alignment: str, *blocks: list[list[str]]) -> str:
    """A booktabs table of blocks of rows, with a rule between every two that have any."""
    body = "\\midrule\n".join("".join(" & ".join(row) + " \\\\\n" for row in block) for block in blocks if block)
    return f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"


def to_latex(table: pd.DataFrame) -> str:
    """Returns ``table`` as a LaTeX ``tabular`` for the booktabs package, with its row labels and with text escaped."""
    table = _with_labels(table)
    header, *body = (list(map(latex_text, row)) for row in [list(table), *text_rows(table)])
    return tabular("".join("r" if numeric else "l" for numeric in numeric_columns(table)), [header], body)
