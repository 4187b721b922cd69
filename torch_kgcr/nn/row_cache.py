"""A bounded cache of sparse rows."""

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import find, offsets


class RowCache:
    """Sparse rows by key, in two flat arrays. It starts afresh when they are full.

    Args:
        capacity: The entries that it holds, over all rows.
        device: Where it lives.
    """

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.columns = torch.empty(capacity, dtype=torch.long, device=device)
        self.values = torch.empty(capacity, device=device)
        self.clear()

    def clear(self) -> None:
        """Forgets every row."""
        self.rows = self.columns.new_empty(3, 0)  # Sorted keys, and the start and the length of each.
        self.used = 0

    def lookup(self, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Whether each row is held and, for those that are, where they start and their lengths."""
        position, found = find(self.rows[0], keys)
        start, count = self.rows[1:, position[found]]
        return found, start, count

    def store(self, keys: Tensor, count: Tensor, columns: Tensor, values: Tensor) -> None:
        """Adds rows that it does not hold, if they can fit."""
        if self.used + len(values) > len(self.values):
            self.clear()
        if len(values) <= len(self.values):
            entries = slice(self.used, self.used + len(values))
            self.columns[entries], self.values[entries] = columns, values
            rows = torch.cat([self.rows, torch.stack([keys, offsets(count)[:-1] + self.used, count])], dim=1)
            self.rows, self.used = rows[:, rows[0].argsort()], entries.stop
