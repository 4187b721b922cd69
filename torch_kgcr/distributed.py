"""Sharing work among the processes of ``torch.distributed``. Without a process group, one process does it all."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from torch_kgcr.progress import track

T = TypeVar("T")
R = TypeVar("R")


def rank() -> int:
    """This process's number."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every process's ``value``, in every process."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def shared_map(function: Callable[[T], R], jobs: Sequence[T], description: str, progress: bool) -> list[R]:
    """``map``, with the jobs dealt out among the processes. Each gets all results, so keep their tensors on the CPU."""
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
    if world_size() == 1:
        return ids.unique()
    return add_up(ids.new_zeros(size, dtype=torch.int32).index_fill_(0, ids, 1)).nonzero()[:, 0]
