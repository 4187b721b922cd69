"""Selecting and counting with few host syncs.

A GPU runs behind the host. Whenever the size of a result depends on values, the host must wait for it, and the GPU then
stands idle until new work arrives. A CPU has no such cost, and gains from dropping work early. These functions let one
piece of code suit both.
"""

from typing import Any

import torch
from torch import Tensor


def sizes_are_free(tensor: Tensor) -> bool:
    """Whether a size may depend on a tensor's values at no cost: on a CPU, and outside ``torch.compile``."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def prune(mask: Tensor) -> Tensor | slice:
    """An index that keeps the entries under a mask, and may keep the others too. The caller must still mask those."""
    return mask.nonzero()[:, 0] if sizes_are_free(mask) else slice(None)


def totals(*counts: Tensor) -> list[int]:
    """The sum of each tensor, for one host sync."""
    return torch.stack([count.sum() for count in counts]).tolist()


def positions(*masks: Tensor) -> list[Tensor]:
    """Where each of some flat masks is set, for one host sync."""
    if len(masks) == 1 or sizes_are_free(masks[0]):
        return [mask.nonzero()[:, 0] for mask in masks]
    return [mask.nonzero_static(size=size)[:, 0] for mask, size in zip(masks, totals(*masks), strict=True)]


def tally(ids: Tensor, size: int) -> Tensor:
    """How often each of ``range(size)`` is among some ids: ``bincount``, without its two host syncs."""
    if sizes_are_free(ids):
        return ids.bincount(minlength=size)
    return ids.new_zeros(size).index_add_(0, ids, ids.new_ones(1).expand_as(ids))


def distinct(ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted values of some ids, each id's position among those, and the count of each value.

    It is ``unique`` without a host sync. The values may still have repeats, which no id points to, with a count of 0.
    """
    if sizes_are_free(ids):
        return ids.unique(return_inverse=True, return_counts=True)
    values = ids.sort().values
    position = torch.searchsorted(values, ids.contiguous())
    return values, position, tally(position, len(values))


def merge_repeats(ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`distinct`, for a caller who only saves work by it. Where it would save none, the ids stay as they are."""
    if sizes_are_free(ids):
        return distinct(ids)
    return ids, torch.arange(len(ids), device=ids.device), torch.ones_like(ids)


def upload(values: Any, device: torch.device) -> Tensor:
    """Numbers or a tensor on a device, without waiting for the work that is queued there."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, device="cpu")
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))  # MPS may read the source too late.
