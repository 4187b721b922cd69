"""PyKEEN's models as scorers. PyKEEN itself is never imported here."""

from typing import Any, Protocol, TypeGuard

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, triples_of
from torch_kgcr.nn.modes import device_of, evaluating
from torch_kgcr.nn.predictors.protocol import Factors, Scorer
from torch_kgcr.nn.vectors import as_real


class PyKEENModel(Protocol):
    """What every model of PyKEEN's has."""

    num_entities: int
    num_real_relations: int
    use_inverse_triples: bool

    def score_t(self, hr_batch: Tensor) -> Tensor: ...
    def score_h(self, rt_batch: Tensor) -> Tensor: ...


def is_pykeen(model: object) -> TypeGuard[PyKEENModel]:
    """Whether a model is PyKEEN's."""
    return all(hasattr(model, name) for name in ("score_t", "score_h", "num_real_relations"))


class PyKEENScorer(torch.nn.Module, Scorer):
    """Any PyKEEN model, scored as its ``predict_t`` and ``predict_h`` score, without their optional sigmoid.

    ComplEx, DistMult and CP also give factors, and TransE and RotatE a translation.
    """

    model: Any  # Only some kinds have the representations that factors are read from.

    def __init__(self, model: PyKEENModel) -> None:
        super().__init__()
        self.model, self.num_nodes, self.num_relations = model, model.num_entities, model.num_real_relations
        self.kind = type(getattr(model, "interaction", None)).__name__.removesuffix("Interaction")
        if self.kind in ("TransE", "RotatE"):
            self.view = "distance"

    def _direction(self, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """PyKEEN's internal relation, and whether the model has to score the triple backwards."""
        rel, inverse = rel_type % self.num_relations, rel_type >= self.num_relations
        return (2 * rel + inverse, torch.zeros_like(inverse)) if self.model.use_inverse_triples else (rel, inverse)

    def _lookup(self, representation: Any, index: Tensor) -> Tensor:
        return representation(indices=index.flatten()).flatten(1).unflatten(0, index.shape)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        if self.kind in ("ComplEx", "DistMult"):  # PyKEEN would broadcast to [B, N, d].
            tails = as_real(self.model.entity_representations[0](indices=None))
            return self.translate(head_index, rel_type) @ tails.T
        rel, backwards = self._direction(rel_type)
        pairs = torch.stack([head_index, rel], dim=1)
        scores = torch.empty(len(rel), self.num_nodes, device=rel.device)
        for rows, score, batch in (
            (~backwards, self.model.score_t, pairs),
            (backwards, self.model.score_h, pairs.flip(1)),
        ):
            for part in rows.nonzero()[:, 0].split(16) if rows.any() else ():
                scores[part] = score(batch[part])
        return scores

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        if self.kind not in ("ComplEx", "DistMult", "CP"):
            return super().factors(head_index, rel_type, tail_index)
        index, backwards = self._direction(rel_type)
        backwards, entities = backwards[..., None], self.model.entity_representations
        rel = self._lookup(self.model.relation_representations[0], index)
        head, tail = self._lookup(entities[0], head_index), self._lookup(entities[-1], tail_index)
        if self.kind == "CP":  # Read backwards, the head takes the table of tails.
            head = self._lookup(entities[-1], head_index).where(backwards, head)
            tail = self._lookup(entities[0], tail_index).where(backwards, tail)
        return head, rel.conj().where(backwards, rel), tail.conj()

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        if self.view != "distance":
            return super().translate(head_index, rel_type)
        index, backwards = self._direction(rel_type)
        head = self._lookup(self.model.entity_representations[0], head_index)
        rel = self._lookup(self.model.relation_representations[0], index)
        if self.kind == "TransE":
            return head + (-rel).where(backwards[..., None], rel)
        return as_real(head * rel.conj().where(backwards[..., None], rel))


def check_numbering(model: object, kg: KnowledgeGraph) -> None:
    """Refuses a PyKEEN model that knows the training links better with their names numbered in sorted order.

    That is how PyKEEN numbers names, and its models do not keep them, so only their scores can tell.
    """
    if not is_pykeen(model) or model.num_entities != kg.num_nodes or not kg.train.num_edges:
        return
    if (pykeens := kg.sort_names()) is kg:
        return
    chosen = slice(None, None, max(1, kg.train.num_edges // 200))
    shares = []
    with evaluating(model):
        for graph in (kg, pykeens):
            head, rel, tail = triples_of(graph.train)[:, chosen].to(device_of(model, kg.device))
            rows = (PyKEENScorer(model).score_tails(*row) for row in zip(head.split(16), rel.split(16), strict=True))
            pairs = zip(rows, tail[:, None].split(16), strict=True)
            shares.append(torch.cat([(row < row.gather(1, own)).float().mean(1) for row, own in pairs]))
    gain = shares[1] - shares[0]  # In the share of entities that each true tail beats.
    if gain.mean() > 4 * gain.std() / len(gain) ** 0.5:
        raise InputError(
            "this PyKEEN model has other ids than the graph: PyKEEN numbers names in sorted order, and read_graph by "
            "first appearance; use kg.sort_names(), or read_graph of the model's PyKEEN dataset"
        )
