"""What a source of evidence is, and how one gets a name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from torch import Tensor
from torch.nn import Module

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph import TripleIndex
from torch_kgcr.nn.fusion.first_stage import LinkFeatures
from torch_kgcr.nn.predictors.rules.table import resize_on_load


@dataclass
class CandidateRows:
    """A batch of ``B`` questions ``(head, relation, ?)``, as an :class:`EvidenceSource` sees it.

    Attributes:
        head: The ``[B]`` heads.
        rel: The ``[B]`` relations, which may be inverses.
        logits: The first stage's ``[B, N]`` log-odds. An observed link has minus infinity.
        inputs: What the first stage computed them from, such as the predictor's ``[B, N]`` ``scores``.
        shared: A place where a source may keep, for ``features``, what it computed in ``propose``.
    """

    head: Tensor
    rel: Tensor
    logits: Tensor
    inputs: LinkFeatures
    shared: dict[str, Any] = field(default_factory=dict)


class EvidenceSource(Module):
    """One kind of evidence about a link, which a :class:`Fusion`'s reranker weighs.

    A subclass lists its ``names``, writes :meth:`features`, and gets a name from :func:`register_evidence`. Its
    constructor takes no arguments. Whatever it fits belongs in parameters or buffers, which are saved with the fusion.

    Attributes:
        names: The name of each feature. A saved fusion finds its features by these, so new ones can be added anywhere.
        name: The name of the source.
        observed: The links that it may read. It is set before :meth:`prepare` is called.
    """

    names: ClassVar[tuple[str, ...]]
    name: ClassVar[str]
    observed: TripleIndex

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(resize_on_load)  # Its tensors may get their sizes from the graph.

    def fit(self, observed: TripleIndex) -> None:
        """Learns from the links ``observed``, which exclude the holdout links. By default it learns nothing."""

    def prepare(self, scorer: Any) -> None:
        """Computes what all batches on one graph need. It runs on a copy of the source, and may set attributes.

        ``scorer.predictor`` is the fusion's predictor on that graph, and ``scorer.model`` is the fusion.
        """

    def propose(self, rows: CandidateRows) -> Iterable[tuple[Tensor, Tensor]]:
        """Yields candidates for the shortlists of ``rows``. By default it yields none.

        Each item is a pair of flat tensors: positions ``row * num_nodes + tail``, and the support for each, from 0 to
        about 1. The tails with the most support in all join those that the first stage ranks highest.
        """
        return ()

    def features(self, rows: CandidateRows, tail: Tensor) -> Tensor | Sequence[Tensor]:
        """Computes the features of the shortlisted tails.

        Args:
            rows: The ``B`` questions.
            tail: The ``[B, K]`` shortlisted tails.

        Returns:
            ``[B, K, F]`` features in the order of ``names``, or a list of ``F`` tensors that broadcast to ``[B, K]``.
        """
        raise NotImplementedError


S = TypeVar("S", bound=type[EvidenceSource])
_SOURCES: dict[str, type[EvidenceSource]] = {}


def register_evidence(name: str) -> Callable[[S], S]:
    """A class decorator that names an :class:`EvidenceSource`, so that a fusion can use it, and be saved with it.

    Args:
        name: A name without a dot, which no other source has.

    Returns:
        The decorator.
    """

    def decorate(kind: S) -> S:
        if _SOURCES.get(name, kind).__qualname__ != kind.__qualname__:  # A notebook may define a class twice.
            raise InputError(f"the name {name!r} belongs to {_SOURCES[name].__name__} already")
        kind.name = name
        _SOURCES[name] = kind
        return kind

    return decorate


def source_named(name: str) -> type[EvidenceSource]:
    """The class of a source."""
    if name not in _SOURCES:
        raise InputError(f"{unknown('evidence source', name, _SOURCES)} (import the module that registers your own)")
    return _SOURCES[name]
