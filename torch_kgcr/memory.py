"""The one memory budget that sizes every chunk."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch_kgcr.errors import InputError

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_CPU_BLOCK = 8 * 2**20  # Stays in cache, and the allocator reuses it in place of faulting in new pages.
_budget = 2**30


def set_memory_budget(size: int | str) -> None:
    """Sets the working memory of every computation that can go in pieces. The default is 1 GB.

    The graph, the model and the results come on top. The budget changes speed, never a result, but for
    the random draws of training, which are made piece by piece.

    Args:
        size: Bytes, or text such as ``"512MB"`` or ``"4G"``.
    """
    global _budget
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]?)i?b?\s*", str(size).lower())
    if match is None or float(match[1]) == 0:
        raise InputError(f"cannot read the memory budget {size!r}; write a size such as 512MB or 4GB")
    _budget = int(float(match[1]) * _UNITS[match[2]])


@contextmanager
def memory_budget(size: int | str) -> Iterator[None]:
    """Returns a context manager that applies :func:`set_memory_budget` with ``size`` to one ``with`` block."""
    global _budget
    before = _budget
    set_memory_budget(size)
    try:
        yield
    finally:
        _budget = before


def fitting(item_bytes: int) -> int:
    """How many items of this size the budget holds; at least one."""
    return max(1, _budget // max(1, item_bytes))


def block_rows(width: int, device_type: str, at_least: int = 1) -> int:
    """The height of a float32 block that is written once and read back at once.

    Args:
        width: The block's columns.
        device_type: Where it lives. A GPU wants few large blocks, a CPU small ones.
        at_least: The height under which the work is inefficient. The budget still comes first.
    """
    most = fitting(8 * 4 * width)
    return min(most, max(at_least, _CPU_BLOCK // (4 * max(1, width)))) if device_type == "cpu" else most


def chunks(total: int, size: int) -> list[slice]:
    """Slices of at most ``size`` that cover ``range(total)``."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
