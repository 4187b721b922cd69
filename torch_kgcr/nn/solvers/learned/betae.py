"""The BetaE solver."""

import torch
from torch import Tensor

from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.learned.embedding import SetEmbedding, candidate_products, perceptron, uniform_table


@register("betae")
class BetaE(SetEmbedding):
    r"""The Beta embeddings of `Ren and Leskovec (2020) <https://arxiv.org/abs/2010.11465>`_.

    An entity or a query is :math:`d` Beta distributions, held as :math:`[\alpha, \beta]`. A hop is an MLP, an
    intersection is a mean under attention, a negation is :math:`(1/\alpha, 1/\beta)`, and a free variable is uniform.

    .. math:: \mathrm{score}(e, q) = \gamma - \sum_{i=1}^d \mathrm{KL}(e_i \,\|\, q_i)

    The defaults are the authors'. See :class:`QueryEmbedding` for the other arguments.

    Args:
        margin: :math:`\gamma`.
        binary: See :class:`SetEmbedding`.

    Example:
        >>> from torch_kgcr import Entity
        >>> solver = BetaE(num_nodes=5, num_relations=2, hidden_channels=8, mlp_channels=16)
        >>> solver([Entity(0).follow(1) & ~Entity(3).follow(0)]).shape
        torch.Size([1, 5])
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int = 400,
        mlp_channels: int = 1600,
        margin: float = 60.0,
        negatives: int = 128,
        binary: bool = True,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, mlp_channels, negatives)
        self.binary = binary
        self.margin, width, bound = margin, hidden_channels, (margin + 2) / hidden_channels
        self.nodes = uniform_table(num_nodes, 2 * width, bound)
        self.relations = uniform_table(2 * num_relations, width, bound)
        self.projection = perceptron(3 * width, mlp_channels, mlp_channels, 2 * width)
        self.attention = perceptron(2 * width, 2 * width, width)

    def anchor(self, entity: Tensor | slice) -> Tensor:
        return _positive(self.nodes[entity])

    def everything(self) -> Tensor:
        return torch.ones_like(self.nodes[0])

    def project(self, source: Tensor, rel_type: Tensor) -> Tensor:
        return _positive(self.projection(torch.cat([source, self.relations[rel_type]], dim=1)))

    def intersect(self, branches: Tensor) -> Tensor:
        return (self.attention(branches).softmax(0).tile(2) * branches).sum(0)

    def negate(self, source: Tensor) -> Tensor:
        return 1 / source

    def compare(self, queries: Tensor, candidates: Tensor | None) -> Tensor:
        # With m = E[log x, log(1 - x)] under e, the KL is log B(q) - log B(e) + (e - q)·m. So it is one matmul.
        def table(entities: Tensor | slice) -> Tensor:
            own = self.anchor(entities)
            means = own.digamma() - torch.add(*own.chunk(2, dim=1)).digamma().tile(2)
            return torch.cat([means, _log_beta(own) - ((own - 1) * means).sum(1, keepdim=True)], dim=1)

        vectors = torch.cat([queries - 1, torch.ones_like(queries[:, :1])], dim=1)  # Less 1 on both sides rounds less.
        return self.margin - _log_beta(queries) + candidate_products(vectors, table, candidates)


def _positive(raw: Tensor) -> Tensor:
    return (raw + 1).clamp(0.05, 1e9)


def _log_beta(parameters: Tensor) -> Tensor:
    alpha, beta = parameters.chunk(2, dim=1)
    return (alpha.lgamma() + beta.lgamma() - (alpha + beta).lgamma()).sum(1, keepdim=True)
