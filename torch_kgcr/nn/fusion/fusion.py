"""The Fusion model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict
from torch_geometric.data import Data

from torch_kgcr.errors import unknown
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.edges import sizes_of
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.fusion.calibrator import Calibrator
from torch_kgcr.nn.fusion.evidence import DEFAULT_SOURCES
from torch_kgcr.nn.fusion.evidence.source import source_named
from torch_kgcr.nn.fusion.first_stage import FirstStage
from torch_kgcr.nn.fusion.reranker import Reranker
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.predictors.adapt import as_scorer, check_sizes, sizes_known, unwrapped
from torch_kgcr.nn.predictors.protocol import Factors, Predictor, Scorer, indexed
from torch_kgcr.nn.predictors.reasons import Reason
from torch_kgcr.nn.predictors.rules.rules import Rules
from torch_kgcr.nn.predictors.rules.table import resize_on_load
from torch_kgcr.nn.registry import register


@register("fusion")
class Fusion(Module, Scorer):
    r"""A link predictor, rules and other evidence in one calibrated probability. It holds all that was fitted for that.

    The first stage, a logistic regression, gives every tail a logit from the predictor's score and from counts. The
    reranker, a small network, then corrects the 96 best tails and the 32 best that the sources of evidence propose.
    The :class:`Calibrator` turns the result into a probability.

    A score is the log-odds that a link is missing from the graph, if one link in ten is. An observed link scores just
    above the best other tail of its row. A new fusion ranks as its predictor does, until
    :func:`~torch_kgcr.training.fit_fusion` fits it. The predictor's own attributes, such as ``node_emb``, can be read
    through the fusion, and the regularisers and the composite view see its factors.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        train: The links that it reads, until :meth:`bind` gives it others.
        max_length: The most atoms in a rule. By default 2, or 5 where entities have under 5 links each.
        rerank_beams: Whether a solver reranks the rows of a beam, and not only those of anchors. That makes a row
            about three times as slow, and gains more than a wider beam does.
        evidence: The names of its :class:`EvidenceSource` classes, or a dictionary from those to the names of the
            features to use. By default ``scores``, ``counts``, ``vectors``, ``rules`` and ``composite``. With none,
            nothing reranks.

    Attributes:
        model: The predictor.
        rules: The rules.
        evidence: The names of the reranker's features, by source.
        calibrator: Its :class:`Calibrator`.
        trust: The blend weight, which validation links choose: 0 for the predictor's ranking, and 1 for the reranker's.
        fitted_on: The ``[3, E]`` validation links that it was fitted on, if any. It cannot be measured on those.

    Example:
        >>> from torch_geometric.nn import DistMult
        >>> from torch_kgcr import read_graph
        >>> kg = read_graph("umls")
        >>> fusion = Fusion(DistMult(kg.num_nodes, kg.num_relations, 8), kg.train)
        >>> fusion.probabilities(torch.tensor([0]), torch.tensor([1])).shape
        torch.Size([1, 135])
    """

    trust: Tensor
    fitted_on: Tensor

    def __init__(
        self,
        model: Predictor,
        train: Data,
        max_length: int | None = None,
        rerank_beams: bool = True,
        evidence: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__()
        nodes, relations = sizes_of(train, num_relations=getattr(train, "num_relations", sizes_known(model)[1]))
        check_sizes(model, nodes, relations)
        model = unwrapped(model)
        self.num_relations, self.max_length, self.rerank_beams = relations, max_length, rerank_beams is not False
        self.evidence = feature_names(evidence)
        self.inductive = "but constants" if getattr(model, "inductive", None) else None
        self.num_nodes = None if self.inductive else nodes  # type: ignore[assignment]
        num_features = sum(map(len, self.evidence.values()))
        with device_of(model, train.edge_index.device):
            self.rules = Rules(relations, max_length or 3)
            self.first_stage = FirstStage(relations)
            self.sources = ModuleDict({name: source_named(name)() for name in self.evidence})
            self.reranker = Reranker(relations, num_features) if num_features else None
            self.calibrator = Calibrator(relations)
            self.register_buffer("trust", torch.zeros(()))
            self.register_buffer("fitted_on", torch.empty(3, 0, dtype=torch.long))
        self.model: Any = model  # It comes late, since any attribute that the fusion lacks is looked up in it.
        self.observed = indexed(self, train)
        self.register_load_state_dict_pre_hook(resize_on_load)
        self._kept: list[BoundFusion] | None = None

    def fitted_state(self) -> dict[str, Tensor]:
        """Returns the ``state_dict`` without the predictor's."""
        return {name: value for name, value in self.state_dict().items() if not name.startswith("model.")}

    def load_fitted(self, state: Mapping[str, Tensor]) -> None:
        """Loads a ``state`` from :meth:`fitted_state`, or a part of one."""
        self.load_state_dict(state, strict=False)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "model":
                raise
            if name in ("test", "reset_parameters"):
                raise AttributeError(f"a Fusion has no {name}; its predictor's is fusion.model.{name}") from None
            return getattr(self.model, name)

    @property
    def view(self) -> str:  # type: ignore[override]
        """The predictor's."""
        return self._inner().view

    def _inner(self) -> Scorer:
        return as_scorer(self.model, self.observed.data() if hasattr(self.model, "bind") else None)

    def bind(self, observed: Data) -> BoundFusion:
        """Returns the scorer that reads the links ``observed``."""
        check_sizes(self, sizes_of(observed)[0], None)
        return self.bound(indexed(self, observed))

    def bound(self, index: TripleIndex | None = None) -> BoundFusion:
        """Returns the scorer that reads an ``index``, or else ``train``."""
        index = self.observed if index is None else index
        if self._kept is None or torch.is_grad_enabled():
            return BoundFusion(self, index)
        for scorer in self._kept:
            if all(map(torch.equal, scorer.observed.buffers(), index.buffers())):
                return scorer
        self._kept.append(BoundFusion(self, index))
        return self._kept[-1]

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Returns a context in which the parameters must not change, so that a row is reranked only once."""
        outer, self._kept = self._kept, self._kept or []
        try:
            yield
        finally:
            self._kept = outer

    def score_tails(self, head_index: Tensor, rel_type: Tensor, candidates: Tensor | None = None) -> Tensor:
        """Returns the log-odds of all tails or of some ``candidates``, for ``head_index`` and ``rel_type``."""
        scores = self.bound().score_tails(head_index, rel_type)
        return scores if candidates is None else scores[:, candidates]

    def probabilities(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the calibrated probabilities of all tails of ``head_index`` and ``rel_type``, and 0 if observed."""
        return self.bound().probabilities(head_index, rel_type)

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the log-odds of the triples of ``head_index``, ``rel_type`` and ``tail_index``, which broadcast."""
        scorer, (head, rel, tail) = self.bound(), torch.broadcast_tensors(head_index, rel_type, tail_index)
        keys, row = self.observed.key(head, rel).unique(return_inverse=True)
        scores = torch.zeros_like(row, dtype=torch.float32)
        for part in chunks(len(keys), fitting(16 * scorer.num_nodes, keys.device)):
            own = (row >= part.start) & (row < part.stop)
            scores[own] = scorer.score_tails(*self.observed.split_key(keys[part]))[row[own] - part.start, tail[own]]
        return scores

    def reasons(self, head: int, relation: int, tail: int, top: int = 5) -> list[Reason]:
        """Returns the ``top`` rules that predict the link of ``head``, ``relation`` and ``tail``, with groundings."""
        return self.bound().reasons(head, relation, tail, top)

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        return self._inner().factors(head_index, rel_type, tail_index)

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self._inner().translate(head_index, rel_type)

    def prototype_scores(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self._inner().prototype_scores(head_index, rel_type)


def feature_names(evidence: Sequence[str] | Mapping[str, Sequence[str]] | None) -> dict[str, list[str]]:
    """The features of each source, for the argument ``evidence`` of a fusion. An unknown name is refused."""
    evidence = [source.name for source in DEFAULT_SOURCES] if evidence is None else evidence
    found = {}
    for source in [evidence] if isinstance(evidence, str) else evidence:
        offered = source_named(source).names
        found[source] = list(evidence[source] if isinstance(evidence, Mapping) else offered)
        for name in set(found[source]) - set(offered):
            raise unknown(f"feature of the evidence source {source}", name, offered)
    return found
