"""``kgcr evaluate``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command
from torch_kgcr.errors import InputError

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.option("--model", "model_path", type=options.PATH, metavar="MODEL", help="A model from kgcr train."),
    click.option("--scores", type=options.PATH, metavar="FILE.npy", help="In its place: scores, one row a query."),
    options.queries,
    options.sampling("balanced"),
    options.solver,
    click.option("--tune", is_flag=True, help="First choose the solver's settings on validation queries."),
    click.option("--checkpoint", type=options.PATH, metavar="FILE", help="Keep progress here, and resume from it."),
    options.report,
    options.seed,
)
def evaluate(
    job: Job,
    model_path: Path | None,
    scores: Path | None,
    queries: Path | None,
    types: list[str] | None,
    split: str,
    pairs: int,
    solver: str | None,
    beam: int | None,
    tune: bool,
    checkpoint: Path | None,
    out: Path | None,
    **sampling: Any,
) -> None:
    """Answer queries, and report MRR by hardness.

    The queries are those of --queries, or of GRAPH if it has any, or else a sample.
    """
    from torch_kgcr.evaluation import evaluate_queries, tune_solver
    from torch_kgcr.io.scores import read_scores
    from torch_kgcr.nn import make_solver
    from torch_kgcr.nn.solvers.factory import default_solver

    if (model_path is None) == (scores is None):
        raise InputError("give either --model, or --scores made elsewhere")
    kg, model = job.graph(), None
    settings: dict[str, Any] = {} if beam is None else {"beam": beam}
    job.prepare_report(out)
    if scores is not None:
        name, method = scores.stem, read_scores(scores)
    elif model_path is not None:
        model, kg = job.model(model_path, kg)
        model.record.check(kg)
        name = solver or default_solver(model)
        method = make_solver(name, model, kg.observed(split), **settings)
    published = job.published(kg, queries, types, split)
    if published is None and scores is not None:
        raise InputError("--scores needs the queries that were scored: pass --queries, or a GRAPH that holds them")
    chosen = published or job.sample(kg, types, pairs, split=split, **sampling)
    if tune and model is not None:
        val = job.sample(kg, chosen.types, pairs, split="val", **sampling)
        objective = "balanced" if sampling["sampling"] == "balanced" else "all"
        tuned, _ = tune_solver(
            name, model, kg, val, objective=objective, seed=sampling["seed"], progress=job.leads, **settings
        )
        method = make_solver(name, model, kg.observed(split), **tuned, **settings)
    results = evaluate_queries(method, chosen, kg, split, seed=sampling["seed"], checkpoint=checkpoint, progress=True)
    job.write(out, job.report(kg, record=model and model.record, audit=results.audit, solvers={name: results}))
    job.finish(
        job.timed({"solver": name, "rows": results.rows()}), (name, results.to_frame().drop(columns=["mr", "hits@3"]))
    )
