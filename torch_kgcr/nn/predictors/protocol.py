"""What the library asks of a link predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, runtime_checkable

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.edges import check_ids, sizes_of
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.vectors import as_real

Factors = tuple[Tensor, Tensor, Tensor]
F = TypeVar("F", bound=Callable[..., Factors])


def lookups(factors: F) -> F:
    """Marks a ``factors`` method whose results are rows of tables of one width, each chosen by its own index alone."""
    factors.is_lookup = True  # type: ignore[attr-defined]
    return factors


class ScoresTails(Protocol):
    """The least that scores links: two sizes and one method. See :class:`Scorer`."""

    num_nodes: int
    num_relations: int

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the ``[B, num_nodes]`` scores of every tail of ``[B]`` ``head_index`` and ``rel_type``."""


@runtime_checkable
class ReadsGraph(Protocol):
    """A predictor that reads the graph, such as a GNN.

    The library calls :meth:`bind` with exactly the links that a task observes, so held-out links cannot leak into it.

    A model without a table of entities says so with the attribute ``inductive = "entities"``, and can then be evaluated
    on another graph with its relations. With ``inductive = "all"``, it takes any graph.
    """

    def bind(self, observed: Data) -> ScoresTails:
        """The scorer for a graph.

        Args:
            observed: The links that may be read, as forward edges, with ``num_nodes`` and ``num_relations``.

        Returns:
            An object with ``num_nodes``, ``num_relations`` and ``score_tails`` and, for the regularisers, ``factors``.
            It is used only until the parameters change, so it may hold an encoder's output.
        """


Predictor = ScoresTails | ReadsGraph | Module
"""Anything that :func:`as_scorer` takes. A ``Module`` that is neither of the two protocols is PyG's or PyKEEN's."""


class Scorer(ABC):
    """A link predictor as the library sees it. Wherever a relation is passed, ``r + num_relations`` is its inverse.

    A model of your own need not inherit from this class. It joins by having ``num_nodes``, ``num_relations`` and
    :meth:`score_tails` and, for the regularisers and the composite view, :meth:`factors` or :meth:`translate`.
    One that reads the graph has a ``bind`` that returns such an object: see :class:`ReadsGraph`.

    Attributes:
        num_nodes: The number of entities.
        num_relations: The number of relations, without inverses.
        view: How the model composes entities: ``"factorization"``, ``"distance"``, ``"prototype"`` or ``"solved"``.
    """

    num_nodes: int
    num_relations: int
    view = "factorization"

    @abstractmethod
    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Scores every entity as the tail.

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations.

        Returns:
            ``[B, num_nodes]`` scores, in a new tensor. Higher is better.
        """

    def as_logits(self, scores: Tensor) -> Tensor:
        """Returns ``scores`` on a scale that suits a softmax, in the same order. It may overwrite them.

        Solvers and fusions read scores through this. By default they stay as they are.
        """
        return scores

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        """Three real or complex vectors a triple, whose element-wise product sums to its score.

        Args:
            head_index: The heads.
            rel_type: The relations.
            tail_index: The tails. The three have shapes that broadcast.

        Returns:
            The factors of head, relation and tail. Each has its index's shape and one more dimension.
        """
        raise InputError(
            f"{self._name} is not a factorisation model: N3, DURA, CompilE and composition risk need one, "
            "such as ComplEx, DistMult or CP, or a model with a factors(head_index, rel_type, tail_index) method"
        )

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Each head as its relation moves it: trans(h, r) of Cui and Zhang (2024).

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations.

        Returns:
            ``[B, d]`` real vectors.
        """
        head, rel, _ = self.factors(head_index, rel_type, head_index)
        return as_real(head * rel)

    def prototype_scores(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """How well each entity stands in for the head.

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations.

        Returns:
            ``[B, num_nodes]`` scores. An entity under 0 is no prototype.
        """
        raise InputError(f"{self._name} has no prototypes: that view is for CIBLE")

    @property
    def _name(self) -> str:
        return type(getattr(self, "model", self)).__name__


class BoundScorer(Module, Scorer):
    """What ``bind`` returns for our models that read the graph.

    Attributes:
        model: The model, whose parameters it shares.
        observed: The links that it reads.
        rows_at_once: How many rows fit the memory budget together, with their gradient if that is on.
    """

    def __init__(self, model: Any, observed: TripleIndex) -> None:
        super().__init__()
        self.model: Any = model
        self.observed, self.num_nodes, self.num_relations = observed, observed.num_nodes, observed.num_relations

    def checked(self, head: int, relation: int, tail: int) -> Tensor:
        """A triple as a ``[3, 1]`` tensor, unless an id is out of range."""
        triple = torch.tensor([[head], [relation], [tail]], device=self.observed.device)
        check_ids(triple[::2], self.num_nodes, "entity")
        check_ids(triple[1], 2 * self.num_relations, "relation")
        return triple


def indexed(model: Module, observed: Data) -> TripleIndex:
    """The index of the links that a model is bound to, on its device, unless they have relations that it lacks."""
    own, given = getattr(model, "num_relations", None), sizes_of(observed)[1]
    if own is not None and (given > own or (given < own and "num_relations" in observed)):
        raise InputError(
            f"{type(model).__name__} has {own:,} relations, and this graph has {given:,}; "
            "give the graph the model's ids with model.record.align(kg)"
        )
    index = TripleIndex(observed, num_relations=own)
    return index.to(device_of(model, index.device))
