"""Training batches in which facts share rows."""

import torch
from torch import Tensor

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import expand
from torch_kgcr.graph.syncs import upload


class Batches:
    """Shuffles the training facts, inverses included, into batches.

    A row costs one matmul however many of its tails are in the batch, so its facts travel together.

    Args:
        index: The training links.
        batch_size: The facts in a batch.
        tails_per_row: How many facts of a row travel together at most. With 1, batches are plain random facts.
    """

    def __init__(self, index: TripleIndex, batch_size: int, tails_per_row: int) -> None:
        self.index, self.batch_size = index, batch_size
        self.keys = index.link_keys()
        starts, count = index.offsets[:-1], index.offsets.diff()
        row, piece = expand(torch.zeros_like(count), (count + tails_per_row - 1) // tails_per_row)
        self.starts = starts[row] + piece * tails_per_row
        self.lengths = (count[row] - piece * tails_per_row).clamp(max=tails_per_row)

    def shuffle(self) -> tuple[Tensor, ...]:
        """One epoch: the positions of each batch's facts in the index. Batches differ in size by one at most."""
        order = upload(torch.randperm(len(self.starts), device="cpu"), self.index.device)
        return expand(self.starts[order], self.lengths[order], len(self.keys))[1].tensor_split(len(self))

    def facts(self, links: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The heads, relations and tails at these positions."""
        return *self.index.split_key(self.keys[links]), self.index.tails[links]

    def __len__(self) -> int:
        return -(-len(self.keys) // self.batch_size)
