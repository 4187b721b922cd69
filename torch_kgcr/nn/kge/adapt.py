"""Any model as a scorer."""

from typing import Any

from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from torch_kgcr.errors import InputError
from torch_kgcr.nn.kge.pyg import pyg_scorer
from torch_kgcr.nn.kge.pykeen import PyKEENScorer
from torch_kgcr.nn.kge.scorer import Scorer


class _OwnScorer(Scorer):
    """A user's model. The methods that it lacks keep their defaults."""

    def __init__(self, model: Any) -> None:
        self.model, self.num_nodes, self.num_relations = model, model.num_nodes, model.num_relations
        if hasattr(model, "translate") and not hasattr(model, "factors"):
            self.view = "distance"
        for name in ("factors", "translate", "prototype_scores", "view"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        scores = self.model.score_tails(head_index, rel_type)
        if scores.shape != (len(head_index), self.num_nodes):
            raise InputError(f"score_tails gave shape {list(scores.shape)}, not [{len(head_index)}, {self.num_nodes}]")
        return scores.clone()  # Callers overwrite scores, and these may be a view of the model's own tensors.


def as_scorer(model: Any) -> Scorer:
    """One of our models, PyG's, PyKEEN's or your own, as a :class:`Scorer` that shares its parameters."""
    if isinstance(model, Scorer):
        return model
    if all(hasattr(model, name) for name in ("score_tails", "num_nodes", "num_relations")):
        return _OwnScorer(model)
    if isinstance(model, KGEModel):
        return pyg_scorer(model)
    if all(hasattr(model, name) for name in ("score_t", "score_h", "num_real_relations")):
        return PyKEENScorer(model)
    raise InputError(
        f"cannot score links with {type(model).__name__}: use a model of ours, PyG's or PyKEEN's, "
        "or give it num_nodes, num_relations and score_tails(head_index, rel_type)"
    )


def scorer_for(model: Any, num_nodes: int, num_relations: int | None) -> Scorer:
    """:func:`as_scorer`, unless the model was made for a graph of another size."""
    scorer = as_scorer(model)
    if scorer.num_nodes != num_nodes or num_relations not in (None, scorer.num_relations):
        raise InputError(
            f"the model is from another graph: it has {scorer.num_nodes:,} entities and {scorer.num_relations:,} "
            f"relations, and this graph has {num_nodes:,}"
            + (f" and {num_relations:,}" if num_relations else " entities")
        )
    return scorer
