"""Training settings, and the named choices of them."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from torch_geometric.data import Data

from torch_kgcr.errors import InputError, require_positive, unknown
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn import CIBLE, CP, ComplEx, DistMult, KGEModel, RotatE, TransE
from torch_kgcr.nn.regularizers.compile import MODES

ARCHITECTURES = {kind.__name__.lower(): kind for kind in (ComplEx, DistMult, CP, TransE, RotatE, CIBLE)}
RECIPES = ("default", "plain", "n3", "dura", "compile-n", "compile-d")


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a training run, less the graph and the seed.

    Attributes:
        architecture: ``complex``, ``distmult``, ``cp``, ``transe``, ``rotate`` or ``cible``.
        hidden_channels: The rank.
        epochs: The passes over the training facts and their inverses.
        patience: Training ends after this many epochs without a better validation MRR.
        batch_size: The facts in a step, over all processes.
        tails_per_row: How many facts with one head and relation go into a batch together.
        negatives: The random entities that a step scores beside the batch's own. With 0, it scores all.
        lr: Adagrad's learning rate.
        init_scale: The deviation of the initial embeddings.
        dropout: The share of the query vector that is dropped.
        average: The model is the mean of about this last share of its training. With 0, the last step.
        n3: The weight of :class:`~torch_kgcr.nn.N3`.
        dura: The weight of :class:`~torch_kgcr.nn.DURA`.
        compile: The weight of :class:`~torch_kgcr.nn.CompilE`, which the next four are passed to.
        modes: Its modes.
        neighbors: Its neighbours a fact.
        skip_from: Its limit on a fact's neighbours.
        max_facts: Its facts a step.
        warmup: The epochs before CompilE starts. Its pull does not shrink with the embeddings, so it can flatten
            tiny ones before the data has shaped them.
        relation_weight: The weight of predicting each fact's relation as well.
        frequency_weight: From 0 to 1, how far a fact is weighted by the frequency of its tail.
        alternatives: Sets of changes to the fields above. Each is trained for a third of the epochs, as the recipe
            itself is, and the best by validation MRR goes on.
    """

    architecture: str = "complex"
    hidden_channels: int = 200
    epochs: int = 100
    patience: int | None = None
    batch_size: int = 100
    tails_per_row: int = 1
    negatives: int = 0
    lr: float = 0.1
    init_scale: float = 1e-3
    dropout: float = 0.0
    average: float = 0.0
    n3: float = 0.0
    dura: float = 0.0
    compile: float = 0.0
    modes: tuple[str, ...] = MODES
    neighbors: int = 10
    skip_from: int | None = 30
    max_facts: int | None = 128
    warmup: int = 0
    relation_weight: float = 0.0
    frequency_weight: float = 0.0
    alternatives: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise unknown("architecture", self.architecture, ARCHITECTURES)
        positive = ("hidden_channels", "epochs", "patience", "batch_size", "tails_per_row", "lr")
        require_positive(**{name: getattr(self, name) for name in positive})
        object.__setattr__(self, "alternatives", tuple(self.alternatives))
        object.__setattr__(self, "modes", (self.modes,) if isinstance(self.modes, str) else tuple(self.modes))

    def variants(self) -> list["Recipe"]:
        """This recipe and its alternatives, each by itself."""
        return list(dict.fromkeys(replace(self, alternatives=(), **changes) for changes in ({}, *self.alternatives)))

    def changed(self, **settings: Any) -> "Recipe":
        """This recipe with other settings, which hold for its alternatives too."""
        others = tuple(
            {key: value for key, value in changes.items() if key not in settings} for changes in self.alternatives
        )
        return replace(replace(self, alternatives=others), **settings)

    def build(self, train: Data) -> KGEModel:
        """A new model for the graph ``train``."""
        graph: dict[str, Any] = {"train": train} if self.architecture == "cible" else {}
        sizes = train.num_nodes, train.num_relations, self.hidden_channels
        return ARCHITECTURES[self.architecture](*sizes, self.init_scale, self.dropout, **graph)


class _Weights(NamedTuple):
    """The regulariser weights of Cui and Zhang (2024) on one graph, and what else their DURA runs change."""

    n3: float
    compile_n: dict[str, Any]
    dura: float
    compile_d: dict[str, Any]
    with_dura: dict[str, Any]


_ENTITY_MODES = ("t-hrt", "h-hrt")
_UMLS = _Weights(0.005, {"compile": 1.0}, 0.001, {"compile": 0.8}, {"lr": 0.05})
_KINSHIP_MODES = ("rt-hrt", "hr-hrt", *_ENTITY_MODES, "hr-t", "rt-h")
_KINSHIP = _Weights(
    0.05, {"compile": 0.4, "modes": _KINSHIP_MODES}, 0.005, {"compile": 0.5, "modes": "hr-rt"}, {"lr": 0.05}
)
_FB15K_237 = _Weights(0.05, {"compile": 0.2}, 0.05, {"compile": 0.1}, {})
_WN18RR = _Weights(
    0.1,
    {"compile": 0.6, "modes": _ENTITY_MODES},
    0.1,
    {"compile": 0.4, "modes": _ENTITY_MODES},
    {"frequency_weight": 0.9},
)
_SMALL_FACTS = 30_000


def make_recipe(recipe: str | Recipe, kg: KnowledgeGraph, **settings: Any) -> Recipe:
    """A named recipe for a graph, with some fields changed.

    ``default`` is our own, and goes by the graph's size and its validation links.
    The others have the regularisers and weights that the CompilE paper used on the most similar of its four graphs.
    """
    for name in settings.keys() - {field.name for field in fields(Recipe)}:
        raise unknown("training setting", name, [field.name for field in fields(Recipe)])
    if isinstance(recipe, Recipe):
        return recipe.changed(**settings)
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    settings["architecture"] = settings.get("architecture", "complex").lower()
    chosen = _default(kg) if recipe == "default" else _published(recipe, kg)
    if ARCHITECTURES.get(settings["architecture"], ComplEx).view != "factorization":
        if recipe not in ("default", "plain"):
            raise InputError(f"the recipe {recipe} needs a factorisation model; use default or plain")
        rank = min(chosen.hidden_channels, 256)
        chosen = replace(chosen, hidden_channels=rank, n3=0, dura=0, compile=0, relation_weight=0, alternatives=())
    return chosen.changed(**settings)


def _is_small(kg: KnowledgeGraph) -> bool:
    return 2 * kg.train.num_edges <= _SMALL_FACTS


def _is_sparse(kg: KnowledgeGraph) -> bool:
    return kg.train.num_edges < 5 * kg.num_nodes


def _schedule(kg: KnowledgeGraph) -> Recipe:
    """A model size and a number of steps that two cores get through in minutes."""
    facts = max(1, 2 * kg.train.num_edges)
    negatives = 0 if kg.num_nodes <= 5000 else 500
    if _is_small(kg):
        rank = 1000 if facts <= 8000 and kg.num_nodes <= 500 else 200
        return Recipe(hidden_channels=rank, epochs=min(100, max(12, 60_000 // facts)), negatives=negatives)
    rank, epochs = (
        (200, min(40, max(8, 4_000_000 // facts))) if kg.num_nodes <= 80_000 and facts <= 2_000_000 else (64, 5)
    )
    return Recipe(
        hidden_channels=rank, epochs=epochs, batch_size=500, tails_per_row=4, negatives=negatives, max_facts=64
    )


def _default(kg: KnowledgeGraph) -> Recipe:
    recipe = replace(_schedule(kg), average=0.3, warmup=1)
    if _is_small(kg):
        # How much a small graph should be regularised depends on how complete it is, which only a trial can tell.
        light = {"lr": 0.3, "n3": 0.005, "compile": 0.02, "max_facts": 16, "relation_weight": 0.0}
        papers = {"n3": 0.005, "compile": 1.0, "warmup": 0, "relation_weight": 0.0}
        return replace(recipe, n3=0.02, compile=1.5, relation_weight=0.25, alternatives=(light, papers))
    if _is_sparse(kg):
        return replace(recipe, lr=0.3, dura=0.1, compile=0.5, modes=_ENTITY_MODES)
    return replace(recipe, lr=0.2, n3=0.05, compile=0.1, relation_weight=0.25)


def _published(name: str, kg: KnowledgeGraph) -> Recipe:
    recipe = _schedule(kg)
    if _is_small(kg):
        weights = _KINSHIP if kg.num_relations == 25 and kg.num_nodes == 104 else _UMLS
        recipe = replace(recipe, hidden_channels=2 * recipe.hidden_channels, epochs=100, patience=8)
    else:
        weights = _WN18RR if _is_sparse(kg) else _FB15K_237
    n3, dura = {"n3": weights.n3}, {"dura": weights.dura} | weights.with_dura
    changes: dict[str, dict[str, Any]] = {
        "n3": n3,
        "dura": dura,
        "compile-n": n3 | weights.compile_n,
        "compile-d": dura | weights.compile_d,
    }
    return replace(recipe, **changes.get(name, {}))
