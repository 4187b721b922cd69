"""The one protocol through which everything sees a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from torch_kgcr.errors import InputError

Factors = tuple[Tensor, Tensor, Tensor]
_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Scorer(ABC):
    """What the library asks of a link predictor. Wherever a relation is passed, ``r + num_relations`` is its inverse.

    A model of your own need not inherit from this class. It joins by having ``num_nodes``, ``num_relations`` and
    :meth:`score_tails` and, for the regularisers and the composite view, :meth:`factors` or :meth:`translate`.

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
        """``[B, num_nodes]``: a new tensor with the score of every tail. Higher is better."""

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        """Three real or complex vectors a triple, whose element-wise product sums to its score.

        The indices have shapes that broadcast, and each factor has its index's shape and one more dimension.
        """
        raise InputError(
            f"{self._name} is not a factorisation model: N3, DURA, CompilE and composition risk need one, "
            "such as ComplEx, DistMult or CP, or a model with a factors(head_index, rel_type, tail_index) method"
        )

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """``[B, d]``, real: each head as its relation moves it. The paper's trans(h, r)."""
        head, rel, _ = self.factors(head_index, rel_type, head_index)
        return as_real(head * rel)

    def prototype_scores(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """``[B, num_nodes]``: how well each entity stands in for the head. Under 0 it is no prototype."""
        raise InputError(f"{self._name} has no prototypes: that view is for CIBLE")

    @property
    def _name(self) -> str:
        return type(getattr(self, "model", self)).__name__


def as_real(vectors: Tensor) -> Tensor:
    """Complex vectors as real ones of twice the length. Real ones stay as they are."""
    return torch.view_as_real(vectors.resolve_conj()).flatten(-2) if vectors.is_complex() else vectors


def as_complex(vectors: Tensor) -> Tensor:
    """The inverse of :func:`as_real`."""
    return torch.view_as_complex(vectors.unflatten(-1, (-1, 2)))


def inner_products(points: Tensor, targets: Tensor) -> Tensor:
    """``points @ targets.T``. On a CPU it goes through oneDNN: on AMD, MKL is a third slower at this shape."""
    plain = points.is_cpu and points.dtype == targets.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if plain and _HAS_ONEDNN and len(points) >= 64 and len(targets) >= 4096:
        return _InnerProducts.apply(points, targets)
    return points @ targets.T


class _InnerProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, targets: Tensor) -> Tensor:
        ctx.save_for_backward(points, targets)
        return torch.ops.mkldnn._linear_pointwise(points, targets, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        points, targets = ctx.saved_tensors
        return grad @ targets if ctx.needs_input_grad[0] else None, grad.T @ points if ctx.needs_input_grad[1] else None


def negative_distances(points: Tensor, targets: Tensor) -> Tensor:
    """``[B, N]``: minus the Euclidean distance from each point to each target, in one matmul."""
    squared = torch.addmm(targets.square().sum(1), points, targets.T, alpha=-2).float()
    return -squared.add_(points.square().sum(1, keepdim=True)).clamp_(min=1e-12).sqrt()


def device_of(model: object, default: torch.device) -> torch.device:
    """Where a model's parameters live, if it has any."""
    return next((p.device for p in model.parameters()), default) if isinstance(model, Module) else default


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Runs a block without gradients, dropout or autocast, and leaves the model in the mode it had."""
    modules = [(module, module.training) for module in model.modules()] if isinstance(model, Module) else []
    for module, _ in modules:
        module.training = False
    try:
        with torch.no_grad(), torch.autocast(device_of(model, torch.device("cpu")).type, enabled=False):
            yield
    finally:
        for module, training in modules:
            module.training = training
