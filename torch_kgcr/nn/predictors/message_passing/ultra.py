"""The ULTRA model."""

import torch
from torch import Tensor
from torch.nn import Embedding, Module, ModuleDict, ModuleList
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import expand_in_pieces
from torch_kgcr.nn.predictors.message_passing.aggregation import Edges
from torch_kgcr.nn.predictors.message_passing.base import Conditioned, PathScorer, mlp
from torch_kgcr.nn.predictors.message_passing.propagation import Layer, propagate
from torch_kgcr.nn.predictors.protocol import indexed
from torch_kgcr.nn.registry import register


@register("ultra")
class ULTRA(Module):
    """The foundation model of `Galkin et al. (2024) <https://arxiv.org/abs/2310.04562>`_, which binds to any graph.

    One network passes messages between relations that share entities, starting from the relation of the question.
    Its states give the query vector and the message weights of a second, which is :class:`NBFNet` with sums.
    Neither has a table of entities or of relations.

    A new one is untrained. ``load_model("ultra_4g")`` has the authors' weights, and ``train(kg, model=…)`` fine-tunes.

    Args:
        hidden_channels: The width of a state.
        num_layers: The number of layers in each network.

    Example:
        >>> from torch_kgcr import read_graph
        >>> ULTRA().bind(read_graph("umls").train).score_tails(torch.tensor([0]), torch.tensor([1])).shape
        torch.Size([1, 135])
    """

    inductive = "all"

    def __init__(self, hidden_channels: int = 64, num_layers: int = 6) -> None:
        super().__init__()
        require_positive(hidden_channels=hidden_channels, num_layers=num_layers)
        self.hidden_channels, self.num_layers = width, depth = hidden_channels, num_layers
        # The parameters have the names that they have in the authors' files.
        relation_layers = ModuleList(Layer(width, False, relation=Embedding(4, width)) for _ in range(depth))
        layers = ModuleList(Layer(width, False, relation_projection=mlp(width, width, width)) for _ in range(depth))
        self.relation_model = ModuleDict({"layers": relation_layers})
        self.entity_model = ModuleDict({"layers": layers, "mlp": mlp(2 * width, 2 * width, 1)})

    def bind(self, observed: Data) -> PathScorer:
        """Returns the scorer that passes messages over the links ``observed``."""
        return BoundULTRA(self, indexed(self, observed))


def relation_graph(index: TripleIndex) -> Edges:
    """Joins two relations whose heads (type 0), tails (1), heads and tails (2) or tails and heads (3) overlap."""
    (head, rel), size = index.split_key(index.keys), 2 * index.num_relations
    first, end = index.rows_of(head)
    heads = torch.zeros(size, size, dtype=torch.bool, device=index.device)
    for row, other in expand_in_pieces(first, end - first):
        heads.view(-1).index_fill_(0, rel[row] * size + rel[other], True)
    inverse = index.invert(torch.arange(size, device=index.device))  # A relation's tails are its inverse's heads.
    overlaps = torch.stack([heads, heads[inverse][:, inverse], heads[:, inverse], heads[inverse]], dim=1)
    receiver, kind, sender = overlaps.nonzero().T
    return Edges.of(receiver, kind, sender, size)


class BoundULTRA(PathScorer):
    """:class:`ULTRA` on one graph."""

    def __init__(self, model: ULTRA, observed: TripleIndex, by_forward_relation: bool = True) -> None:
        super().__init__(model, observed)
        self.relation_edges, self.by_forward_relation = relation_graph(observed), by_forward_relation

    def conditioned(self, rel_type: Tensor) -> Conditioned:
        # In link prediction, an inverse relation has its query vector in the forward relation's network.
        relations, table = (rel_type % self.num_relations if self.by_forward_relation else rel_type).unique(
            return_inverse=True
        )
        states, network = self.relation_states(relations), self.model.entity_model
        # The authors' heads receive from their tails, so a message along a link has its inverse's weights.
        turned = states.roll(self.num_relations, dims=1)
        weights = [layer.relation_projection(turned) for layer in network.layers]
        return Conditioned(list(network.layers), weights, table, states[table, rel_type], network.mlp)

    def relation_states(self, relations: Tensor) -> Tensor:
        """``[G, 2R, d]``: the state of every relation, given each of ``[G]`` ``relations``."""
        layers = list(self.model.relation_model.layers)
        weights = [layer.relation.weight[None] for layer in layers]
        source = weights[0].new_zeros(len(relations), 2 * self.num_relations).scatter_(1, relations[:, None], 1)
        ones = source.new_ones(len(relations), self.model.hidden_channels)
        x, slot = propagate(self.relation_edges, layers, weights, torch.zeros_like(relations), source, ones)
        return x.index_select(0, slot.flatten()).unflatten(0, slot.shape)
