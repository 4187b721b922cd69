"""Progress bars, on standard error."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def track(items: Sequence[T], description: str, progress: bool) -> Iterable[T]:
    """``items``, with a bar if ``progress`` is set."""
    if not progress:
        return items
    from rich import console, markup
    from rich import progress as bars

    screen = console.Console(stderr=True)
    return bars.track(items, markup.escape(description), console=screen, transient=screen.is_terminal)


def show_time(description: str, seconds: float, progress: bool) -> None:
    """Shows how long some work took, if ``progress`` is set."""
    if progress:
        from rich.console import Console

        Console(stderr=True).print(f"{description:<34}{seconds:>8.1f} s", style="dim", markup=False, highlight=False)
