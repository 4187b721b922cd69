"""``kgcr run``."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.audit import audit_json
from torch_kgcr.cli.command import command
from torch_kgcr.cli.train import train_and_save
from torch_kgcr.errors import InputError

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job

_EXACT_UP_TO = 2000  # Entities. On larger graphs, QTO alone would take longer than all the rest.


@command(
    options.report,
    options.training,
    options.types,
    click.option("--pairs", type=options.POSITIVE, default=200, metavar="N", help="Test pairs a stratum (200)."),
    options.seed,
    graph="umls",
)
def run(
    job: Job, out: Path | None, recipe: str, types: list[str] | None, pairs: int, seed: int, **settings: Any
) -> None:
    """Train, audit hardness, answer queries and report, all in one.

    GRAPH is umls by default, which takes about a minute. --out also saves the model.
    """
    from torch_kgcr import evaluate_queries, explain, hardness, sample_queries, save_model
    from torch_kgcr.evaluation import tune_solvers
    from torch_kgcr.nn import make_solver
    from torch_kgcr.training import make_recipe

    kg, path = job.graph(), out and out / "model.safetensors"
    chosen = make_recipe(recipe, kg, **{name: value for name, value in settings.items() if value is not None})
    job.prepare_report(out)
    test = job.sample(kg, types, pairs, seed=seed)
    if len(test) == 0:
        raise InputError("the graph has no test query of these types; try simpler --types")
    marks = [time.perf_counter()]

    def timed(result: dict[str, Any]) -> dict[str, Any]:
        marks.append(time.perf_counter())
        return result | {"seconds": marks[-1] - marks[-2]}

    model, metrics = train_and_save(job, kg, chosen, seed, path)
    result: dict[str, Any] = {"link_prediction": timed(metrics), "solvers": {}}
    report = job.report(kg, record=model.record, link_metrics=metrics)
    report.audit = hardness(test, kg.observed("test"), kg.test)
    result["audit"] = timed(audit_json(report.audit))
    classic = sample_queries(kg, types, 10 * pairs, sampling="classic", seed=seed)
    report.classic = hardness(classic, kg.observed("test"), kg.test)
    result["classic_audit"] = timed(audit_json(report.classic))

    val = sample_queries(kg, test.types, max(1, pairs // 2), split="val", seed=seed, progress=True)
    names = ["cqd", "cqd-hybrid", "calibrated"] + ["qto"] * (kg.num_nodes <= _EXACT_UP_TO)
    if len(val):
        model.record.solvers = tune_solvers(model, kg, val, names, seed=seed, progress=job.leads)
    result["tuning"] = timed({"solvers_by_validation_mrr": list(model.record.solvers)})
    for name in dict.fromkeys(["cqd", "cqd-hybrid", *list(model.record.solvers)[:1]]):
        report.solvers[name] = evaluate_queries(
            make_solver(name, model, kg.observed("test")), test, kg, seed=seed, progress=True
        )
        result["solvers"][name] = timed({"rows": report.solvers[name].rows()})

    if path is not None:
        if job.leads:
            save_model(model, path)
        report.composition, report.analysis = explain.typical(model, kg), explain.analyze(model, kg, max_links=100)
        job.write(out, report)
    table = report.strata_table()
    job.finish(
        job.timed(result),
        ("Link prediction", report.link_table()),
        ("MRR by query type and by what each pair reduces to", table[~table["reduces_to"].isin(["all", "balanced"])]),
        "Classic share is the stratum's share of the hard answers to random queries of its type.\n",
        *report.findings(),
    )
