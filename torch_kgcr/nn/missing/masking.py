"""Keeping a solver from predicting links that were deleted from the graph, which its model may have memorised."""

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.graph import TripleIndex
from torch_kgcr.nn.binding import sharing_parameters
from torch_kgcr.nn.fusion.fusion import Fusion
from torch_kgcr.nn.predictors.adapt import as_scorer
from torch_kgcr.nn.predictors.protocol import Scorer
from torch_kgcr.nn.solvers.protocol import Solver


def masked(model: Any, links: TripleIndex) -> Any:
    """A predictor, or a fusion or a search around one, in which ``links`` have the lowest score of their rows.

    The given model stays as it is. A learned solver has no scores of links, and is returned unmasked.
    """
    if len(links.tails) == 0 or (isinstance(model, Solver) and model.learns):
        return model
    if not isinstance(model, Solver | Fusion):
        return _Masked(model, links)
    twin = sharing_parameters(model)
    if hasattr(model, "model"):
        twin.model = masked(model.model, links)
    return twin


class _Masked(Module):
    def __init__(self, model: Any, links: TripleIndex) -> None:
        super().__init__()
        self.model, self.links = model, links

    def bind(self, observed: Data) -> "_MaskedScorer":
        return _MaskedScorer(as_scorer(self.model, observed), self.links)


class _MaskedScorer:
    """A scorer with other scores for some links. Its sizes and its factors are the scorer's own."""

    def __init__(self, scorer: Scorer, links: TripleIndex) -> None:
        self.scorer, self.links = scorer, links

    def __getattr__(self, name: str) -> Any:
        return getattr(self.scorer, name)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        scores = self.scorer.score_tails(head_index, rel_type)
        row, tail = self.links.lookup(head_index, rel_type)
        return scores.index_put_((row, tail), scores.amin(1)[row])
