"""Going on from a trained model: with a graph's new rows, or with its held-out links."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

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
from torch_kgcr.training.rules.mining import add_relations, count_constants
from torch_kgcr.training.runs import recipe_of, trained_once

_CHEAP_LINKS = 100_000  # Up to here, one more training takes a few minutes at most.
_NEW_SHARE = 0.3  # With more new links than this, a fusion's rules and weights are out of date.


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
    if {"architecture", "hidden_channels"} & settings.keys():
        raise InputError("--from goes on with a model as it is, so it takes no --architecture or --hidden-channels")
    if not isinstance(start, torch.nn.Module):
        raise InputError(f"start is a model, not a {type(start).__name__}; use load_model, or workflows.train")
    old, start = record_of(start), start.model if isinstance(start, Solver) else start
    inner, fuses = (start.model if isinstance(start, Fusion) else start), settings.pop("fusion", None)
    optimizer = pop_factory(settings)
    model: Any = Rules(kg.num_relations, start.max_length).to(kg.device) if isinstance(start, Rules) else None
    if old is not None:  # Rules are counted anew, so any ids do for them.
        kg = old.resplit(kg if model else old.extended(kg) if isinstance(inner, KGEModel) else old.align(kg))
        kg = kg.pooled() if old.all_links else kg
        if old.all_links:
            log.info(
                "The model has seen all links, so it stays one for use. Any figures are those of its first training."
            )
    grows = old is not None and isinstance(inner, KGEModel)
    model = grown_embedding(inner, kg, old.recipe, seed) if old and grows else model or deepcopy(inner)
    model.record = None
    usual = old.recipe if old is not None and recipe == "default" else recipe_of(model, recipe, kg, dict(settings))
    usual = usual.changed(fusing=FusionSettings(isinstance(start, Fusion) if fuses is None else fuses, usual.joined))
    chosen = _gently(usual, old, kg) if old and grows else usual
    chosen = chosen.changed(**settings | ({} if kg.val.num_edges or old is None else {"val_links": 0}))
    model = trained_once(kg, chosen.changed(fusing=FusionSettings()), model, seed, optimizer, checkpoint, progress)
    if old is not None:
        model.record = handed_on(old, model.record, kg, usual)
    model.record.recipe = model.record.recipe.changed(fusing=usual.fusing)
    yield model
    if usual.fusion and isinstance(start, Fusion):
        yield _around(start, model, kg, old, seed)
    elif usual.fusion:
        with seeded(seed, kg.device):
            fusion = Fusion(model, kg.train, usual.max_length)
        yield fit_fusion(fusion, kg, joined=usual.joined, seed=seed, progress=progress)


def _gently(recipe: Recipe, old: Record, kg: KnowledgeGraph) -> Recipe:
    """Few epochs, at about the size of step that Adagrad had come down to."""
    new = 1 - float(TripleIndex(kg.train).contains(*old.links.to(kg.device)).sum()) / kg.train.num_edges
    if 2 * (1 - new) * kg.train.num_edges < old.links.shape[1]:
        log.info("The graph lacks most of the model's links. It should have the old rows as well as the new ones.")
    if new > _NEW_SHARE:
        log.info("%.0f%% of the training links are new, so training anew may give a better model.", 100 * new)
    epochs, rate = max(1, round(recipe.epochs * min(1, 0.08 + 1.5 * new))), recipe.lr / math.sqrt(recipe.epochs)
    return recipe.changed(epochs=epochs, lr=rate * min(1, 0.25 + 3 * new), warmup=0, alternatives=())


def handed_on(old: Record, new: Record, kg: KnowledgeGraph, recipe: Recipe) -> Record:
    """The record of a further run, with what the earlier one saw and what was fitted and measured for it."""
    seen, same = old.by_ids_of(kg, old.trained_on()), old.relations.names == kg.relations.names[: len(old.relations)]
    earlier = seen[:, ~TripleIndex(kg.train).contains(*seen.to(kg.device)).cpu()]
    chose = torch.cat([new.val_links, old.by_ids_of(kg, old.val_links)], dim=1).unique(dim=1)
    calibration = grown_record(old, kg).calibration if same else {}
    record = replace(new, recipe=recipe, earlier_links=earlier, val_links=chose, calibration=calibration)
    record = replace(record, solvers=deepcopy(old.solvers), all_links=old.all_links)
    if old.all_links:
        history = new.history if new.interrupted else old.history
        return replace(record, history=history, odds=old.odds, reliability=old.reliability, held_out=old.held_out)
    return record


def _around(fusion: Fusion, model: Any, kg: KnowledgeGraph, old: Record | None, seed: int) -> Fusion:
    """A fusion's fitted parts around a further trained predictor. Only rules with constants are counted again."""
    new: Any = grown_fusion(fusion, model, kg)
    if kg.num_relations > fusion.num_relations:
        add_relations(new.rules, new.observed, fusion.num_relations, seed)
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
        recipe = _gently(recipe.changed(epochs=old.recipe.epochs), old, whole)
        inner = grown_embedding(inner, whole, old.recipe)  # CIBLE is built on its links.
    given = None if anew or isinstance(inner, Rules) else inner

    def trained_on(part: KnowledgeGraph, checkpoint: Path | None) -> Any:
        new, links = trained_once(part, recipe, given, seed, None, checkpoint, progress), triples_of(part.train).cpu()
        if new.record.interrupted:
            raise KeyboardInterrupt
        new.record = replace(old, links=links, val_links=links[:, :0], all_links=True, inductive=new.record.inductive)
        return _around(model, new, part, old, seed) if isinstance(model, Fusion) else new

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
    return kg if record.earlier_links is None else record.resplit(record.align(kg))
