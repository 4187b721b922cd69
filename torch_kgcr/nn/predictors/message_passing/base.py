"""What NBFNet and ULTRA share once they are bound to a graph."""

from abc import abstractmethod
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Sequential

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import expand, running_sum
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.modes import without_autocast
from torch_kgcr.nn.predictors.message_passing.aggregation import Edges
from torch_kgcr.nn.predictors.message_passing.propagation import Layer, propagate, read_out
from torch_kgcr.nn.predictors.protocol import BoundScorer
from torch_kgcr.nn.predictors.reasons import Reason, links_along

_CPU_STATES = 2**26  # Bytes. On a CPU, more rows at once gain nothing.


class Conditioned(NamedTuple):
    """A network as it is for some relations.

    Attributes:
        layers: Its layers.
        weights: Each layer's ``[G, 2R, d]`` message weights.
        table: ``[B]``: the table of each row.
        query: ``[B, d]``: the query vector of each row.
        mlp: The readout.
    """

    layers: list[Layer]
    weights: list[Tensor]
    table: Tensor
    query: Tensor
    mlp: Any


class PathScorer(BoundScorer):
    """A network that passes messages out from the head, on one graph."""

    def __init__(self, model: Any, observed: TripleIndex) -> None:
        super().__init__(model, observed)
        self.edges = Edges.along(observed)

    @abstractmethod
    def conditioned(self, rel_type: Tensor) -> Conditioned:
        """Returns the network for the ``[B]`` relations ``rel_type``."""

    @property
    def rows_at_once(self) -> int:
        """How many rows fit the memory budget together. A gradient keeps every layer's features."""
        width, depth = self.model.hidden_channels, self.model.num_layers
        cells = self.num_nodes + 2 * self.num_relations * depth
        if torch.is_grad_enabled():
            return fitting(4 * cells * width * 8 * depth, self.observed.device)
        on_cpu = max(8, _CPU_STATES // (4 * cells * width))
        return fitting(cells * (4 * width * 4 + 64), self.observed.device, on_cpu)

    def score_tails(self, head_index: Tensor, rel_type: Tensor, candidates: Tensor | None = None) -> Tensor:
        """Scores entities as the tail.

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations.
            candidates: ``[B, C]`` entities to score. By default, all.

        Returns:
            ``[B, C]`` or ``[B, num_nodes]`` logits.
        """
        return self._by_relation(head_index, rel_type, candidates)

    def project(self, source: Tensor, rel_type: Tensor, every_layer: bool = False) -> Tensor:
        """The logits of all entities after a hop from fuzzy sets.

        Args:
            source: ``[B, num_nodes]``: the factor on the query vector in each entity's boundary.
            rel_type: ``[B]`` relations.
            every_layer: Whether the readout takes the states of all layers.

        Returns:
            ``[B, num_nodes]`` logits.
        """
        return self._by_relation(source, rel_type, None, every_layer)

    def _by_relation(self, source: Tensor, rel: Tensor, wanted: Tensor | None, every_layer: bool = False) -> Tensor:
        width = self.num_nodes if wanted is None else wanted.shape[1]
        scores, order = next(self.parameters()).new_empty(len(rel), width), rel.argsort(stable=True)
        with without_autocast(rel.device):
            for rows in (order[part] for part in chunks(len(order), self.rows_at_once)):
                own = None if wanted is None else wanted[rows]
                scores[rows] = self._logits(source[rows], rel[rows], own, every_layer=every_layer)
        return scores

    def _logits(
        self,
        source: Tensor,
        rel: Tensor,
        wanted: Tensor | None,
        edge_weight: Tensor | None = None,
        every_layer: bool = False,
    ) -> Tensor:
        """``source`` is ``[B]`` heads, or ``[B, N]`` fuzzy sets."""
        layers, weights, table, query, mlp = self.conditioned(rel)
        if source.dim() == 1:
            source = query.new_zeros(len(rel), self.num_nodes).scatter_(1, source[:, None], 1)
        states = propagate(
            self.edges, layers, weights, table, source.to(query.dtype), query, wanted, edge_weight, every_layer
        )
        return read_out(mlp, *states, query)

    def reasons(self, head: int, relation: int, tail: int, top: int = 5) -> list[Reason]:
        """The paths that matter most to a link's score (Zhu et al. 2021).

        An edge's importance in a layer is the derivative of the logit by a factor on its message. A path's i-th edge
        counts in layer i, and its weight is the mean over its edges. Paths are found by a beam search.

        Args:
            head: The head.
            relation: The relation, which may be an inverse.
            tail: The tail.
            top: The most paths to give.

        Returns:
            Paths from the head to the tail that visit no entity twice, the most important first.
        """
        head_index, rel_type, tail_index = self.checked(head, relation, tail)
        index = self.observed
        factor = next(self.parameters()).new_ones(self.model.num_layers, len(index.tails)).requires_grad_()
        with torch.enable_grad():
            (importance,) = torch.autograd.grad(self._logits(head_index, rel_type, tail_index[None], factor), factor)
        # The edge at a link's position runs against it, so a hop along a link takes the position of its inverse.
        start, rel, end = index.triples()
        inverse = (index.key(end, index.invert(rel)) * self.num_nodes + start).argsort()
        entities, relations, total, found = head_index[None], rel_type.new_empty(1, 0), importance.new_zeros(1), []
        for length, weight in enumerate(importance[:, inverse], start=1):
            path, link = expand(*index.links_of(entities[:, -1]))
            score = (total[path] + weight[link]).masked_fill((entities[path] == end[link, None]).any(1), -torch.inf)
            score, order = score.sort(descending=True, stable=True)
            kept = (running_sum(end[link[order]], torch.ones_like(order)) <= top) & (score > -torch.inf)
            path, link, total = path[order[kept]], link[order[kept]], score[kept]
            entities = torch.cat([entities[path], end[link, None]], dim=1)
            relations = torch.cat([relations[path], rel[link, None]], dim=1)
            done = entities[:, -1] == tail
            for value, *hops in zip(*(part[done].tolist() for part in (total, entities, relations)), strict=True):
                found.append(Reason(value / length, links_along(hops[0], hops[1], self.num_relations)))
            entities, relations, total = entities[~done], relations[~done], total[~done]
        return sorted(found, key=lambda reason: -reason.weight)[:top]


def mlp(*widths: int) -> Sequential:
    """Linear maps from each width to the next, with ReLUs between them."""
    layers = [part for sizes in pairwise(widths) for part in (torch.nn.Linear(*sizes), torch.nn.ReLU())]
    return Sequential(*layers[:-1])
