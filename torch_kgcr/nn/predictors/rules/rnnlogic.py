"""The RNNLogic model."""

import torch
from torch import Tensor
from torch.nn import LSTM, Embedding, LayerNorm, Linear, Module, Parameter
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.graph.sparse import expand
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.adapt import check_sizes
from torch_kgcr.nn.predictors.embedding.rotate import RotatE
from torch_kgcr.nn.predictors.message_passing.base import mlp
from torch_kgcr.nn.predictors.protocol import BoundScorer, indexed
from torch_kgcr.nn.predictors.reasons import Reason, Rule
from torch_kgcr.nn.predictors.rules.generator import RuleGenerator
from torch_kgcr.nn.predictors.rules.grounding import Walks, reach
from torch_kgcr.nn.predictors.rules.table import RuleTable, resize_on_load
from torch_kgcr.nn.registry import register


@register("rnnlogic")
class RNNLogic(Module):
    r"""Rules from a generator that is trained by EM (`Qu et al. 2021 <https://arxiv.org/abs/2010.04029>`_).

    In each round the generator proposes rules, the predictor
    :math:`b_t + \sum_{\text{rule}} w_{\text{rule}} \cdot \#\text{paths}(h, t)` is trained on them, and the generator
    learns those that helped. The last rules go to RNNLogic+, which gives the scores: it embeds each rule with an LSTM,
    pools the embeddings of a tail's rules by their numbers of paths, and adds an MLP of that to the bias and to a
    :class:`RotatE` score that was trained first. ``train(kg, architecture="rnnlogic")`` runs all of it.

    The scorer's ``reasons(head, relation, tail)`` gives the rules behind a prediction, with their groundings.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations, without inverses.
        hidden_channels: The width of a rule's embedding.
        max_length: The most atoms in a body.
        rank: The rank of the RotatE model. With 0, there is none.
        pna: Whether to pool by four moments under three scalings, as the authors do on WN18RR, and not by the sum.
    """

    weight: Tensor

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int = 16,
        max_length: int = 3,
        rank: int = 500,
        pna: bool = False,
    ) -> None:
        super().__init__()
        require_positive(num_relations=num_relations, hidden_channels=hidden_channels, max_length=max_length)
        self.num_nodes, self.num_relations, self.hidden_channels = num_nodes, num_relations, hidden_channels
        self.max_length, self.rank, self.pna, width = max_length, rank, pna, hidden_channels
        self.generator, self.table = RuleGenerator(num_relations, max_length), RuleTable(max_length)
        self.register_buffer("weight", torch.empty(0))  # What each rule contributed to the plain predictor.
        self.atoms, self.query = Embedding(2 * num_relations, width), Embedding(2 * num_relations, width)
        self.lstm = LSTM(width, width, num_layers=3, batch_first=True)
        self.pool, self.norm = Linear((12 if pna else 1) * width, width), LayerNorm(width)
        self.mlp, self.bias = mlp(2 * width, 128, 1), Parameter(torch.zeros(num_nodes))
        self.rotate = RotatE(num_nodes, num_relations, rank) if rank else None
        self.register_load_state_dict_pre_hook(resize_on_load)

    def bind(self, observed: Data) -> "BoundRNNLogic":
        """Returns the scorer that grounds the rules in the links ``observed``."""
        check_sizes(self, observed.num_nodes, None)
        return BoundRNNLogic(self, indexed(self, observed))

    def rules(self, relation: int, top: int = 10) -> list[Rule]:
        """Returns the ``top`` rules of a ``relation``, by how far they favoured its training answers."""
        return self.table.best(relation, self.weight, top)

    def embedded(self, numbers: Tensor) -> Tensor:
        """Returns the ``[P, d]`` embeddings of the rules with these ``numbers``."""
        bodies = self.table.bodies[numbers]
        states, _ = self.lstm(self.atoms(torch.cat([self.table.relation[numbers, None], bodies.clamp(min=0)], dim=1)))
        return states[torch.arange(len(numbers), device=numbers.device), (bodies >= 0).sum(1)]


class BoundRNNLogic(BoundScorer):
    """:class:`RNNLogic` on one graph."""

    def score_tails(self, head_index: Tensor, rel_type: Tensor, without: Tensor | None = None) -> Tensor:
        """``[B, N]`` scores. With ``[B]`` tails as ``without``, each row's paths avoid its link to that tail."""
        model = self.model
        walks = Walks.of(head_index, *model.table.span(rel_type))
        walks = walks if without is None else walks._replace(skip_rel=rel_type, skip_tail=without)
        scores = model.bias + (0 if model.rotate is None else model.rotate.score_tails(head_index, rel_type))
        scores = scores.expand(len(head_index), -1).clone()
        for rows in chunks(len(head_index), fitting(2**24, head_index.device, on_cpu=64)):
            cell, rule, paths = reach(self.observed, model.table.bodies, Walks(*(ids[rows] for ids in walks)))
            if len(cell):
                cell, values = self._pooled(rel_type[rows], cell, rule, paths)
                scores.view(-1).index_add_(0, cell + rows.start * self.num_nodes, values)
        return scores

    def _pooled(self, rel: Tensor, cell: Tensor, rule: Tensor, paths: Tensor) -> tuple[Tensor, Tensor]:
        model, reached = self.model, torch.bincount(cell) > 0
        numbers = expand(*model.table.span(rel.unique()))[1]
        vectors = model.embedded(numbers).index_select(0, torch.searchsorted(numbers, rule.contiguous()))
        slot, cell, paths = reached.cumsum(0)[cell] - 1, reached.nonzero()[:, 0], paths[:, None].to(vectors.dtype)
        zero = vectors.new_zeros(len(cell), vectors.shape[1])
        pooled = zero.index_add(0, slot, vectors * paths)
        if model.pna:
            count, spots = zero[:, :1].index_add(0, slot, paths), slot[:, None].expand_as(vectors)
            variance = zero.index_add(0, slot, vectors.square() * paths) / count - (pooled / count).square()
            ends = [zero.scatter_reduce(0, spots, vectors, how, include_self=False) for how in ("amax", "amin")]
            moments, scale = torch.cat([pooled / count, *ends, variance.clamp(min=1e-6).sqrt()], dim=1), count.log1p()
            pooled = torch.cat([moments, moments * scale, moments / scale], dim=1)
        both = torch.cat([model.norm(model.pool(pooled)).relu(), model.query(rel[cell // self.num_nodes])], dim=1)
        return cell, model.mlp(both)[:, 0]

    def reasons(self, head: int, relation: int, tail: int, top: int = 5) -> list[Reason]:
        """The ``top`` heaviest rules that predict a link, each with one grounding."""
        self.checked(head, relation, tail)
        return self.model.table.reasons(self.observed, head, relation, tail, self.model.weight, top)
