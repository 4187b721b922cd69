"""Any model as a scorer."""

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data
from torch_geometric.nn.kge import KGEModel

from torch_kgcr.errors import InputError
from torch_kgcr.graph import to_data, triples_of
from torch_kgcr.graph.edges import sizes_of
from torch_kgcr.nn.predictors.protocol import Predictor, Scorer
from torch_kgcr.nn.predictors.pyg import pyg_scorer
from torch_kgcr.nn.predictors.pykeen import PyKEENScorer, is_pykeen
from torch_kgcr.nn.vectors import at_least_float32


class _OwnScorer(Module, Scorer):
    """A user's scorer, with the model that it came from. The methods that it lacks keep their defaults."""

    def __init__(self, scorer: Any, model: object) -> None:
        super().__init__()
        self.model, self.scorer = model, scorer
        self.num_nodes, self.num_relations = scorer.num_nodes, scorer.num_relations
        if hasattr(scorer, "translate") and not hasattr(scorer, "factors"):
            self.view = "distance"
        for name in ("factors", "translate", "prototype_scores", "as_logits", "view"):
            if hasattr(scorer, name):
                setattr(self, name, getattr(scorer, name))

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        scores = self.scorer.score_tails(head_index, rel_type)
        if scores.shape != (len(head_index), self.num_nodes):
            raise InputError(f"score_tails gave shape {list(scores.shape)}, not [{len(head_index)}, {self.num_nodes}]")
        return at_least_float32(scores).clone()  # Callers overwrite scores, and these may be a view of the model's.


def unwrapped(model: Predictor) -> Any:
    """The model inside ``torch.compile`` and ``DistributedDataParallel``, which wrap only its ``forward``."""
    while isinstance(model, DistributedDataParallel) or type(model).__name__ == "OptimizedModule":
        model = next(model.children())  # type: ignore[union-attr]
    return model


def as_scorer(model: Predictor, observed: Data | None = None) -> Scorer:
    """One of our models, PyG's, PyKEEN's or your own, as a :class:`Scorer`.

    Args:
        model: The link predictor.
        observed: The links to bind a model to, if it reads the graph. Of a ``Data`` with masks, the training links.

    Returns:
        A scorer that shares the model's parameters, its device and its training mode.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import DistMult
        >>> scorer = as_scorer(DistMult(num_nodes=5, num_relations=2, hidden_channels=8))
        >>> scorer.score_tails(torch.tensor([0]), torch.tensor([1 + 2])).shape  # The inverse of relation 1.
        torch.Size([1, 5])
    """
    scorer = model = unwrapped(model)
    if hasattr(model, "score_batch") and not model.learns:  # type: ignore[union-attr]
        raise InputError(f"{type(model).__name__} is a solver, and a link predictor is needed; pass solver.model")
    graph = None
    if hasattr(model, "bind") and observed is not None:
        num_nodes, num_relations = sizes_of(observed)
        graph = to_data(triples_of(observed), num_nodes, max(num_relations, sizes_known(model)[1] or 0))
        scorer = model.bind(graph)
    if isinstance(scorer, Scorer) and (scorer is model or hasattr(scorer, "observed")):
        return scorer
    if all(hasattr(scorer, name) for name in ("score_tails", "num_nodes", "num_relations")):
        adapter = _OwnScorer(scorer, model)
        adapter.observed = graph  # type: ignore[assignment]
        return adapter
    if isinstance(scorer, KGEModel):
        return pyg_scorer(scorer)
    if is_pykeen(scorer):
        return PyKEENScorer(scorer)
    if hasattr(scorer, "bind"):
        raise InputError(f"{type(model).__name__} reads the graph, and has none here; pass model.bind(observed)")
    raise InputError(
        f"cannot score links with {type(scorer).__name__}: use a model of ours, PyG's or PyKEEN's, "
        "or give it num_nodes, num_relations and score_tails(head_index, rel_type)"
    )


def sizes_known(model: Predictor) -> tuple[int | None, int | None]:
    """The numbers of entities and relations that a model is made for. One that reads the graph may have neither."""
    sized = model if hasattr(unwrapped(model), "bind") else as_scorer(model)
    free = getattr(sized, "inductive", None) if hasattr(sized, "score_batch") else None  # Those are its last graph's.
    return (
        None if free else getattr(sized, "num_nodes", None),
        None if free == "all" else getattr(sized, "num_relations", None),
    )


def check_sizes(model: Predictor, num_nodes: int, num_relations: int | None) -> None:
    """Refuses a model that was made for a graph of another size."""
    nodes, relations = sizes_known(model)
    if nodes not in (None, num_nodes) or (num_relations is not None and relations not in (None, num_relations)):
        own, given = (
            " and ".join(
                f"{size:,} {kind}" for size, kind in zip(sizes, ("entities", "relations"), strict=True) if size
            )
            for sizes in ((nodes, relations), (num_nodes, num_relations))
        )
        raise InputError(f"the model is from another graph: it has {own}, and this graph has {given}")


def scorer_for(model: Predictor, observed: Data) -> Scorer:
    """:func:`as_scorer`, unless the model was made for a graph of another size."""
    sizes = sizes_of(observed)[0], getattr(observed, "num_relations", None)
    check_sizes(model, *sizes)
    scorer = as_scorer(model, observed)
    check_sizes(scorer, *sizes)
    return scorer
