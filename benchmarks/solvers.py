"""All solvers on one predictor a graph: on the +H sets of generate.py, and on classic queries.

Every setting is chosen on validation queries of the same kind as the test ones. Exact QTO (--qto-beam 0) takes seconds
a query from the third hop on, so by default it scores the rows of 256 entities a variable.
"""

import hashlib
from functools import cache, partial

import common
import torch
from common import OUT, SCRIPT, graph, options, predictor, show, timed

import torch_kgcr as kgcr
from torch_kgcr.evaluation.results import interval, resampled_means
from torch_kgcr.nn import Calibration, make_solver
from torch_kgcr.symbolic.residual import NOT_STRATA
from torch_kgcr.training import calibrate, tune_solver

PUBLISHED = {"fb15k-237": ("FB15k-237-q2b", "FB15k-237-betae"), "nell995": ("NELL-betae", "NELL-betae")}
BASELINES = ["cqd", "cqd-hybrid", "qto"]

args = options(
    __doc__,
    graphs=["fb15k-237", "icews18", "nell995"],
    kinds=["balanced", "classic"],
    test_queries=50,
    grid_queries=30,
    adapter_steps=40,
    full_weight=1.0,
    qto_beam=256,
)


def some(queries, kg, count, by_stratum):
    """A seeded sample of each stratum's queries, or of each type's: six times as many where no beam is needed."""
    audit = kgcr.hardness(queries, kg.observed(queries.split), kg.split(queries.split))
    generator, chosen = torch.Generator().manual_seed(0), []
    for batch, strata in audit.groups():
        size = count * (6 if batch.relations.shape == batch.anchors.shape else 1)
        for pairs in strata.values() if by_stratum else [torch.cat(list(strata.values()))]:
            pool = audit.query[pairs].unique()
            chosen.append(pool[torch.randperm(len(pool), generator=generator)[:size]])
    return queries[torch.cat(chosen).unique()]


def query_sets(name, kg, kind):
    if kind == "balanced":
        val, test = (kgcr.read_queries(OUT / f"{name}+H", kg, split) for split in ("val", "test"))
        return some(val, kg, 500, True), some(test, kg, args.test_queries, True)
    if name in PUBLISHED:
        folder, ids = (args.data / "queries" / part for part in PUBLISHED[name])
        test = some(kgcr.read_queries(folder, kg, ids_of=ids), kg, args.test_queries, False)
    else:
        types = "1p,2p,3p,2i,3i,pi,ip,2u,up,2in,3in,inp,pin,pni"
        test = kgcr.sample_queries(kg, types, sampling="classic", num_queries=6 * args.test_queries)
        test = some(test, kg, args.test_queries, False)
    return kgcr.sample_queries(kg, test.types, sampling="classic", split="val", num_queries=args.grid_queries), test


def scored(solver, test, kg):
    """Each query's MRR, for each stratum and for each type as a whole."""
    results, strata = kgcr.evaluate_queries(solver, test, kg), []
    for batch, groups in results.audit.groups():
        cells = [(left.name, left.is_full_multi_link(batch.shape), pairs) for left, pairs in groups.items()]
        for label, full, pairs in [*cells, ("all", False, torch.cat(list(groups.values())))]:
            strata.append(
                {"type": batch.type, "label": label, "full": full, "mrr": results.by_query(pairs)[:, 0].tolist()}
            )
    return strata


def measure(name, kind):
    objective = "balanced" if kind == "balanced" else "all"

    # What generate.py left in the folder counts as a setting.
    drawn = [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted((OUT / f"{name}+H").glob("*-queries.pkl"))
    ]
    remembered = partial(common.remembered, settings=[SCRIPT, drawn])

    @cache
    def inputs():
        kg = graph(args, name)
        model, _ = predictor(name, kg)
        calibrate(model, kg)
        return kg, model, *query_sets(name, kg, kind)

    def one(solver, **changes):
        kg, model, val, test = inputs()
        fixed = {"beam": args.qto_beam or None} if solver == "qto" else {}
        (settings, mrr), tuning = timed(
            lambda: tune_solver(
                solver,
                model,
                kg,
                val,
                objective=objective,
                grid_queries=args.grid_queries,
                adapter_steps=args.adapter_steps * (kind == "balanced"),
                **fixed,
                **changes,
            )
        )
        settings |= fixed
        strata, seconds = timed(lambda: scored(make_solver(solver, model, kg.observed("test"), **settings), test, kg))
        print(name, kind, solver, f"validation {mrr:.3f}, tuning {tuning:.0f} s, test {seconds:.0f} s", flush=True)
        return {"settings": settings, "val": mrr, "strata": strata, "seconds": seconds}

    def ablated(fitted):
        kg, model, _, test = inputs()
        changes = {} if fitted else {"calibration": Calibration(kg.num_relations)}
        settings = results["calibrated"]["settings"] | {"adapters": {}} | changes
        return {"strata": scored(make_solver("calibrated", model, kg.observed("test"), **settings), test, kg)}

    results = {
        solver: remembered(f"solvers-{name}-{kind}-{solver}", lambda s=solver: one(s))
        for solver in [*BASELINES, "calibrated"]
    }
    if kind == "balanced":
        results["no adapters"] = remembered(f"solvers-{name}-no-adapters", lambda: ablated(True))
        results["nor calibration"] = remembered(f"solvers-{name}-unfitted", lambda: ablated(False))
        if args.full_weight != 1:
            results["full inference weighted"] = remembered(
                f"solvers-{name}-weighted", lambda: one("calibrated", full_weight=args.full_weight)
            )
    return results


def estimate(strata, wanted):
    """The mean over types of the mean over the wanted strata, and its bootstrap draws. Solvers share their draws."""
    generator, by_type = torch.Generator().manual_seed(0), {}
    for stratum in filter(wanted, strata):
        values = torch.tensor(stratum["mrr"])
        by_type.setdefault(stratum["type"], []).append(
            torch.cat([values.mean()[None], resampled_means(values, generator)])
        )
    return 100 * torch.stack([torch.stack(parts).mean(0) for parts in by_type.values()]).mean(0)


def text(estimated):
    low, high = interval(estimated[1:])
    return f"{estimated[0]:.1f} ± {(high - low) / 2:.1f}"


def tables(title, results, kind):
    def total(stratum):
        return stratum["label"] == "all" if kind == "classic" else stratum["label"] not in {"all", *NOT_STRATA}

    types = dict.fromkeys(stratum["type"] for stratum in results["cqd"]["strata"])
    wanted = {name: lambda s, name=name: s["type"] == name and total(s) for name in types} | {"mean": total}
    if kind == "balanced":
        wanted |= {"one link": lambda s: s["label"] == "1p", "full inference": lambda s: s["full"]}
    wanted["1p to ip"] = lambda s: total(s) and s["type"] in ("1p", "2p", "3p", "2i", "3i", "pi", "ip")
    rows = []
    for label, chosen in wanted.items():
        estimates = {solver: estimate(result["strata"], chosen) for solver, result in results.items()}
        best = max((estimates[solver] for solver in BASELINES), key=lambda values: values[0])
        rows.append(
            {
                "": label,
                **{solver: text(values) for solver, values in estimates.items()},
                "lead": text(estimates["calibrated"] - best),
            }
        )
    show(f"{title}: MRR in percent with 95% intervals; lead is over the best baseline", rows)
    for solver in [*BASELINES, "calibrated"]:
        settings = {
            key: sorted(value) if key == "adapters" else value for key, value in results[solver]["settings"].items()
        }
        print(
            f"{solver}: validation {100 * results[solver]['val']:.1f}, {results[solver]['seconds']:.0f} s, {settings}"
        )


if __name__ == "__main__":
    for name in args.graphs:
        for kind in args.kinds:
            tables(f"{name}, {kind}", measure(name, kind), kind)
