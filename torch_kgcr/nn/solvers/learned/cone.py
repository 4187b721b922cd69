"""The ConE solver."""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.learned.embedding import SetEmbedding, perceptron, uniform_table

_INSIDE = 0.02


@register("cone")
class ConE(SetEmbedding):
    r"""The cone embeddings of `Zhang et al. (2021) <https://arxiv.org/abs/2110.13715>`_.

    A query is :math:`d` sectors of a circle, held as axes and half apertures :math:`[\theta, a]`, and an entity is
    :math:`d` angles :math:`e`. A hop is an MLP, an intersection averages the axes under attention and narrows the
    least aperture, a negation is the rest of the circle, and a free variable is all of it.

    .. math:: \mathrm{score}(e, q) = \gamma - m \sum_{i=1}^d (\mathrm{outside}_i + 0.02 \min(c_i, w_i))

    Here :math:`c = |\sin((e - \theta)/2)|`, :math:`w = |\sin(a/2)|`, :math:`m` is learned, and *outside* is 0 if
    :math:`c < w`, and otherwise the smaller of :math:`|\sin((e - \theta \pm a)/2)|`.
    The defaults are the authors' for FB15k-237. See :class:`QueryEmbedding` for the other arguments.

    Args:
        margin: :math:`\gamma`.
        binary: See :class:`SetEmbedding`.
        dropout: The share of the apertures that an intersection drops in training.

    Example:
        >>> from torch_kgcr import Entity
        >>> solver = ConE(num_nodes=5, num_relations=2, hidden_channels=8, mlp_channels=16)
        >>> solver([(Entity(0).follow(1) | Entity(3).follow(0)).follow(1)]).shape
        torch.Size([1, 5])
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int = 800,
        mlp_channels: int = 1600,
        margin: float = 30.0,
        dropout: float = 0.1,
        negatives: int = 128,
        binary: bool = True,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, mlp_channels, negatives)
        self.binary = binary
        self.margin, self.dropout, self.bound = margin, dropout, (margin + 2) / hidden_channels
        width = hidden_channels
        self.nodes = uniform_table(num_nodes, width, self.bound)
        self.relations = uniform_table(2 * num_relations, 2 * width, self.bound)
        self.modulus = Parameter(torch.tensor(self.bound / 2))
        self.projection = perceptron(2 * width, mlp_channels, mlp_channels, 2 * width)
        self.attention, self.narrowing = perceptron(2 * width, width, width), perceptron(2 * width, width, width)

    def _angles(self, raw: Tensor) -> Tensor:
        return pi * (raw / self.bound).tanh()

    def anchor(self, entity: Tensor) -> Tensor:
        return F.pad(self._angles(self.nodes[entity]), (0, self.hidden_channels))

    def everything(self) -> Tensor:
        return F.pad(torch.zeros_like(self.nodes[0]), (0, self.hidden_channels), value=pi)

    def project(self, source: Tensor, rel_type: Tensor) -> Tensor:
        axis, aperture = self.projection(source + self._angles(self.relations[rel_type])).chunk(2, dim=1)
        return torch.cat([pi * axis.tanh(), pi / 2 * ((2 * aperture).tanh() + 1)], dim=1)

    def intersect(self, branches: Tensor) -> Tensor:
        axis, aperture = branches.chunk(2, dim=2)
        sides = torch.cat([axis - aperture, axis + aperture], dim=2)
        weight, (first, relu, last) = self.attention(sides).softmax(0), self.narrowing
        axis = torch.atan2((weight * axis.sin()).sum(0), (weight * axis.cos()).sum(0))
        least = F.dropout(aperture, self.dropout, self.training).amin(0)
        return torch.cat([axis, least * last(relu(first(sides)).mean(0)).sigmoid()], dim=1)

    def negate(self, source: Tensor) -> Tensor:
        axis, aperture = source.chunk(2, dim=1)
        return torch.cat([torch.where(axis < 0, axis + pi, axis - pi), pi - aperture], dim=1)

    def compare(self, queries: Tensor, candidates: Tensor | None) -> Tensor:
        halves, (axis, aperture) = self._angles(self.nodes) / 2, (queries[:, None] / 2).chunk(2, dim=2)
        if candidates is not None:
            return self._scores(F.embedding(candidates, halves) - axis, aperture)
        scores = queries.new_empty(len(queries), self.num_nodes)
        for rows in chunks(len(queries), block_rows(8 * halves.numel(), queries.device)):
            scores[rows] = self._scores(halves - axis[rows], aperture[rows])
        return scores

    def _scores(self, half_angle: Tensor, half_aperture: Tensor) -> Tensor:
        away, width = half_angle.sin().abs(), half_aperture.sin().abs()
        # The sine of a difference: it is the distance to the nearer side, and is negative inside.
        outside = (away * half_aperture.cos().abs() - half_angle.cos().abs() * width).relu()
        inside = away.sum(2) - (away - width).relu().sum(2)
        return self.margin - self.modulus * (outside.sum(2) + _INSIDE * inside)
