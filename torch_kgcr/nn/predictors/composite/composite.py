"""The Composite model."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.arguments import checked
from torch_kgcr.compiled import large_empty
from torch_kgcr.errors import require_positive
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.edges import turned_forward
from torch_kgcr.graph.sparse import best_first, expand, expand_each, places
from torch_kgcr.nn.predictors.composite.sums import Terms
from torch_kgcr.nn.predictors.composite.weights import Weights
from torch_kgcr.nn.predictors.protocol import BoundScorer, indexed
from torch_kgcr.nn.predictors.reasons import Reason
from torch_kgcr.nn.registry import register

_SMALL_SCORE = 0.005  # Above this, a logit grows with the log of the score.
_LOGIT_SLOPE = 1.5


@register("composite")
class Composite(Module):
    r"""Composite reasoning (`Cui and Zhang 2024 <https://doi.org/10.1609/aaai.v38i8.28675>`_, Eq. 2) in closed form.

    Each entity is a sparse vector :math:`x` of its links, its neighbours and its relations. Its *peers* are those
    of its neighbours and of ``connected(h)`` whose vectors have the highest cosine to its own. A ridge regression gives
    their weights, as in linear recommenders (`Steck 2019 <https://arxiv.org/abs/1905.03375>`_):

    .. math:: \alpha_h = \operatorname*{argmin}_a \|x_h - \textstyle\sum_i a_i x_i\|^2 + \lambda \|a\|^2

    A link scores by the peers of its head that have it, and by the peers of its tail that the head has:

    .. math:: \mathrm{score}(h, r, t) = \sum_i \alpha_{hi} [(i, r, t) \in G] + \sum_j \alpha_{tj} [(h, r, j) \in G]

    The model has no parameters. :meth:`bind` solves for the weights of any graph, on that graph's device, so a new
    entity or a changed link needs no training. The model remembers the weights of the last graph. The scorer's
    ``reasons(head, relation, tail)`` gives the terms of the two sums.

    Args:
        peers: The most peers of an entity. The time grows with its square.
        ridge: :math:`\lambda`, as a multiple of the mean squared length of the vectors.
        discount: The weights of an entity are divided by this power of its number of links, relative to the mean.
            Otherwise entities with many links would score too high as tails. With 0, the weights are the regression's.

    Example:
        >>> from torch_kgcr import read_graph
        >>> links = [(land, "lies in", "America") for land in ("Mexico", "Panama")] + [("Panama", "speaks", "Spanish")]
        >>> kg = read_graph(links, split=False)
        >>> link = kg.entities.index("Mexico"), kg.relations.index("speaks"), kg.entities.index("Spanish")
        >>> [reason.text(kg) for reason in Composite().bind(kg.train).reasons(*link)]
        ['Panama –speaks→ Spanish']
    """

    inductive = "all"

    def __init__(self, peers: int = 192, ridge: float = 1.0, discount: float = 0.25) -> None:
        super().__init__()
        self.peers, self.ridge = checked("peers", peers, int), checked("ridge", ridge, float)
        self.discount = checked("discount", discount, float)
        require_positive(peers=peers, ridge=ridge)
        self._last: _Solved | None = None

    def bind(self, observed: Data) -> BoundComposite:
        """Returns the scorer that composes entities from the links ``observed``."""
        return BoundComposite(self, indexed(self, observed))

    def weights(self, index: TripleIndex) -> Weights:
        """Returns the weights for the links of an ``index``."""
        last, own = self._last, (self.peers, self.ridge, self.discount)
        settings = *own, index.num_nodes, index.num_relations, index.device
        if last is None or last.settings != settings or not all(map(torch.equal, last.links, index.buffers())):
            last = self._last = _Solved(settings, list(index.buffers()), Weights(index, *own))
        return last.weights

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": None}  # A copy or a pickle holds nothing of a graph.

    def extra_repr(self) -> str:
        return f"peers={self.peers}, ridge={self.ridge}, discount={self.discount}"


class _Solved(NamedTuple):
    settings: tuple[Any, ...]
    links: list[Tensor]
    weights: Weights


class BoundComposite(BoundScorer):
    """:class:`Composite` on one graph."""

    view = "solved"

    @property
    def weights(self) -> Weights:
        """The weights of the peers. They are solved for when they are first needed."""
        if "_weights" not in vars(self) or self._weights.starts.device != self.observed.device:
            self._weights: Weights = self.model.weights(self.observed)
        return self._weights

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        weights, index = self.weights, self.observed
        (row, entry), (own, link) = expand_each(weights.span(head_index), index.span(head_index, rel_type))
        tails = index.span(weights.peers[entry].long(), rel_type[row])
        scores = Terms(row, *tails, index.tails, factor=weights.values[entry]).add_to(self.zeros(len(head_index)))
        return Terms.of(own, index.tails[link], weights.transposed).add_to(scores)

    def as_logits(self, scores: Tensor) -> Tensor:
        return (
            torch.abs(scores, out=large_empty(scores, *scores.shape))
            .div_(_SMALL_SCORE)
            .log1p_()
            .mul_(_LOGIT_SLOPE)
            .copysign_(scores)
        )

    def peers_of(self, head: Tensor) -> Tensor:
        """``[B, N]``: the weight of every entity in the composition of each head."""
        return Terms.of(torch.arange(len(head), device=head.device), head, self.weights).add_to(self.zeros(len(head)))

    def zeros(self, rows: int) -> Tensor:
        """``[rows, N]`` zeros to add terms to."""
        return large_empty(self.weights.values, rows, self.num_nodes).zero_()

    def reasons(self, head: int, relation: int, tail: int, top: int | None = 5) -> list[Reason]:
        """The observed links that the score of a link is the sum of.

        Args:
            head: The head.
            relation: The relation, which may be an inverse.
            tail: The tail.
            top: The most reasons to give. With ``None`` all are given, and their weights add up to the score.

        Returns:
            The heaviest first. Each is the link with a peer in place of its head or its tail, and that peer's weight.
        """
        return self.reasons_of(self.checked(head, relation, tail), top)[0][0]

    def reasons_of(self, links: Tensor, top: int | None = 5) -> tuple[list[list[Reason]], list[int]]:
        """Returns :meth:`reasons` for each of ``[3, E]`` ``links``, up to ``top``, and how many each has in all."""
        size, weights = links.shape[1], self.weights
        end, entry = expand(*weights.span(links[::2].flatten()))
        stated = links[:, end % size]
        stated[2 * (end // size), torch.arange(len(end), device=end.device)] = weights.peers[entry].long()
        holds = self.observed.contains(*stated)
        link, weight, stated = end[holds] % size, weights.values[entry[holds]], stated[:, holds]
        order = best_first(link, weight)
        order = order if top is None else order[places(link[order]) < top]
        triples = turned_forward(stated[:, order], self.num_relations).T.tolist()
        reasons: list[list[Reason]] = [[] for _ in range(size)]
        for i, value, triple in zip(link[order].tolist(), weight[order].tolist(), triples, strict=True):
            reasons[i].append(Reason(value, [tuple(triple)]))
        return reasons, link.bincount(minlength=size).tolist()
