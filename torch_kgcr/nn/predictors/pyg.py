"""PyG's link predictors as scorers. They have no inverse relations, so an inverse hop scores heads."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import kge

from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.protocol import Factors, Scorer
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

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        model = self.model
        return model.node_emb(head_index), model.rel_emb(rel_type % self.num_relations), model.node_emb(tail_index)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return inner_products(self.translate(head_index, rel_type), self.model.node_emb.weight)


class PyGComplEx(PyGScorer):
    """PyG's ``ComplEx``. The inverse of a relation is its conjugate."""

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        model, (rel, sign) = self.model, self._direction(rel_type)
        return (
            from_parts(model.node_emb(head_index), model.node_emb_im(head_index)),
            from_parts(model.rel_emb(rel), sign * model.rel_emb_im(rel)),
            from_parts(model.node_emb(tail_index), -model.node_emb_im(tail_index)),
        )

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        queries, model = self.translate(head_index, rel_type), self.model
        scores = inner_products(queries[:, ::2].contiguous(), model.node_emb.weight)
        return scores.addmm_(queries[:, 1::2].to(scores.dtype), model.node_emb_im.weight.T.to(scores.dtype))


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


def pyg_scorer(model: kge.KGEModel) -> Scorer:
    """The adapter for ``model``. It goes by ``forward``, so a subclass that changes the score is scored as it says."""
    adapters = {
        kge.DistMult.forward: PyGDistMult,
        kge.ComplEx.forward: PyGComplEx,
        kge.TransE.forward: PyGTransE,
        kge.RotatE.forward: PyGRotatE,
    }
    return adapters.get(type(model).forward, PyGScorer)(model)
