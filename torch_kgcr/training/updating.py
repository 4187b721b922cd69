"""Going on from a trained model: with a graph's new rows, or with its held-out links."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, triples_of
from torch_kgcr.nn import Fusion, KGEModel, Rules, Solver
from torch_kgcr.nn.recipe import FusionSettings, Recipe
from torch_kgcr.nn.record import Record, record_of
from torch_kgcr.training.fusion import fit_fusion
from torch_kgcr.training.growing import grown_embedding, grown_fusion, grown_record
from torch_kgcr.training.loop import seeded
from torch_kgcr.training.measuring import as_fusion, keep, log, measured
from torch_kgcr.training.odds import fit_odds
from torch_kgcr.training.optimizer import pop_factory
from torch_kgcr.training.rules.mining import count_constants
from torch_kgcr.training.runs import recipe_of, trained_once

_CHEAP_LINKS = 100_000  # Up to here, one more training takes a few minutes at most.
_LEAST_EPOCHS, _EPOCHS_PER_NEW = 0.08, 1.5  # An update's share of the first epochs, by the share of new links.
_LEAST_RATE, _RATE_PER_NEW = 0.25, 3  # Likewise, its share of the step that Adagrad had come down to.
_SLIGHT = 0.01  # Under this share of new links the rate falls in proportion, or small updates would only overfit.


def predictor_in(start: Any) -> Any:
    """The predictor that is trained, inside any search and any fusion."""
    start = start.model if isinstance(start, Solver) else start
    return start.model if isinstance(start, Fusion) else start


def check_start(start: Any, is_solver: bool, settings: dict[str, Any]) -> None:
    """Refuses a start that is no model, and settings that would make it another."""
    if not isinstance(start, torch.nn.Module):
        raise InputError(f"start is a model, not a {type(start).__name__}; use load_model, or workflows.train")
    if not is_solver and {"architecture", "hidden_channels"} & settings.keys():
        raise InputError("--from goes on with a model as it is, so it takes no --architecture or --hidden-channels")


def updated(
    start: Any,
    kg: KnowledgeGraph,
    recipe: str | Recipe,
    seed: int,
    checkpoint: str | Path | None,
    progress: bool,
    settings: dict[str, Any],
) -> Iterator[Any]:
    """Yields a copy of ``start`` that is trained further on ``kg`` and then, if it has or gets one, its fusion."""
    old, inner = record_of(start), predictor_in(start)
    start = start.model if isinstance(start, Solver) else start
    fuses = settings.pop("fusion", None)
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
    usual = usual.changed(fusing=FusionSettings(isinstance(start, Fusion) if fuses is None else fuses, usual.joined))
    if old is not None and not (new or is_asked):
        log.info("The graph has no new training links, so the weights stay as they are. To train on, pass --epochs.")
        model.record = Record.of(kg, usual, history=list(old.history), inductive=getattr(model, "inductive", None))
        model.eval()
    else:
        chosen = _update_recipe(usual, max(new, _SLIGHT) if is_asked else new) if grows else usual
        chosen = chosen.changed(**settings | ({} if kg.val.num_edges or old is None else {"val_links": 0}))
        model = trained_once(kg, chosen.changed(fusing=FusionSettings()), model, seed, optimizer, checkpoint, progress)
    if old is not None:
        model.record = handed_on(old, model.record, kg, usual)
        model.record.updates = old.updates + update_size(new)
    model.record.recipe = model.record.recipe.changed(fusing=usual.fusing)
    yield model
    if usual.fusion and isinstance(start, Fusion):
        yield _around(start, model, kg, old)
    elif usual.fusion:
        with seeded(seed, kg.device):
            fusion = Fusion(model, kg.train, usual.max_length)
        yield fit_fusion(fusion, kg, joined=usual.joined, seed=seed, progress=progress)


def _new_share(old: Record, kg: KnowledgeGraph) -> float:
    """The share of a graph's training links that a model was not trained on."""
    return old.compare(kg).added.shape[1] / max(1, kg.train.num_edges)


def update_size(new: float) -> float:
    """How much training an update for a share of ``new`` links adds, as a share of the first training's epochs."""
    return min(1, _LEAST_EPOCHS + _EPOCHS_PER_NEW * new) * min(1, new / _SLIGHT)


def _update_recipe(recipe: Recipe, new: float) -> Recipe:
    """Few epochs, at about the size of step that Adagrad had come down to, for a share of ``new`` links."""
    epochs = max(1, round(recipe.epochs * update_size(max(new, _SLIGHT))))
    rate = min(1, _LEAST_RATE + _RATE_PER_NEW * new) * min(1, new / _SLIGHT)
    return recipe.changed(epochs=epochs, lr=recipe.lr / math.sqrt(recipe.epochs) * rate, warmup=0, alternatives=())


def earlier_links(old: Record, kg: KnowledgeGraph) -> Tensor:
    """The ``[3, E]`` links that a model has been trained on and ``kg.train`` lacks, by the graph's ids."""
    seen = old.by_ids_of(kg, old.trained_on())
    return seen[:, ~TripleIndex(kg.train).contains(*seen.to(kg.device)).cpu()]


def handed_on(old: Record, new: Record, kg: KnowledgeGraph, recipe: Recipe) -> Record:
    """The record of a further run, with what the earlier one saw and what was fitted and measured for it."""
    same = old.relations.names == kg.relations.names[: len(old.relations)]
    chose = torch.cat([new.val_links, old.by_ids_of(kg, old.val_links)], dim=1).unique(dim=1)
    calibration = grown_record(old, kg).calibration if same else {}
    record = replace(new, recipe=recipe, earlier_links=earlier_links(old, kg), val_links=chose, calibration=calibration)
    record = replace(record, solvers=deepcopy(old.solvers), all_links=old.all_links)
    if old.all_links:
        history = new.history if new.interrupted else old.history
        return replace(record, history=history, odds=old.odds, reliability=old.reliability, held_out=old.held_out)
    return record


def _around(fusion: Fusion, model: Any, kg: KnowledgeGraph, old: Record | None) -> Fusion:
    """A fusion's fitted parts around a further trained predictor. Only rules with constants are counted again."""
    new: Any = grown_fusion(fusion, model, kg)
    count_constants(new.rules, new.observed)
    new.record = replace(model.record, inductive=new.inductive)
    if old is not None:
        new.fitted_on = old.by_ids_of(kg, new.fitted_on)
        new.record.odds, new.record.reliability = old.odds, old.reliability
    return new


def with_all_links(
    model: Any, kg: KnowledgeGraph, anew: bool, seed: int, checkpoint: Path | None, progress: bool
) -> Any:
    """Measures a calibrated model, and gives one like it that was trained on every link, anew or from its weights."""
    old, inner, whole = model.record, model.model if isinstance(model, Fusion) else model, kg.pooled()
    keep(old, measured(model, kg, progress))
    best = max(old.history, key=lambda row: row["val_mrr"], default={"epoch": 1})["epoch"]
    recipe = old.recipe.changed(fusing=FusionSettings(), val_links=0, epochs=int(best))
    if not anew and isinstance(inner, KGEModel):
        recipe = _update_recipe(recipe.changed(epochs=old.recipe.epochs), max(_new_share(old, whole), _SLIGHT))
        inner = grown_embedding(inner, whole, old.recipe)  # CIBLE is built on its links.
    given = None if anew or isinstance(inner, Rules) else inner

    def trained_on(part: KnowledgeGraph, checkpoint: Path | None) -> Any:
        new, links = trained_once(part, recipe, given, seed, None, checkpoint, progress), triples_of(part.train).cpu()
        if new.record.interrupted:
            raise KeyboardInterrupt
        new.record = replace(old, links=links, val_links=links[:, :0], all_links=True, inductive=new.record.inductive)
        new.record.holdout = ()
        return _around(model, new, part, old) if isinstance(model, Fusion) else new

    if anew and whole.train.num_edges <= _CHEAP_LINKS and old.inductive != "all":
        # Scores mean more with every link that a model sees, so the odds are best fitted on one that has nearly all.
        links, generator = triples_of(whole.train), torch.Generator().manual_seed(seed + 1)
        hidden, rest = links[:, torch.randperm(links.shape[1], generator=generator, device="cpu")].tensor_split(
            [links.shape[1] // 10], dim=1
        )
        part = whole.with_splits([rest, hidden, hidden[:, :0]])
        old.odds, old.reliability = fit_odds(as_fusion(trained_on(part, None), part, seed), part, seed, progress)
    elif old.odds is None and old.inductive != "all":
        old.odds, old.reliability = fit_odds(as_fusion(model, kg, seed), kg, seed, progress)
    return trained_on(whole, checkpoint)


def as_trained(record: Record, kg: KnowledgeGraph) -> KnowledgeGraph:
    """A graph under the ids and the split that a model was just trained with."""
    kg = record.align(kg)
    return kg if record.earlier_links is None else record.resplit(kg)
