"""Going on from a trained model with a graph's new rows."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.nn import BeamSearch, Fusion, KGEModel
from torch_kgcr.nn.recipe import FusionSettings, Recipe
from torch_kgcr.nn.record import Record, record_of
from torch_kgcr.training.growing import grown_embedding, inherit_fusion_state
from torch_kgcr.training.measuring import log
from torch_kgcr.training.optimizer import pop_factory
from torch_kgcr.training.runs import fit_predictor, recipe_of

_LEAST_EPOCHS, _EPOCHS_PER_NEW = 0.08, 1.5  # An update's share of the first epochs, by the share of new links.
_LEAST_RATE, _RATE_PER_NEW = 0.25, 3  # Likewise, its share of the step that Adagrad had come down to.
_SLIGHT = 0.01  # Under this share of new links the rate falls in proportion, or small updates would only overfit.


def predictor_in(start: Any) -> Any:
    """The predictor that is trained, inside any search and any fusion."""
    start = start.predictor if isinstance(start, BeamSearch) else start
    return start.model if isinstance(start, Fusion) else start


def fusion_in(start: Any) -> Fusion | None:
    """The fusion that a model is, or that a search was given."""
    start = start.predictor if isinstance(start, BeamSearch) else start
    return start if isinstance(start, Fusion) else None


def check_start(start: Any, is_solver: bool, settings: dict[str, Any]) -> None:
    """Refuses a start that is no model, and settings that would make it another."""
    if not isinstance(start, torch.nn.Module):
        raise InputError(f"start is a model, not a {type(start).__name__}; use load_model, or workflows.train")
    if not is_solver and {"architecture", "hidden_channels"} & settings.keys():
        raise InputError("--from goes on with a model as it is, so it takes no --architecture or --hidden-channels")


class Update(NamedTuple):
    """A predictor that was trained further, and the graph under its ids and its split."""

    model: Any
    kg: KnowledgeGraph


def update_predictor(
    start: Any,
    kg: KnowledgeGraph,
    recipe: str | Recipe,
    seed: int,
    checkpoint: str | Path | None,
    progress: bool,
    settings: dict[str, Any],
) -> Update:
    """Trains a copy of the predictor in ``start`` further on ``kg``."""
    old, inner = record_of(start), predictor_in(start)
    is_asked = bool(settings) or recipe != "default" or old is None or old.interrupted  # To train, new rows or not.
    optimizer = pop_factory(settings)
    grows, new = old is not None and isinstance(inner, KGEModel), 1.0
    if old is not None:
        kg = old.resplit(old.extended(kg) if grows else old.align(kg))
        if old.all_links:
            log.info("The model has seen all links, so it stays one for use. Any figures are from its first training.")
            kg = kg.pooled()
        new = _new_share(old, kg)
    model: Any = grown_embedding(inner, kg, old.recipe, seed) if old and grows else deepcopy(inner)
    model.record = None
    usual = old.recipe if old is not None and recipe == "default" else recipe_of(model, recipe, kg, dict(settings))
    if old is not None and not (new or is_asked):
        advice = " To train on, pass --epochs." if old.history else ""
        log.info("The graph has no new training links, so the weights stay as they are.%s", advice)
        model.record = Record.of(kg, usual, history=list(old.history), inductive=getattr(model, "inductive", None))
        model.eval()
    else:
        chosen = update_recipe(usual, max(new, _SLIGHT) if is_asked else new) if grows else usual
        chosen = chosen.changed(**settings | ({} if kg.val.num_edges or old is None else {"val_links": 0}))
        chosen = chosen.changed(fusing=FusionSettings())
        model = fit_predictor(kg, chosen, model, seed, optimizer, checkpoint, progress).model
    if old is not None:
        model.record = inherited_record(old, model.record, kg, usual)
        model.record.updates = old.updates + update_size(new)
        if old.relations.names == kg.relations.names[: len(old.relations)]:
            # With validation links, a new calibrator is fitted when one is needed.
            inherit_fusion_state(inner, model, kg, calibrator=old.all_links or not (new or is_asked))
    return Update(model, kg)


def _new_share(old: Record, kg: KnowledgeGraph) -> float:
    """The share of a graph's training links that a model was not trained on."""
    return old.compare(kg).added.shape[1] / max(1, kg.train.num_edges)


def update_size(new: float) -> float:
    """How much training an update for a share of ``new`` links adds, as a share of the first training's epochs."""
    return min(1, _LEAST_EPOCHS + _EPOCHS_PER_NEW * new) * min(1, new / _SLIGHT)


def update_recipe(recipe: Recipe, new: float) -> Recipe:
    """Few epochs, at about the size of step that Adagrad had come down to, for a share of ``new`` links."""
    epochs = max(1, round(recipe.epochs * update_size(max(new, _SLIGHT))))
    rate = min(1, _LEAST_RATE + _RATE_PER_NEW * new) * min(1, new / _SLIGHT)
    return recipe.changed(epochs=epochs, lr=recipe.lr / math.sqrt(recipe.epochs) * rate, warmup=0, alternatives=())


def earlier_links(old: Record, kg: KnowledgeGraph) -> Tensor:
    """The ``[3, E]`` links that a model has been trained on and ``kg.train`` lacks, by the graph's ids."""
    seen = old.by_ids_of(kg, old.trained_on())
    return seen[:, ~TripleIndex(kg.train).contains(*seen.to(kg.device)).cpu()]


def inherited_record(old: Record, new: Record, kg: KnowledgeGraph, recipe: Recipe) -> Record:
    """The record of a further run, with what the earlier one saw and what was tuned and measured for it."""
    chose = torch.cat([new.val_links, old.by_ids_of(kg, old.val_links)], dim=1).unique(dim=1)
    record = replace(new, recipe=recipe, earlier_links=earlier_links(old, kg), val_links=chose)
    record = replace(record, solvers=deepcopy(old.solvers), all_links=old.all_links)
    if old.all_links:
        return replace(record, history=new.history if new.interrupted else old.history, held_out=old.held_out)
    return record


def as_trained(record: Record, kg: KnowledgeGraph) -> KnowledgeGraph:
    """A graph under the ids and the split that a model was just trained with."""
    kg = record.align(kg)
    return kg if record.earlier_links is None else record.resplit(kg)
