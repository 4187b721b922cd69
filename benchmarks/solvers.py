"""All solvers on one predictor a graph: on the +H sets of generate.py, and on classic queries.

Each solver has one setting for both, from the same search on the same validation queries. Exact QTO (--qto-beam 0)
takes seconds a query from the third hop on. findings.py prints the tables and draws the plot.
"""

import hashlib
import json

import torch
from common import OUT, SCRIPT, graph, options, predictor, published_grid, remembered, some, timed

import torch_kgcr as kgcr
from torch_kgcr.evaluation import Comparison, QueryResults
from torch_kgcr.nn import make_solver
from torch_kgcr.training import calibrate, tune_solver
from torch_kgcr.workflows.methods import baselines, tuning_queries

args = options(
    __doc__,
    graphs=["fb15k-237", "icews18", "nell995"],
    plus_h_queries=1000,
    classic_queries=300,
    tuning_pairs=300,
    grid_queries=30,
    beam=32,
    qto_beam=64,
    max_known=64,
)


def measure(name):
    kg, folder = graph(args, name), OUT / f"{name}-plus-h"
    identity = [SCRIPT, hashlib.sha256((folder / "test-order.pkl").read_bytes()).hexdigest()]
    (model, trained), observed = predictor(name, kg), kg.observed("test")
    calibrate(model, kg)
    tests = {"plus-h": some(kgcr.read_queries(folder, kg), args.plus_h_queries)}
    tests["classic"] = kgcr.sample_queries(kg, sampling="classic", num_queries=args.classic_queries)
    val = tuning_queries(kg, tests["plus-h"].types, args.tuning_pairs)

    def tuned(solver):
        beam = {"beam": args.qto_beam or None if solver == "qto" else args.beam}
        beam |= {"max_known": args.max_known} if solver == "cqd-hybrid" else {}
        return (
            tune_solver(
                solver,
                model,
                kg,
                val,
                grid=published_grid(solver),
                grid_queries=args.grid_queries,
                adapter_steps=40,
                **beam,
            )[0]
            | beam
        )

    def ranked(solver, queries):
        results, seconds = timed(lambda: kgcr.evaluate_queries(solver, queries, kg))
        return {"ranks": torch.stack([results.ranks, results.matched_ranks]).tolist(), "seconds": seconds}

    settings = {}
    for solver in ("cqd", "cqd-hybrid", "qto", "calibrated"):
        settings[solver], seconds = timed(lambda s=solver: remembered(f"tuned-{name}-{s}", lambda: tuned(s), identity))
        print(
            name,
            solver,
            f"{seconds:.0f} s",
            {k: list(v) if k == "adapters" else v for k, v in settings[solver].items()},
            flush=True,
        )
    solvers = {solver: make_solver(solver, model, observed, **chosen) for solver, chosen in settings.items()}
    solvers["with adapters"] = solvers["calibrated"]  # They are learned after the search, which they do not change.
    solvers["calibrated"] = make_solver("calibrated", model, observed, **settings["calibrated"] | {"adapters": {}})
    solvers |= baselines(kg, "test", model, solvers["cqd"])

    summary = {"predictor": trained["test"]["mrr"], "settings": settings}
    for kind, queries in tests.items():
        audit, results, seconds = kgcr.hardness(queries, observed, kg.test), {}, {}
        for label, solver in solvers.items():
            found = remembered(f"ranks-{name}-{kind}-{label}", lambda s=solver, q=queries: ranked(s, q), identity)
            ranks, matched = torch.tensor(found["ranks"], dtype=torch.float64)
            results[label], seconds[label] = QueryResults(audit, ranks, matched_ranks=matched), found["seconds"]
            print(name, kind, label, f"{found['seconds']:.0f} s, MRR {results[label].mean('all'):.3f}", flush=True)
        comparison = Comparison(results)
        summary[kind] = {
            "rows": comparison.rows(),
            "unweighted": Comparison(results, "all").rows(),
            "differences": [comparison.difference(a, b) for a in results for b in results],
            "distrust": {type_: comparison.difference("distrust", "cqd", type_) for type_ in queries.types},
            "queries": {batch.type: len(batch) for batch in queries.batches},
            "seconds": seconds,
        }
    return summary


for name in args.graphs:
    (OUT / f"solvers-{name}.json").write_text(json.dumps(measure(name)))
