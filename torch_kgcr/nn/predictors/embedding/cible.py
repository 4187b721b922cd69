"""The CIBLE model."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import Embedding, Parameter
from torch_geometric.data import Data

from torch_kgcr.graph.index import RelationIndex, TripleIndex
from torch_kgcr.graph.sparse import expand
from torch_kgcr.nn.binding import sharing_parameters
from torch_kgcr.nn.predictors.embedding.distance import DistanceModel, reset_angles, rotated
from torch_kgcr.nn.registry import register


@register("cible")
class CIBLE(DistanceModel):
    r"""Instance-based learning combined with :class:`RotatE` (`Cui and Chen 2022 <https://arxiv.org/abs/2211.06807>`_).

    A tail scores by how well the heads that are known to reach it stand in for :math:`h`:

    .. math::
        -\|h \circ e^{i \theta_r} - t\|_2 + \beta \operatorname*{mean}_{(p, r, t) \in G} f_{hr}(p), \qquad
        f_{hr}(p) = \max(\gamma - \|w_r \circ (h - p)\|_2, 0)

    A rotation keeps distances, so prototypes are compared under a learned scaling :math:`w_r`.
    A head is never its own prototype. See :class:`KGEModel` for the other arguments.

    Args:
        train: The links :math:`G` that prototypes come from, until :meth:`bind` gives it others.
        margin: The radius :math:`\gamma` within which an entity is a prototype.
    """

    view = "prototype"
    reads_targets = False  # The link that is being predicted cannot vote, so training need not hide it.
    margin: Tensor
    fan_in: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        init_scale: float = 1e-3,
        dropout: float = 0.0,
        *,
        train: Data,
        margin: float = 8.0,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, init_scale, dropout)
        self.register_buffer("margin", torch.tensor(float(margin)))
        self._observe(train)

    def bind(self, observed: Data) -> Self:
        """Returns a model with the same parameters, whose prototypes come from the links ``observed``."""
        model = sharing_parameters(self)
        model._observe(observed)
        return model

    def _observe(self, links: Data) -> None:
        index = self.observed = TripleIndex(links, num_relations=self.num_relations).to(self.beta.device)
        self.links = RelationIndex(index)
        fan_in = index.span(self.links.tails, index.invert(self.links.relations()))[1].float()
        self.register_buffer("fan_in", fan_in, persistent=False)  # For each link, the heads that share its tail.

    def _build(self, width: int) -> None:
        self.node_emb = Embedding(self.num_nodes, 2 * width)
        self.rel_emb = Embedding(2 * self.num_relations, width)
        self.scale_emb = Embedding(2 * self.num_relations, 2 * width)
        self.beta = Parameter(torch.empty(()))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset_angles(self.rel_emb)
        torch.nn.init.ones_(self.scale_emb.weight)
        torch.nn.init.constant_(self.beta, 0.1)

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return rotated(self.node_emb(head_index), self.rel_emb(rel_type))

    def prototype_scores(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self._closeness(self._squared_distances(head_index, rel_type))

    def _squared_distances(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        head, weight, nodes = self.node_emb(head_index), self.scale_emb(rel_type).square(), self.node_emb.weight
        left = torch.cat([weight, -2 * weight * head, (weight * head.square()).sum(1, keepdim=True)], dim=1)
        return (left @ torch.cat([nodes.square(), nodes, torch.ones_like(nodes[:, :1])], dim=1).T).float()

    def _closeness(self, squared: Tensor) -> Tensor:
        return self.margin - squared.clamp(min=1e-12).sqrt()

    def score_tails(self, head_index: Tensor, rel_type: Tensor, candidates: Tensor | None = None) -> Tensor:
        row, link = expand(*self.links.span(rel_type))  # Every link of each row's relation.
        prototype = self.links.heads[link]
        squared = self._squared_distances(head_index, rel_type).flatten().gather(0, row * self.num_nodes + prototype)
        votes = self._closeness(squared).relu() * ((prototype != head_index[row]) / self.fan_in[link])
        means = votes.new_zeros(len(head_index) * self.num_nodes)
        means = means.scatter_add_(0, row * self.num_nodes + self.links.tails[link], votes).view(-1, self.num_nodes)
        means = means if candidates is None else means.index_select(1, candidates)
        return super().score_tails(head_index, rel_type, candidates) + self.beta * means

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        return self.score_tails(head_index, rel_type).gather(1, tail_index[:, None])[:, 0]
