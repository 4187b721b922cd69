"""Recipes by name."""

from typing import Any, NamedTuple

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn.fusion.evidence.composite import IN_FUSION
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.registry import architecture_named
from torch_kgcr.training.network_presets import network_recipe
from torch_kgcr.training.solver_presets import check_settings, solver_recipe


class _Weights(NamedTuple):
    """The regulariser weights of Cui and Zhang (2024) on one graph, and what else their DURA runs change."""

    n3: float
    compile_n: dict[str, Any]
    dura: float
    compile_d: dict[str, Any]
    with_dura: dict[str, Any]


_ENTITY_MODES = ("t-hrt", "h-hrt")
_KINSHIP_MODES = ("rt-hrt", "hr-hrt", *_ENTITY_MODES, "hr-t", "rt-h")
_PAPER = {
    "umls": _Weights(0.005, {"compile": 1.0}, 0.001, {"compile": 0.8}, {"lr": 0.05}),
    "kinship": _Weights(
        0.05, {"compile": 0.4, "modes": _KINSHIP_MODES}, 0.005, {"compile": 1.0, "modes": "hr-rt"}, {"lr": 0.05}
    ),
    "fb15k-237": _Weights(0.05, {"compile": 0.2}, 0.05, {"compile": 0.1}, {}),
    "wn18rr": _Weights(
        0.1,
        {"compile": 0.6, "modes": _ENTITY_MODES},
        0.1,
        {"compile": 0.4, "modes": _ENTITY_MODES},
        {"frequency_weight": 0.9},
    ),
}
_METHODS = ("n3", "dura", "compile-n", "compile-d")
RECIPES = ("default", "quick", "plain", *_METHODS)
PRESETS = {f"{method}-{graph}": (method, graph) for graph in _PAPER for method in _METHODS}
_SMALL_FACTS = 30_000
_WITHOUT_VECTORS = ("scores", "counts", "rules", "composite")
_FOR_FACTORS: dict[str, Any] = {"n3": 0, "dura": 0, "compile": 0, "relation_weight": 0, "alternatives": ()}


def make_recipe(recipe: str | Recipe, kg: KnowledgeGraph, **settings: Any) -> Recipe:
    """A named recipe for a graph, with some settings changed.

    The rank, the epochs and the batches of every named recipe go by the graph's size.

    Args:
        recipe: A :class:`Recipe`, or a name. ``default`` is our own, which is a fusion unless the settings name an
            architecture. ``quick`` is a fusion without an embedding, around :class:`~torch_kgcr.nn.Composite`.
            ``plain`` has no regulariser. ``authors`` has the published settings of ``nbfnet``, ``ultra``,
            ``neurallp`` or ``rnnlogic``, whose default cuts an epoch short on a large graph. Of a solver, it has
            those for FB15k-237, and ``authors-nell`` those for NELL995.
            ``n3-G``, ``dura-G``, ``compile-n-G`` and ``compile-d-G`` have the weights that Cui and Zhang (2024) used on
            the graph G: ``umls``, ``kinship``, ``fb15k-237`` or ``wn18rr``. Without ``-G``, a small graph gets the
            weights of UMLS, a large and sparse one those of WN18RR, and any other those of FB15k-237.
        kg: The graph.
        settings: The settings to change, by their own names.

    Returns:
        The recipe.
    """
    if "architecture" in settings:
        settings["architecture"] = checked("architecture", settings["architecture"], str).lower()
    kind = architecture_named(settings.get("architecture", getattr(recipe, "architecture", "complex")))
    if hasattr(kind, "score_batch") and isinstance(recipe, str):
        check_settings(kind, settings)
        return solver_recipe(settings["architecture"], kg, recipe).changed(**settings)
    return recipe_for(
        recipe, kg, hasattr(kind, "factors") and getattr(kind, "view", None) in (None, "factorization"), settings
    )


def recipe_for(recipe: str | Recipe, kg: KnowledgeGraph, factorizes: bool, settings: dict[str, Any]) -> Recipe:
    """:func:`make_recipe` for a model that has factors or has none."""
    if isinstance(recipe, Recipe):
        return recipe.changed(**settings)
    if recipe not in (names := [*RECIPES, "authors", *PRESETS]):
        raise unknown("recipe", recipe, names)
    if recipe == "quick":
        return _quick(settings)
    if (network := network_recipe(settings.get("architecture"), kg, recipe)) is not None:
        return network.changed(**settings)
    if recipe == "authors":
        raise InputError(
            "the recipe authors is for nbfnet, ultra, neurallp, rnnlogic and the solvers; name one as the architecture"
        )
    chosen = _default(kg) if recipe == "default" else _published(recipe, kg)
    if not factorizes:
        if recipe not in ("default", "plain"):
            raise InputError(f"the recipe {recipe} needs a factorisation model; use default or plain")
        chosen = chosen.changed(hidden_channels=min(chosen.hidden_channels, 256), **_FOR_FACTORS)
    if recipe == "default" and "architecture" not in settings and settings.get("fusion", True):
        chosen = chosen.changed(fusion=True)
        if not (_is_small(kg) or _is_sparse(kg)):
            # The vectors are the slowest evidence, and here they add nothing to the composite weights.
            chosen = chosen.changed(evidence=_WITHOUT_VECTORS)
            if not chosen.batches.negatives:
                chosen = chosen.changed(epochs=min(30, chosen.schedule.epochs))
            elif chosen.model.hidden_channels == 200:
                chosen = chosen.changed(hidden_channels=500, epochs=max(16, chosen.schedule.epochs))
        elif _is_small(kg) and kg.num_nodes >= 1000:  # Each step reads and updates the whole table.
            chosen = chosen.changed(batch_size=400, tails_per_row=4, lr=0.2)
    return chosen.changed(**settings)


def _quick(settings: dict[str, Any]) -> Recipe:
    if settings.get("architecture", "composite") != "composite":
        raise InputError(f"the recipe quick trains no {settings['architecture']}; leave out the recipe or the model")
    return Recipe("composite", epochs=1, fusion=True, evidence=_WITHOUT_VECTORS, **IN_FUSION).changed(**settings)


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
    recipe = _schedule(kg).changed(average=0.3, warmup=1)
    if _is_small(kg):
        # How much a small graph should be regularised depends on how complete it is, which only a trial can tell.
        light = {"lr": 0.3, "n3": 0.005, "compile": 0.02, "max_facts": 16, "relation_weight": 0.0}
        papers = {"n3": 0.005, "compile": 1.0, "warmup": 0, "relation_weight": 0.0}
        return recipe.changed(n3=0.02, compile=1.5, relation_weight=0.25, alternatives=(light, papers))
    if _is_sparse(kg):
        return recipe.changed(lr=0.3, dura=0.1, compile=0.5, modes=_ENTITY_MODES)
    recipe = recipe.changed(lr=0.2, n3=0.05, compile=0.1, relation_weight=0.25)
    if recipe.batches.negatives:
        # Facts of one row share its matmul, and the lesser terms need only a sample of a batch.
        batches = {"batch_size": 1500, "tails_per_row": 8, "negatives": 1000}
        return recipe.changed(lr=0.25, max_facts=32, relation_facts=128, **batches)
    return recipe.changed(alternatives=({"n3": 0.02}, {"n3": 0.008}))


def _published(name: str, kg: KnowledgeGraph) -> Recipe:
    recipe = _schedule(kg)
    method, graph = PRESETS.get(name, (name, "umls" if _is_small(kg) else "wn18rr" if _is_sparse(kg) else "fb15k-237"))
    weights = _PAPER[graph]
    if _is_small(kg):
        recipe = recipe.changed(hidden_channels=2 * recipe.hidden_channels, epochs=100, patience=8)
    n3, dura = {"n3": weights.n3}, {"dura": weights.dura} | weights.with_dura
    changes: dict[str, dict[str, Any]] = {
        "n3": n3,
        "dura": dura,
        "compile-n": n3 | weights.compile_n,
        "compile-d": dura | weights.compile_d,
    }
    return recipe.changed(**changes.get(method, {}))


def rotate_recipe(kg: KnowledgeGraph, rank: int) -> Recipe:
    """How the RotatE model inside RNNLogic is trained, before it is frozen."""
    recipe = make_recipe("default", kg, architecture="rotate", hidden_channels=rank)
    return recipe.changed(epochs=40, optimizer="adam", lr=0.01, batch_size=256, patience=8) if _is_small(kg) else recipe
