"""The NBFNet model."""

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module, ModuleList
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.nn.predictors.message_passing.base import Conditioned, PathScorer, mlp
from torch_kgcr.nn.predictors.message_passing.propagation import Layer
from torch_kgcr.nn.predictors.protocol import indexed
from torch_kgcr.nn.registry import register


@register("nbfnet")
class NBFNet(Module):
    r"""The neural Bellman-Ford network of `Zhu et al. (2021) <https://arxiv.org/abs/2106.06935>`_.

    For the question :math:`(h, q, ?)`, the boundary :math:`b_v` is a learned vector :math:`e_q` at :math:`h`, and zero
    elsewhere. From :math:`x = b`, each layer makes

    .. math::
        x_v \leftarrow x_v + \mathrm{ReLU}\big(\mathrm{LayerNorm}\big(
        W [x_v, \mathrm{PNA}(b_v, \{x_u \circ w_r : (u, r, v)\})]\big)\big)

    and the logit of :math:`v` is an MLP of :math:`[x_v, e_q]`. It has no table of entities, so it binds to any graph
    with its relations. The scorer's ``reasons(head, relation, tail)`` gives the paths behind a prediction.

    Args:
        num_relations: The number of relations, without inverses.
        hidden_channels: The width of a state.
        num_layers: The number of layers, which is the longest path that it sees.
        dependent: Whether :math:`w_r` is a linear function of :math:`e_q`. Otherwise each layer has one table.

    Example:
        >>> from torch_kgcr import read_graph
        >>> kg = read_graph("umls")
        >>> scorer = NBFNet(kg.num_relations, num_layers=2).bind(kg.train)
        >>> scorer.score_tails(torch.tensor([0, 3]), torch.tensor([1, 1])).shape
        torch.Size([2, 135])
    """

    inductive = "entities"

    def __init__(self, num_relations: int, hidden_channels: int = 32, num_layers: int = 6, dependent: bool = True):
        super().__init__()
        require_positive(num_relations=num_relations, hidden_channels=hidden_channels, num_layers=num_layers)
        self.num_relations, self.hidden_channels = num_relations, hidden_channels
        self.num_layers, self.dependent = num_layers, dependent
        width, kinds = hidden_channels, 2 * num_relations
        self.query = Embedding(kinds, width)
        self.layers = ModuleList(
            Layer(width, True, relation=Linear(width, kinds * width) if dependent else Embedding(kinds, width))
            for _ in range(num_layers)
        )
        self.mlp = mlp(2 * width, 2 * width, 1)

    def bind(self, observed: Data) -> PathScorer:
        """Returns the scorer that passes messages over the links ``observed``."""
        return BoundNBFNet(self, indexed(self, observed))


class BoundNBFNet(PathScorer):
    """:class:`NBFNet` on one graph."""

    def conditioned(self, rel_type: Tensor) -> Conditioned:
        model, (relations, table) = self.model, rel_type.unique(return_inverse=True)
        if model.dependent:
            queries = model.query(relations)
            weights = [layer.relation(queries).unflatten(1, (-1, model.hidden_channels)) for layer in model.layers]
        else:
            weights, table = [layer.relation.weight[None] for layer in model.layers], torch.zeros_like(table)
        return Conditioned(list(model.layers), weights, table, model.query(rel_type), model.mlp)
