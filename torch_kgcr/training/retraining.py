"""When a model cannot be updated for a changed graph, and how it is trained anew instead."""

import logging
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Vocabulary
from torch_kgcr.nn import KGEModel, Rules, Solver
from torch_kgcr.nn.changes import GraphChange
from torch_kgcr.nn.recipe import Recipe
from torch_kgcr.nn.record import Record
from torch_kgcr.nn.registry import name_of, settings_of
from torch_kgcr.training.presets import make_recipe
from torch_kgcr.training.updating import fusion_in, predictor_in, update_size

log = logging.getLogger("torch_kgcr")
_MOST_NEW = 0.3  # With a larger share of new links, a fusion's rules and calibration are out of date.
_FEW_LINKS = 10  # Fewer new links than this say nothing about a relation.


class Retraining(NamedTuple):
    """The arguments of a training run that takes the place of an update."""

    kg: KnowledgeGraph
    recipe: str | Recipe
    all_links: bool
    settings: dict[str, Any]


def retraining(
    start: Any, old: Record, kg: KnowledgeGraph, recipe: str | Recipe, solver: str | None, settings: dict[str, Any]
) -> Retraining | None:
    """Compares a model with the graph that it is to go on with. Returns how to train anew, or ``None`` to update it.

    Args:
        start: The model.
        old: Its record.
        kg: The graph. One that the model cannot go on with is refused.
        recipe: The recipe that the update was given.
        solver: The name of the solver that is to be trained, if it is no link predictor.
        settings: The settings that the update was given.
    """
    change = old.compare(kg.pooled() if old.all_links else kg)
    change.check(bool(old.inductive))
    model = start if solver else predictor_in(start)
    if (reason := _reason(model, old, change, kg, bool(solver))) is None:
        return None
    if solver and not isinstance(start, Solver):
        log.info("%s The solver is trained anew, and does not start from that model.", reason)
        return Retraining(kg, recipe, False, settings)

    own = _own_recipe(model, old, kg, reason)
    fuses = settings.get("fusion")
    fuses = fusion_in(start) is not None if fuses is None else fuses
    log.info("%s The model is trained anew, by the recipe of its first training.", reason)
    if unused := sorted(settings.keys() - {"fusion"}) + ([] if recipe == "default" else ["recipe"]):
        log.info("These were given for an update, and are not used: %s.", ", ".join(unused))
    own = own.changed(fusing=replace(own.fusing, fusion=fuses))
    if solver:  # Its training queries may be by the graph's ids.
        return Retraining(kg, own, False, {})
    holds_none_out = kg.val.num_edges + kg.test.num_edges == 0
    return Retraining(_in_the_models_order(old, kg), own, old.all_links or holds_none_out, {})


def _reason(model: Any, old: Record, change: GraphChange, kg: KnowledgeGraph, for_solver: bool) -> str | None:
    """Why an update would be wrong, in a sentence."""
    added, deleted = change.added.shape[1], change.memorised.shape[1]
    if isinstance(model, Rules):
        return "The graph has changed, and rules are counted on all its links." if added or deleted else None
    if deleted and not old.inductive:
        return f"The graph lacks {deleted:,} of the model's training links, and further training cannot unlearn them."
    if for_solver or not isinstance(model, KGEModel) or not added:
        return None  # Any other model trains on in full.

    new = torch.bincount(change.added[1], minlength=kg.num_relations).cpu()
    relation_ids = new.new_tensor(old.relations.ids_of(kg.relations, -1))
    before = torch.bincount(old.links[1], minlength=len(old.relations))[relation_ids] * (relation_ids >= 0)
    if unseen := ((new > 0) & (before == 0)).nonzero()[:, 0].tolist():
        return f"The relation {kg.relations.label(unseen[0])!r} is new, and nothing is calibrated for it."
    shares = new / (new + before).clamp(min=1) * (new >= _FEW_LINKS)
    if shares.max() > _MOST_NEW:
        return f"Of the links of {kg.relations.label(int(shares.argmax()))!r}, {float(shares.max()):.0%} are new."
    if old.updates + update_size(added / (added + change.kept)) > update_size(_MOST_NEW):
        return "With this update, the model would have moved too far from its calibration."
    return None


def _own_recipe(model: Any, old: Record, kg: KnowledgeGraph, reason: str) -> Recipe:
    """The recipe that makes a model like this one. For one from a user's own loop, the default for its class."""
    refusal = InputError(f"{reason} No recipe builds this {type(model).__name__}, so train a new one without a start")
    if name_of(model) != old.recipe.architecture:
        raise refusal
    if isinstance(model, Rules):
        return old.recipe.changed(max_length=model.max_length)
    own = settings_of(model)
    sizes = {name: own[name] for name in asdict(old.recipe.model).keys() & own.keys()}
    recipe = old.recipe if old.history else make_recipe("default", kg, architecture=old.recipe.architecture)
    recipe = recipe.changed(**sizes)
    with torch.random.fork_rng([]):
        if settings_of(recipe.build(kg.train)) != own:
            raise refusal
    return recipe


def _in_the_models_order(old: Record, kg: KnowledgeGraph) -> KnowledgeGraph:
    """A graph with the model's display names, in which the names that the model has come first and in its order."""

    def ordered(own: Vocabulary, names: Vocabulary) -> Vocabulary:
        kept = [name for name in own if name in names]
        return Vocabulary([*kept, *(name for name in names if name not in own)], own.kind, names.strings)

    kg = old.describe(kg)
    return kg.renumber(ordered(old.entities, kg.entities), ordered(old.relations, kg.relations))
