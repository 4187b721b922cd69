"""Going on with a predictor's training once the links that were held out from it come back."""

from copy import deepcopy
from pathlib import Path

from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.nn import KGEModel
from torch_kgcr.nn.recipe import FusionSettings, Recipe
from torch_kgcr.nn.record import Record
from torch_kgcr.training.growing import grown_embedding
from torch_kgcr.training.optimizer import OptimizerFactory
from torch_kgcr.training.runs import Run, fit_predictor
from torch_kgcr.training.updating import update_recipe

# The shares of a recipe's epochs that are spent once the holdout links are back, and on each step towards all links.
AFTER_HOLDOUT, TOWARDS_ALL_LINKS = 0.4, 0.25
_AVERAGE = 0.7  # A continuation is short, so its weights are averaged over most of it.
_NEGLIGIBLE = 0.01  # On a graph of many links, this share of holdout links is not worth an epoch.
_MANY_LINKS = 1_000_000


def share_of_epochs(recipe: Recipe, share: float) -> int:
    """A share of a recipe's epochs, and at least one."""
    return max(1, round(share * recipe.epochs))


def continue_training(
    run: Run,
    kg: KnowledgeGraph,
    recipe: Recipe,
    share: float,
    is_own: bool,
    seed: int,
    optimizer: OptimizerFactory | None,
    checkpoint: Path | None,
    progress: bool,
) -> Run:
    """Gives a predictor of ``kg.train``, which has more links than it was trained on. The given one stays as it is.

    One of our embeddings goes on from its weights and its optimiser's state. Any other predictor is trained in full.

    Args:
        run: The predictor's last run. Without an optimiser's state, an embedding goes on at a low rate.
        kg: The graph.
        recipe: The settings of its whole training.
        share: The share of the recipe's epochs for which an embedding goes on.
        is_own: Whether the recipe built the predictor, so that it can build another. Otherwise a copy goes on.
        seed: The random seed.
        optimizer: The user's optimiser, if any.
        checkpoint: A file that is written after each epoch.
        progress: Whether to show a bar.

    Returns:
        The run. If Ctrl-C cuts it short, ``KeyboardInterrupt`` is raised.
    """
    model, record = run.model, run.model.record
    recipe, state = recipe.changed(fusing=FusionSettings(), alternatives=()), None
    if kg.val.num_edges == 0:
        recipe = recipe.changed(val_links=0)
    if isinstance(model, KGEModel):
        new_share = 1 - record.links.shape[1] / kg.train.num_edges
        model = grown_embedding(model, kg, recipe)  # CIBLE is built on its links.
        if new_share <= _NEGLIGIBLE and kg.train.num_edges > _MANY_LINKS and kg.val.num_edges:
            model.record = Record.of(kg, recipe)
            return Run(model, run.optimizer_state)
        if state := run.optimizer_state:
            average = _AVERAGE if recipe.average else 0.0
            recipe = recipe.changed(epochs=share_of_epochs(recipe, share), average=average, warmup=0)
        else:
            recipe = update_recipe(recipe, max(new_share, _NEGLIGIBLE))
    else:
        if kg.val.num_edges == 0:
            best = max(record.history, key=lambda row: row["val_mrr"], default={"epoch": 1})
            recipe = recipe.changed(epochs=int(best["epoch"]))
        model = None if is_own else deepcopy(model)
        if model is not None:
            model.record = None
    run = fit_predictor(kg, recipe, model, seed + (state is not None), optimizer, checkpoint, progress, state)
    if run.model.record.interrupted:
        raise KeyboardInterrupt
    return run if state else Run(run.model, {})  # A state from a lower rate would not suit the recipe's.
