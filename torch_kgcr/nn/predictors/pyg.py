"""PyG's link predictors as scorers. They have no inverse relations, so an inverse hop scores heads."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import kge

from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.protocol import Factors, Scorer, lookups
from torch_kgcr.nn.vectors import as_real, at_least_float32, from_parts, inner_products, negative_distances


class PyGScorer(torch.nn.Module, Scorer):
    """Any of PyG's ``KGEModel``, one triple at a time. The subclasses score all tails in a matmul."""

    def __init__(self, model: kge.KGEModel) -> None:
        super().__init__()
        self.model, self.num_nodes, self.num_relations = model, model.num_nodes, model.num_relations

    def _direction(self, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """The forward relation, and 1 or -1 as a column."""
        return rel_type % self.num_relations, (1.0 - 2.0 * (rel_type >= self.num_relations))[..., None]

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        rel, sign = self._direction(rel_type)
        scores = []
        for part in chunks(len(rel) * self.num_nodes, fitting(64 * self.model.hidden_channels, rel.device)):
            cell = torch.arange(part.start, part.stop, device=rel.device)
            row, other = cell // self.num_nodes, cell % self.num_nodes
            forward, anchor = sign[row, 0] > 0, head_index[row]
            scores.append(self.model(anchor.where(forward, other), rel[row], other.where(forward, anchor)))
        return torch.cat(scores).view(len(rel), self.num_nodes)


class PyGDistMult(PyGScorer):
    """PyG's ``DistMult``."""

    @lookups
    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        head, tail = _both_ends(self.model.node_emb, head_index, tail_index)
        return head, self.model.rel_emb(rel_type % self.num_relations), tail

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return inner_products(self.translate(head_index, rel_type), self.model.node_emb.weight)


class PyGComplEx(PyGScorer):
    """PyG's ``ComplEx``. The inverse of a relation is its conjugate."""

    @lookups
    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        model, (rel, sign) = self.model, self._direction(rel_type)
        head, tail = _both_ends(
            lambda ids: from_parts(model.node_emb(ids), model.node_emb_im(ids)), head_index, tail_index
        )
        return head, from_parts(model.rel_emb(rel), sign * model.rel_emb_im(rel)), tail.conj_physical()

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        queries, model = self.translate(head_index, rel_type), self.model
        scores = inner_products(queries[:, ::2].contiguous(), model.node_emb.weight)
        return scores.add_(inner_products(queries[:, 1::2].contiguous(), model.node_emb_im.weight))


class PyGTransE(PyGScorer):
    """PyG's ``TransE``, which normalises entities."""

    view = "distance"

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        rel, sign = self._direction(rel_type)
        return F.normalize(self.model.node_emb(head_index), self.model.p_norm, -1) + sign * self.model.rel_emb(rel)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        tails = F.normalize(at_least_float32(self.model.node_emb.weight), self.model.p_norm, -1)
        return -torch.cdist(self.translate(head_index, rel_type), tails, self.model.p_norm)


class PyGRotatE(PyGScorer):
    """PyG's ``RotatE``."""

    view = "distance"

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        rel, sign = self._direction(rel_type)
        angle = sign * self.model.rel_emb(rel)
        head = from_parts(self.model.node_emb(head_index), self.model.node_emb_im(head_index))
        return as_real(head * from_parts(angle.cos(), angle.sin()))

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        tails = as_real(from_parts(self.model.node_emb.weight, self.model.node_emb_im.weight))
        return self.model.margin + negative_distances(self.translate(head_index, rel_type), tails)


def _both_ends(embed: Callable[[Tensor], Tensor], head_index: Tensor, tail_index: Tensor) -> list[Tensor]:
    """The vectors of heads and of tails, in one lookup. The gradient of each lookup is as large as its table."""
    vectors = embed(torch.cat([head_index.flatten(), tail_index.flatten()]))
    parts = zip(vectors.split([head_index.numel(), tail_index.numel()]), (head_index, tail_index), strict=True)
    return [part.view(*ids.shape, vectors.shape[1]) for part, ids in parts]


def pyg_scorer(model: kge.KGEModel) -> Scorer:
    """The adapter for ``model``. It goes by ``forward``, so a subclass that changes the score is scored as it says."""
    adapters = {
        kge.DistMult.forward: PyGDistMult,
        kge.ComplEx.forward: PyGComplEx,
        kge.TransE.forward: PyGTransE,
        kge.RotatE.forward: PyGRotatE,
    }
    return adapters.get(type(model).forward, PyGScorer)(model)
