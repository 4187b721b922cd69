"""The recipes of the predictors that are no embeddings."""

import torch

from torch_kgcr.graph import KnowledgeGraph, triples_of
from torch_kgcr.graph.edges import pair_keys
from torch_kgcr.nn.recipe import Recipe

_WORK_PER_EPOCH = 1e8  # Entities, and tenths of links, that an epoch's rows may visit: a few minutes on a CPU.


def network_recipe(architecture: str | None, kg: KnowledgeGraph, name: str) -> Recipe | None:
    """The authors' settings of an architecture or, by default, those within a CPU's reach. ``None`` if it has none.

    An epoch here takes each link in both directions, so it is two of NBFNet's and ULTRA's.
    """
    if name not in ("default", "plain", "authors"):
        return None
    if architecture == "nbfnet":
        # The authors' two configurations: FB15k-237 has many relations, and none of its held-out pairs is joined.
        many = kg.num_relations > 20
        recipe = Recipe(hidden_channels=32, dependent=many, hide_pairs=_never_joined(kg), binary=True, negatives=32)
        recipe = recipe.changed(temperature=0.5 if many else 1.0, batch_size=64 if many else 32, lr=5e-3, epochs=10)
    elif architecture == "ultra":
        recipe = Recipe(hidden_channels=64, binary=True, negatives=256, batch_size=16, lr=5e-4, epochs=3)
    elif architecture == "neurallp":
        recipe = Recipe(hidden_channels=128, batch_size=64, lr=1e-3, epochs=10)
    elif architecture == "rnnlogic":
        recipe = Recipe(hidden_channels=16, batch_size=32, lr=5e-3, epochs=5, average=0.3)
    else:
        return Recipe(epochs=1) if architecture in ("rules", "composite") else None
    recipe = recipe.changed(optimizer="adamw" if architecture == "ultra" else "adam")
    if name == "authors":
        return recipe
    rows = _WORK_PER_EPOCH / (kg.num_nodes + kg.train.num_edges / 10)
    rows *= {"nbfnet": 0.5, "ultra": 0.25}.get(architecture, 10)
    steps = max(1, int(rows / recipe.batches.batch_size))
    if steps * recipe.batches.batch_size >= 2 * kg.train.num_edges:
        return recipe
    return recipe.changed(max_steps=steps, val_links=max(50, int(rows / 8)))


def _never_joined(kg: KnowledgeGraph) -> bool:
    """Whether the split avoids validation links between entities that train joins, though train has such links."""
    train, val = (pair_keys(triples_of(links), kg.num_nodes) for links in (kg.train, kg.val))
    repeated = 1 - len(train.unique()) / max(1, len(train))
    return bool(torch.isin(val, train).sum() < 0.1 * repeated * len(val))
