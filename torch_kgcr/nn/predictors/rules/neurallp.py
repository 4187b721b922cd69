"""The NeuralLP model."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LSTM, Embedding, Linear, Module
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.graph import TripleIndex
from torch_kgcr.memory import fitting
from torch_kgcr.nn.predictors.message_passing.aggregation import Edges, Rows, aggregate
from torch_kgcr.nn.predictors.protocol import BoundScorer, indexed
from torch_kgcr.nn.predictors.reasons import Rule
from torch_kgcr.nn.registry import register


@register("neurallp")
class NeuralLP(Module):
    r"""Differentiable rule learning (`Yang et al. 2017 <https://arxiv.org/abs/1702.08367>`_).

    An LSTM reads the question's relation. At step :math:`t` it gives an attention :math:`a_t` over relations and
    :math:`b_t` over the memories so far, of which :math:`u_0` is the head:

    .. math:: u_{t+1} \propto \sum_k a_t[k] \, M_k \sum_{\tau \le t} b_t[\tau] \, u_\tau

    :math:`M_k` follows the observed links of relation :math:`k`. The last step only reads, and a tail's score is the
    logarithm of what it reads. It has no table of entities, so it binds to any graph with its relations.

    Args:
        num_relations: The number of relations, without inverses.
        hidden_channels: The width of the LSTM and of a relation's embedding.
        max_length: The most atoms in a rule's body.

    Example:
        >>> [rule.relation for rule in NeuralLP(num_relations=3).rules(relation=1, top=2)]
        [1, 1]
    """

    inductive = "entities"

    def __init__(self, num_relations: int, hidden_channels: int = 128, max_length: int = 2) -> None:
        super().__init__()
        require_positive(num_relations=num_relations, hidden_channels=hidden_channels, max_length=max_length)
        self.num_relations, self.hidden_channels, self.max_length = num_relations, hidden_channels, max_length
        self.query = Embedding(2 * num_relations + 1, hidden_channels)  # The last is the end token.
        self.lstm = LSTM(hidden_channels, hidden_channels, batch_first=True)
        self.operators = Linear(hidden_channels, 2 * num_relations)

    def attention(self, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the attentions, ``[B, L, 2R]`` :math:`a` and ``[B, L+1, L+1]`` :math:`b`, of ``[B]`` ``rel_type``."""
        tokens = F.pad(rel_type[:, None].expand(-1, self.max_length), (0, 1), value=2 * self.num_relations)
        states, _ = self.lstm(self.query(tokens))
        products = states @ states.transpose(1, 2)
        later = torch.ones_like(products, dtype=torch.bool).triu(1)
        return self.operators(states[:, :-1]).softmax(2), products.masked_fill(later, -torch.inf).softmax(2)

    def bind(self, observed: Data) -> BoundScorer:
        """Returns the scorer that follows the links ``observed``."""
        return _Bound(self, indexed(self, observed))

    @torch.no_grad()
    def rules(self, relation: int, top: int = 10) -> list[Rule]:
        """The rules that the attention stands for.

        Args:
            relation: The relation that they predict, which may be an inverse.
            top: The most rules to give.

        Returns:
            The rules, the heaviest first. A weight is the product of the attention on the way, summed over the ways.
        """
        (operators,), (memories,) = self.attention(torch.tensor([relation], device=self.query.weight.device))
        held: list[dict[tuple[int, ...], float]] = [{(): 1.0}]
        for step, attention in enumerate(memories.tolist()):
            read: dict[tuple[int, ...], float] = {}
            for share, memory in zip(attention, held, strict=False):
                for body, weight in memory.items():
                    read[body] = read.get(body, 0) + share * weight
            best = sorted(read.items(), key=lambda item: -item[1])[: 10 * top]
            if step < self.max_length:
                shares = operators[step].tolist()
                held.append({(*body, rel): weight * share for body, weight in best for rel, share in enumerate(shares)})
        return [Rule(relation, body, weight) for body, weight in best if body][:top]


class _Bound(BoundScorer):
    def __init__(self, model: NeuralLP, observed: TripleIndex) -> None:
        super().__init__(model, observed)
        self.edges = Edges.along(observed)

    @property
    def rows_at_once(self) -> int:
        return fitting(4 * 8 * self.model.max_length * self.num_nodes, self.observed.device)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        relations, row = rel_type.unique(return_inverse=True)
        operators, memories = (attention[row] for attention in self.model.attention(relations))
        # Following links is message passing in which the batch is the width.
        node = torch.arange(self.num_nodes, device=row.device)
        rows = Rows(node.int()[None], row.new_zeros(1), operators.new_zeros(1, self.num_nodes))
        held = [(node[:, None] == head_index).to(operators.dtype)]
        for step in range(self.model.max_length + 1):
            read = torch.stack([memory * memories[:, step, i] for i, memory in enumerate(held)]).sum(0)
            if step < self.model.max_length:
                values = read, operators[:, step].T[None], read.new_zeros(1, len(row))
                written = aggregate(self.edges, rows, values, (torch.zeros_like(node), node))
                held.append(written / written.sum(0).clamp(min=1e-20))
        return read.T.contiguous().clamp(min=1e-20).log()
