"""What our link predictors share."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Module

from torch_kgcr.errors import require_positive
from torch_kgcr.nn.predictors.protocol import Scorer
from torch_kgcr.nn.record import Record
from torch_kgcr.nn.vectors import inner_products


class KGEModel(Module, Scorer):
    """A link predictor that turns a head and a relation into a query vector and compares it with every tail.

    Each relation has its own embedding for its inverse, at ``r + num_relations``.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations, without inverses.
        hidden_channels: The rank. A complex coordinate counts once.
        init_scale: The standard deviation of the initial embeddings.
        dropout: The share of the query vector that is dropped in training.

    Attributes:
        record: What it was trained on, if it came from :func:`~torch_kgcr.train` or from a file.
    """

    record: Record | None = None

    def __init__(
        self, num_nodes: int, num_relations: int, hidden_channels: int, init_scale: float = 1e-3, dropout: float = 0.0
    ) -> None:
        super().__init__()
        require_positive(num_nodes=num_nodes, num_relations=num_relations, hidden_channels=hidden_channels)
        self.num_nodes, self.num_relations, self.hidden_channels = num_nodes, num_relations, hidden_channels
        self.init_scale, self.dropout = init_scale, dropout
        self._build(hidden_channels)
        self.reset_parameters()

    def _build(self, width: int) -> None:
        self.node_emb = Embedding(self.num_nodes, width)
        self.rel_emb = Embedding(2 * self.num_relations, width)

    def reset_parameters(self) -> None:
        """Draws new embeddings."""
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter, std=self.init_scale)

    @abstractmethod
    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the ``[B, d]`` query vectors of the ``[B]`` heads ``head_index`` and relations ``rel_type``."""

    @property
    def targets(self) -> Embedding:
        """The embeddings that query vectors are compared with."""
        return self.node_emb

    def compare(self, queries: Tensor, targets: Tensor) -> Tensor:
        """Returns the ``[B, N]`` scores of ``[N, d]`` ``targets`` for ``[B, d]`` ``queries``."""
        return inner_products(queries, targets)

    def score_tails(self, head_index: Tensor, rel_type: Tensor, candidates: Tensor | None = None) -> Tensor:
        """Scores entities as the tail.

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations.
            candidates: ``[C]`` entities to score. By default, all.

        Returns:
            ``[B, C]`` or ``[B, num_nodes]`` scores.
        """
        queries = F.dropout(self.translate(head_index, rel_type), self.dropout, self.training)
        return self.compare(queries, self.targets.weight if candidates is None else self.targets(candidates))

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the ``[B]`` scores of the triples of ``[B]`` ``head_index``, ``rel_type`` and ``tail_index``."""
        head, rel, tail = self.factors(head_index, rel_type, tail_index)
        return (head * rel * tail).sum(-1).real

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """The training loss, without regularisers.

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` forward relations.
            tail_index: ``[B]`` tails.

        Returns:
            The mean cross-entropy of each tail among all entities, and of each head likewise.
        """
        rel_type = torch.cat([rel_type, rel_type + self.num_relations])
        scores = self.score_tails(torch.cat([head_index, tail_index]), rel_type)
        return F.cross_entropy(scores, torch.cat([tail_index, head_index]))

    def __repr__(self) -> str:
        sizes = f"{self.num_nodes}, num_relations={self.num_relations}, hidden_channels={self.hidden_channels}"
        return f"{type(self).__name__}({sizes})"
