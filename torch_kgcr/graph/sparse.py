"""Operations on sorted keys and on ranges, which everything sparse is made of."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from torch_kgcr.graph.syncs import sizes_are_free, totals, upload
from torch_kgcr.memory import block_rows


def expand(start: Tensor, count: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Unrolls the ranges ``start[i] … start[i] + count[i]``: for each element, its ``i`` and its value.

    A caller who knows the ``total`` of the counts saves a host sync.
    """
    owner = torch.repeat_interleave(count, output_size=int(count.sum()) if total is None else total)
    shift = start - (count.cumsum(0) - count)
    return owner, shift.index_select(0, owner).add_(torch.arange(len(owner), device=start.device))


def expand_each(*spans: tuple[Tensor, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """:func:`expand` of several starts and counts, for one host sync."""
    return [expand(*span, total) for span, total in zip(spans, totals(*(count for _, count in spans)), strict=True)]


def find(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """For each of ``wanted``, a position in the sorted ``keys`` and whether it is there."""
    if len(keys) == 0:
        return torch.zeros_like(wanted), torch.zeros_like(wanted, dtype=torch.bool)
    position = torch.searchsorted(keys, wanted.contiguous()).clamp_(max=len(keys) - 1)
    return position, keys.take(position) == wanted


def span_of(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """For each of ``wanted``, where it starts in the sorted ``keys``, and how often it is there."""
    start = torch.searchsorted(keys, wanted := wanted.contiguous())
    return start, torch.searchsorted(keys, wanted, right=True) - start


def places(keys: Tensor) -> Tensor:
    """For each element, how many before it are in its run of equal ones."""
    return torch.arange(len(keys), device=keys.device) - first_of_run(keys)


def best_first(group: Tensor, values: Tensor) -> Tensor:
    """The order that sorts elements by their group, and each group from its highest value on. Ties keep their order."""
    order = values.argsort(descending=True, stable=True)
    return order[group[order].argsort(stable=True)]


def first_of_run(keys: Tensor) -> Tensor:
    """For each element, the position at which its run of equal ones starts."""
    starts = run_starts(keys)
    if keys.is_cpu:
        return (torch.arange(len(keys), device=keys.device) * starts).cummax(0).values
    run = starts.cumsum(0)  # A GPU takes the running maximum of one row in a single block of threads.
    return torch.searchsorted(run, run)


def offsets(count: Tensor) -> Tensor:
    """Where runs of these lengths start, and where the last one ends."""
    return torch.cat([count.new_zeros(1), count.cumsum(0)])


def run_starts(keys: Tensor) -> Tensor:
    """A mask of the elements that differ from the one before."""
    first = torch.ones_like(keys, dtype=torch.bool)
    first[1:] = keys[1:] != keys[:-1]
    return first


def first_occurrences(keys: Tensor) -> Tensor:
    """A mask of the elements whose value did not occur earlier."""
    keys, order = keys.sort(stable=True)
    return torch.empty_like(keys, dtype=torch.bool).scatter_(0, order, run_starts(keys))


def _packed(columns: Sequence[Tensor]) -> Tensor:
    """One key for each entry of some columns of integers from -1. Keys sort as the columns do, the first first."""
    keys, size = torch.zeros_like(columns[0]), 1
    for column in columns if len(keys) else ():
        if size * (width := int(column.max()) + 2) >= 2**63:
            (distinct, keys), (values, column) = (ids.unique(return_inverse=True) for ids in (keys, column))
            size, width = len(distinct), len(values) + 1
        keys, size = keys * width + column + 1, size * width
    return keys


def first_of_each(columns: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The first position of each distinct entry of some columns, in sorted order, and which of those each entry is."""
    keys, order = _packed(columns).sort(stable=True)
    first = run_starts(keys)
    return order[first], torch.empty_like(order).scatter_(0, order, first.cumsum(0) - 1)


def distinct_columns(table: Tensor) -> Tensor:
    """``table.unique(dim=1)`` for ids, many times as fast."""
    keys, order = _packed(table.unbind()).sort()
    return table[:, order[run_starts(keys)]]


def columns_in(table: Tensor, other: Tensor) -> Tensor:
    """Whether each column of a table of ids is one of another's."""
    wanted, keys = _packed(torch.cat([table, other], dim=1).unbind()).tensor_split([table.shape[1]])
    return find(keys.sort().values, wanted)[1]


def running_sum(group: Tensor, weight: Tensor) -> Tensor:
    """For each element, the total non-negative ``weight`` of its group so far, its own included."""
    group, order = group.sort(stable=True)
    weight = weight[order]
    total = weight.cumsum(0)
    before = (total - weight).index_select(0, first_of_run(group))
    return torch.empty_like(total).scatter_(0, order, total - before)


def random_below(count: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """A uniform integer under each ``count``, or 0 where that is 0. A CPU generator serves every device alike."""
    if generator is None:
        drawn = torch.randint(2**62, count.shape, device=count.device)
    else:
        drawn = upload(torch.randint(2**62, count.shape, generator=generator, device=generator.device), count.device)
    return drawn % count.clamp(min=1)


def expand_in_pieces(start: Tensor, count: Tensor, total: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """:func:`expand` in pieces that fit the memory budget, save for a range that is longer by itself."""
    for part, size in sized_pieces(count, block_rows(2, start.device), total):
        owner, value = expand(start[part], count[part], size)
        yield owner.add_(part.start) if part.start else owner, value


def pieces(count: Tensor, size: int) -> list[slice]:
    """Slices that cover ``count``. Each sums to at most ``size`` beyond its first element."""
    return [part for part, _ in sized_pieces(count, size)]


def sized_pieces(count: Tensor, size: int, total: int | None = None) -> list[tuple[slice, int]]:
    """:func:`pieces`, each with its sum. A caller who knows the ``total`` of the counts saves a host sync."""
    total = int(count.sum()) if total is None else total
    if total < size:
        return [(slice(0, len(count)), total)] if len(count) else []
    before = offsets(count)
    ends = torch.searchsorted(before[1:], torch.arange(0, total + size + 1, size, device=count.device))
    cuts = torch.stack([ends, before[ends]], dim=1).tolist()
    return [(slice(start, stop), high - low) for (start, low), (stop, high) in pairwise(cuts) if start < stop]


def sorted_values(keys: Tensor) -> Tensor:
    """``keys.sort().values``. On a CPU, NumPy's vectorised sort is several times as fast."""
    return torch.from_numpy(np.sort(keys.numpy())) if sizes_are_free(keys) else keys.sort().values


def top_columns(values: Tensor, size: int) -> Tensor:
    """``values.topk(size).indices`` for ``[B, N]`` values, and several times as fast on long rows.

    The best entries of a row lie in the groups with the best maxima, so only those groups are searched.
    """
    group = math.isqrt(values.shape[1] // size)
    if group < 4 or not values.is_cpu:
        return values.topk(size).indices
    groups = values.shape[1] // group
    best = values[:, : groups * group].unflatten(1, (group, groups)).amax(1).topk(size, sorted=False).indices
    members = best[:, None] + groups * torch.arange(group, device=values.device)[:, None]
    rest = torch.arange(groups * group, values.shape[1], device=values.device).expand(len(values), -1)
    columns = torch.cat([members.flatten(1), rest], dim=1)
    return columns.gather(1, values.gather(1, columns).topk(size).indices)


def repeats_in_row(ids: Tensor) -> Tensor:
    """A mask of the entries of ``[B, K]`` that stand further left in their row too."""
    return (ids[:, :, None] == ids[:, None, :]).tril(-1).any(2)


class Best:
    """The numbered items with the highest values among all that are offered.

    Attributes:
        items: Their numbers.
        values: Their values.
        notes: A second number that came with each.
        cut: No item that was turned away has a higher value.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.items, self.cut = size, torch.empty(0, dtype=torch.long, device=device), -torch.inf
        self.values = self.notes = self.items.float()

    def offer(self, values: Tensor, first: int, notes: Tensor | None = None) -> None:
        """Takes ``values``, whose items are numbered on from ``first``. Minus infinity is never kept."""
        kept = (values > self.cut).nonzero()[:, 0]
        self.items, self.values = torch.cat([self.items, first + kept]), torch.cat([self.values, values[kept]])
        self.notes = torch.cat([self.notes, (values if notes is None else notes)[kept]])
        if len(self.values) > self.size:
            self.values, order = self.values.topk(self.size)
            self.items, self.notes, self.cut = self.items[order], self.notes[order], float(self.values[-1])

    def sample(self) -> tuple[Tensor, Tensor]:
        """The sorted items of a priority sample (Duffield et al. 2007), and how many items each stands for.

        Each note must be an item's size, and its value the log of that over a uniform draw. Sums are then unbiased.
        """
        kept = self.values > self.cut
        items, order = self.items[kept].sort()
        return items, (math.exp(self.cut) / self.notes[kept][order]).clamp(min=1)
