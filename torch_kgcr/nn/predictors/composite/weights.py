"""Solving for the weights with which each entity is composed of its nearest ones."""

from functools import cached_property

import torch
from torch import Tensor

from torch_kgcr.compiled import can_compile
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import offsets, pieces
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import fitting
from torch_kgcr.nn.modes import full_precision
from torch_kgcr.nn.predictors.composite.neighbors import MOST_MEMBERS, gram, nearest
from torch_kgcr.nn.predictors.composite.profiles import UNIT, Profiles

_PATH_BYTES = 96  # Of each entity that the tensor version of the search meets.
_CPU_CELLS = 2**19  # Gram matrices of this many entries in all stay in a processor's cache.


class SparseRows:
    """A sparse matrix of entities by entities.

    Attributes:
        starts: ``[N + 1]``: where each entity's row starts.
        peers: The columns of one row after another.
        values: Their values.
    """

    def __init__(self, starts: Tensor, peers: Tensor, values: Tensor) -> None:
        self.starts, self.peers, self.values = starts, peers, values

    def span(self, entity: Tensor) -> tuple[Tensor, Tensor]:
        """Where the row of each entity starts, and its length."""
        return self.starts[entity], self.starts[entity + 1] - self.starts[entity]


class Weights(SparseRows):
    """The weights α of a graph: row ``h`` says how much of ``h`` each of its peers is.

    Args:
        index: The links.
        size: The most peers of an entity.
        ridge: The penalty on the weights, as a multiple of the mean squared length of the scaled vectors.
        discount: An entity's weights are divided by this power of its number of links, relative to the mean.

    Attributes:
        residual_ratio: ``[N]``: the share of each entity's vector that the regression leaves unexplained.
    """

    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(self, index: TripleIndex, size: int, ridge: float, discount: float) -> None:
        profiles, device = Profiles.of(index), index.device
        every = torch.arange(index.num_nodes, device=device)
        cost = torch.full_like(every, 16 * size)
        if not can_compile(every):
            cost += _PATH_BYTES * profiles.totals(
                profiles.member_starts.diff().clamp(max=MOST_MEMBERS)[profiles.features]
            )
        found = [nearest(profiles, every[part], size).int() for part in pieces(cost, fitting(1, device))]
        peers = torch.cat([every.new_empty(0, size).int(), *found])
        count = (peers >= 0).sum(1)
        values, self.residual_ratio = torch.zeros_like(peers, dtype=torch.float32), torch.ones_like(every).float()

        # Dividing a vector by the root of its length, and the result by the same, is this penalty on each weight.
        length = (profiles.square / UNIT).float().sqrt()
        penalty = ridge * length.mean() * length
        order = count.argsort(stable=True)[int((count == 0).sum()) :]  # A batch is as wide as its last entity.
        cells = (count[order] + 1).square()
        if not can_compile(every):
            cells += 2 * (count[order] + 1) * (profiles.starts.diff()[peers] * (peers >= 0)).sum(1)[order]
        parts = pieces(cells, fitting(16, device, on_cpu=_CPU_CELLS))
        widths = count[order[order.new_tensor([part.stop - 1 for part in parts])]].tolist()
        with full_precision(device):
            for part, width in zip(parts, widths, strict=True):
                heads = order[part]
                values[heads, :width], self.residual_ratio[heads] = _solve(
                    profiles, heads, peers[heads, :width].long(), penalty
                )
        degree = 1.0 + index.links_of(every)[1]
        values *= (degree / degree.mean())[:, None] ** -discount
        super().__init__(offsets(count), peers[peers >= 0], values[peers >= 0])

    @cached_property
    def transposed(self) -> SparseRows:
        """The same weights by column: for each entity, the entities that it is a peer of."""
        order = self.peers.argsort(stable=True)
        owner = torch.repeat_interleave(self.starts.diff().int(), output_size=len(order))
        return SparseRows(offsets(tally(self.peers.long(), len(self.starts) - 1)), owner[order], self.values[order])


def _solve(profiles: Profiles, heads: Tensor, peers: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor]:
    """The ``[B, K]`` ridge coefficients of some heads over their ``peers``, and the residual ratio of each head."""
    groups = torch.cat([peers, heads[:, None]], dim=1)
    system, square = gram(profiles, groups), (profiles.square[groups] / UNIT).float()
    system.diagonal(dim1=1, dim2=2).copy_(square + penalty[groups])
    # With the head last, the last row of the Cholesky factor is the forward substitution of its products.
    upper = torch.linalg.cholesky_ex(system.mT, upper=True).L
    weights = torch.linalg.solve_triangular(upper[:, :-1, :-1], upper[:, :-1, -1:], upper=True)[..., 0]
    explained = (weights * (system[:, -1, :-1] + weights * penalty[peers])).sum(1)
    return weights, (1 - explained / square[:, -1]).clamp(min=0).sqrt()
