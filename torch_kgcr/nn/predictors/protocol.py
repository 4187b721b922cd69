"""What the library asks of a link predictor."""

from abc import ABC, abstractmethod
from typing import Protocol, runtime_checkable

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.nn.vectors import as_real

Factors = tuple[Tensor, Tensor, Tensor]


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
        view: How the model composes entities: ``"factorization"``, ``"distance"`` or ``"prototype"``.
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
