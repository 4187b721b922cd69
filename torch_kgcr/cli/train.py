"""``kgcr train``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command
from torch_kgcr.errors import InputError

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job
    from torch_kgcr.graph import KnowledgeGraph
    from torch_kgcr.nn import KGEModel


@command(
    click.option("--out", type=options.PATH, required=True, metavar="MODEL", help="The model file to write."),
    options.training,
    click.option(
        "--negatives", type=click.IntRange(min=0), metavar="N", help="Sampled negatives a step, or 0 for all tails."
    ),
    click.option("--tune", is_flag=True, help="First search the recipe's weights on validation data."),
    click.option("--trials", type=options.POSITIVE, default=12, metavar="N", help="The training runs of --tune (12)."),
    options.seed,
)
def train(job: Job, out: Path, recipe: str, tune: bool, trials: int, seed: int, **settings: Any) -> None:
    """Train a link predictor, calibrate it and save it.

    If it is killed, the same command resumes from MODEL.checkpoint. Ctrl-C saves the best model so far.
    """
    from dataclasses import asdict

    from torch_kgcr.training import make_recipe, tune_recipe

    kg = job.graph()
    chosen = make_recipe(recipe, kg, **{name: value for name, value in settings.items() if value is not None})
    if tune:
        check_model_path(job, out)
        chosen = tune_recipe(kg, chosen, trials, seed=seed, progress=job.leads)
    model, metrics = train_and_save(job, kg, chosen, seed, out)
    job.finish(
        job.timed(metrics | {"recipe": asdict(model.record.recipe)}),
        ("Link prediction", job.report(kg, link_metrics=metrics).link_table()),
    )


def check_model_path(job: Job, path: Path) -> None:
    """Refuses a path where a model cannot be written, or would replace something else."""
    from torch_kgcr.storage import holds

    if path.is_dir() or (path.exists() and path.stat().st_size and not holds(path, "model")):
        raise InputError(f"{path} exists and is not a model, so it is not replaced; choose another name")
    job.prepare(path.parent)


def train_and_save(
    job: Job, kg: KnowledgeGraph, recipe: Any, seed: int, path: Path | None
) -> tuple[KGEModel, dict[str, Any]]:
    """A trained and calibrated model, saved if there is a path, and its metrics on each held-out split."""
    from torch_kgcr import evaluate_links, save_model, training
    from torch_kgcr.training.loop import links_to_rank

    checkpoint = None
    if path is not None:
        check_model_path(job, path)
        checkpoint = path.with_name(path.name + ".checkpoint")
    model = training.train(kg, recipe, seed=seed, checkpoint=checkpoint, progress=True)
    try:
        if model.record.interrupted:
            raise KeyboardInterrupt
        training.calibrate(model, kg, seed)
    finally:
        if path is not None and job.leads:
            save_model(model, path)
            job.note(f"Saved the best of {len(model.record.history)} epochs to {path}")
    most, metrics = links_to_rank(kg.num_nodes, 1e10), {}
    for split in ("val", "test"):
        if kg.split(split).num_edges > most:
            job.note(f"Ranking a fixed sample of {most:,} {split} links.")
        if kg.split(split).num_edges:
            metrics[split] = evaluate_links(model, kg, split, max_links=most, progress=True)
    if checkpoint is not None and job.leads:
        checkpoint.unlink(missing_ok=True)
    return model, metrics
