"""The one memory budget that sizes every chunk."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from torch_kgcr.errors import InputError

if TYPE_CHECKING:
    import torch

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_CPU_BUDGET = 2**30
_CPU_BLOCK = 8 * 2**20  # Stays in cache, and the allocator reuses it in place of faulting in new pages.
_GPU_SHARE = 0.25  # The rest is for the graph, the model, the results and the allocator's slack.
_budget: int | None = None
_shared_gpu_budget: int | None = None


def set_memory_budget(size: int | str) -> None:
    """Sets the working memory of every computation that can go in pieces.

    The graph, the model and the results come on top. The budget changes speed, never a result, but for
    the random draws of training, which are made piece by piece.

    Args:
        size: Bytes, or text such as ``"512MB"`` or ``"4G"``. The default is ``"auto"``: 1 GB on a CPU and, on a GPU,
            a quarter of the memory that is free when it is first used, rounded down to a power of two.
    """
    global _budget
    _budget = None if size == "auto" else _bytes(size)


def _bytes(size: int | str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]?)i?b?\s*", str(size).lower())
    if match is None or float(match[1]) == 0:
        raise InputError(f"cannot read the memory budget {size!r}; write auto, or a size such as 512MB or 4GB")
    return int(float(match[1]) * _UNITS[match[2]])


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


@contextmanager
def same_budget_in(gather: Callable[[int], list[int]]) -> Iterator[None]:
    """Gives the GPUs of all processes the least of their default budgets, so that all cut shared work alike."""
    import torch

    global _shared_gpu_budget
    own = _gpu_budget(torch.device("cuda", torch.cuda.current_device())) if torch.cuda.is_initialized() else _CPU_BUDGET
    before, _shared_gpu_budget = _shared_gpu_budget, min(gather(own))
    try:
        yield
    finally:
        _shared_gpu_budget = before


def _default_budget(device: torch.device) -> int:
    return (_shared_gpu_budget or _gpu_budget(device)) if device.type == "cuda" else _CPU_BUDGET


@cache
def _gpu_budget(device: torch.device) -> int:
    """It is measured once and rounded, so that a run cuts its work into the same pieces each time."""
    import torch

    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    share = int(_GPU_SHARE * (torch.cuda.mem_get_info(device)[0] + reusable))
    return 2 ** max(0, share.bit_length() - 1)


def fitting(item_bytes: int, device: torch.device, on_cpu: int | None = None) -> int:
    """How many items of this size the budget holds; at least one.

    Args:
        item_bytes: The size of an item.
        device: Where the work is done.
        on_cpu: The number past which a CPU gains nothing. A GPU wants as many as fit.
    """
    most = max(1, (_default_budget(device) if _budget is None else _budget) // max(1, item_bytes))
    return min(most, on_cpu) if on_cpu and device.type == "cpu" else most


def block_rows(width: int, device: torch.device, at_least: int = 1) -> int:
    """The height of a float32 block that is written once and read back at once.

    Args:
        width: The block's columns.
        device: Where it lives. A GPU wants few large blocks, a CPU small ones.
        at_least: The height under which the work is inefficient. The budget still comes first.
    """
    return fitting(8 * 4 * width, device, on_cpu=max(at_least, _CPU_BLOCK // (4 * max(1, width))))


def chunks(total: int, size: int) -> list[slice]:
    """Slices of at most ``size`` that cover ``range(total)``."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
