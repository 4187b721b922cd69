"""Drawing answers and non-answers."""

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import offsets, random_below


def one_of_each(pairs: Tensor, rows: int) -> Tensor:
    """``[rows]``: a uniform entity of each row of ``[2, M]`` pairs that are sorted by row, or -1 if it has none."""
    count = torch.bincount(pairs[0], minlength=rows)
    chosen = (offsets(count)[:-1] + random_below(count)).where(count > 0, pairs.shape[1])
    return torch.cat([pairs[1], pairs.new_full((1,), -1)])[chosen]


def others(row: Tensor, true: Tensor, shape: tuple[int, int], num_nodes: int) -> tuple[Tensor, Tensor]:
    """Entities that are uniform over those which their row lacks, with replacement.

    Args:
        row: The row of each distinct pair, sorted.
        true: Its entity, sorted within a row.
        shape: The number of rows, and of draws for each.
        num_nodes: The number of entities.

    Returns:
        The draws, and whether each row lacks any entity. If not, its draws mean nothing.
    """
    count = torch.bincount(row, minlength=shape[0])
    first = offsets(count)[:-1]
    drawn = torch.randint(2**62, shape, device=row.device) % (num_nodes - count).clamp(min=1)[:, None]
    # The k-th false entity is k, plus the true ones that have at most k false ones before them.
    before = row * num_nodes + true - (torch.arange(len(row), device=row.device) - first[row])
    wanted = drawn + num_nodes * torch.arange(shape[0], device=row.device)[:, None]
    skipped = torch.searchsorted(before, wanted, right=True) - first[:, None]
    return (drawn + skipped).clamp(max=num_nodes - 1), count < num_nodes
