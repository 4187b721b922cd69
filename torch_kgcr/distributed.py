"""Sharing work among the processes of ``torch.distributed``. Outside :func:`shared`, each process works alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from torch_kgcr.memory import same_budget_in
from torch_kgcr.progress import track

T = TypeVar("T")
R = TypeVar("R")
_SHARED = ContextVar("shared", default=False)
# Processes finish their shares of a stage far apart, and NCCL's own limit is 10 minutes. torchrun ends all if one dies.
_TIMEOUT = timedelta(hours=6)


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins the processes that ``torchrun`` started for the length of a block: by NCCL on GPUs, and else by Gloo."""
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    # On torch 2.6, a group that dies with its backend joins Gloo's threads while it holds the GIL. One of them may
    # need the GIL to free the last tensor that was sent, and both then hang. A backend on its own releases the GIL.
    backend = dist.group.WORLD._get_backend(device)  # type: ignore[union-attr]
    try:
        yield
    finally:
        dist.destroy_process_group()
        del backend


@contextmanager
def shared() -> Iterator[None]:
    """Makes the processes of ``torch.distributed`` share training, sampling, audits and evaluation inside a block.

    Every process must enter the block and make the same calls in it. Without a process group, it changes nothing.

    Returns:
        A context manager.
    """
    token = _SHARED.set(dist.is_available() and dist.is_initialized())
    try:
        with same_budget_in(gather) if world_size() > 1 else nullcontext():
            yield
    finally:
        _SHARED.reset(token)


def rank() -> int:
    """This process's number among those that share the work."""
    return dist.get_rank() if _SHARED.get() else 0


def world_size() -> int:
    """The number of processes that share the work."""
    return dist.get_world_size() if _SHARED.get() else 1


def gather(value: T) -> list[T]:
    """Every process's ``value``, in every process."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def sendable(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor as :func:`gather` may take it: on the CPU if it goes to other processes, which have other GPUs."""
    return tensor.cpu() if world_size() > 1 else tensor


def agreed(value: T) -> T:
    """The first process's ``value``, in every process. Floats differ between GPUs, and what they decide must not."""
    return gather(value)[0]


def shared_map(function: Callable[[T], R], jobs: Sequence[T], description: str, progress: bool) -> list[R]:
    """``map``, with the jobs dealt out among the processes. Each gets all results: see :func:`sendable`."""
    size = world_size()
    parts = gather([function(job) for job in track(jobs[rank() :: size], description, progress and rank() == 0)])
    return [parts[i % size][i // size] for i in range(len(jobs))]


def add_up(tensor: torch.Tensor) -> torch.Tensor:
    """Replaces ``tensor`` by its sum over the processes."""
    if world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def any_process(ids: torch.Tensor, size: int) -> torch.Tensor:
    """The distinct ids under ``size`` that any process has, in order."""
    return add_up(ids.new_zeros(size, dtype=torch.int32).index_fill_(0, ids, 1)).nonzero()[:, 0]
