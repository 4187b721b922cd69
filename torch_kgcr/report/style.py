"""What all plots share. They never touch pyplot, so they need no screen and leave no state."""

import io
import re
import warnings
from typing import Any

from matplotlib.figure import Figure

COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#666666", "#000000")
GREY, RED = "#8a8f98", "#c8372d"


def new_figure(
    width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, list[Any]]:
    """A figure and its axes."""
    figure = Figure((width, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_axisbelow(True)
    return figure, axes


def label(name: object, width: int = 28, lines: int = 2) -> str:
    """A user's name for a plot: wrapped, cut at the front if long, and with no dollar sign read as mathematics."""
    text = str(name)
    text = text if len(text) <= width * lines else "…" + text[1 - width * lines :]
    rows = [""]
    for word in re.findall(rf"[^\s_/-]{{1,{width}}}[\s_/-]?|.", text, re.S):
        if lines > 1 and rows[-1] and len(rows[-1] + word.rstrip()) > width:
            rows.append("")
        rows[-1] += word
    return "\n".join(row.strip() for row in rows).replace("$", r"\$")


def to_png(figure: Figure) -> bytes:
    """A figure as PNG."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
