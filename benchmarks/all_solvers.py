"""Our solver on the fused predictor, against the paper's seven methods and BetaE.

It takes the models that fusion.py and learned.py leave in benchmarks/out, and trains one for WN18RR-QA.
"""

from functools import cache, partial

import pandas as pd
import torch
from common import OUT, cpu_timed, graph, options, published_grid, remembered, show, some, timed

import torch_kgcr as kgcr
from torch_kgcr import workflows
from torch_kgcr.evaluation import Comparison
from torch_kgcr.evaluation.comparison import BASELINES
from torch_kgcr.nn import QTO, CalibratedCQD, make_solver
from torch_kgcr.query import QUERY_TYPES
from torch_kgcr.report import published_mrr
from torch_kgcr.training import tune_solver
from torch_kgcr.workflows.methods import tuning_queries

args = options(__doc__, parts=["tuning", "codex", "ultraquery", "fb15k-237", "wn18rr", "speed", "inductive"])
LEARNED = "gnn-qe", "ultraquery", "betae", "cone", "clmpt"
SIZES = {"codex-s": (500, 1000), "fb15k-237": (300, 2000)}  # Classic queries a type, and +H pairs a stratum.
WEIGHTS = 0.05, 0.2, 1.0


def queries_of(name, kg, sampling, split="test"):
    """A sample, which is drawn once."""
    if not (path := OUT / f"{name}-{split}-{sampling}.pt").exists():
        size = {"num_queries": SIZES[name][0]} if sampling == "classic" else {"pairs": SIZES[name][1]}
        torch.save(kgcr.sample_queries(kg, sampling=sampling, split=split, **size), path)
    return torch.load(path, weights_only=False).to(args.device)


@cache
def fused(name):
    return graph(args, name), kgcr.load_model(OUT / f"fusion-{name}-default-0.safetensors", args.device)


def weights(name):
    return kgcr.load_model(args.data / "weights" / f"{name}.pth", args.device)


def by_type(comparison, metric="mrr"):
    return 100 * comparison.matrix(metric).T


def tuning():
    """The same search for each solver on CoDEx-S, on the embedding and on its fusion."""
    kg, fusion = fused("codex-s")

    def search():
        val, found = tuning_queries(kg, list(QUERY_TYPES), 200), {}
        with fusion.caching():
            for label, model in (("complex", fusion.model), ("fusion", fusion)):
                for name in ("cqd", "cqd-hybrid", "qto", "calibrated"):
                    grid = published_grid(name) | ({"both_ends": (True, False)} if name == "calibrated" else {})
                    found[f"{label}/{name}"] = tune_solver(name, model, kg, val, grid=grid)
                    print(label, name, found[f"{label}/{name}"], flush=True)
        return found

    return {name: settings for name, (settings, _) in remembered("tuning-codex-s", search).items()}


def codex():
    (kg, fusion), models = fused("codex-s"), {}
    for name, settings in tuning().items():
        label, solver = name.split("/")
        models[name] = make_solver(
            solver, fusion if label == "fusion" else fusion.model, kg.observed("test"), **settings
        )
    models |= {name: path for name in LEARNED if (path := OUT / f"codex-s-{name}.safetensors").exists()}
    ours = "fusion/calibrated"
    for sampling, metrics in (("classic", ["mrr"]), ("plus-h", ["mrr", "matched_mrr"])):
        with fusion.caching():
            result = workflows.compare(kg, models, queries_of("codex-s", kg, sampling), out=OUT / f"codex-s-{sampling}")
        comparison = result.report.comparison
        print({name: round(found["seconds"]) for name, found in result.summary["solvers"].items()})
        for metric in metrics:
            table, prefix = by_type(comparison, metric), metric.removesuffix("mrr")
            margin = (by_type(comparison, f"{metric}_high") - by_type(comparison, f"{metric}_low"))["mean"] / 2
            show(f"CoDEx-S, {sampling}, {metric}", table.assign(margin=margin).reset_index(), digits=1)
            others, leads = table.drop([ours, "complex/calibrated", *BASELINES]), []
            for kind, best in [*others.idxmax().items(), ("mean", others["mean"].filter(regex="^[^f]").idxmax())]:
                lead = comparison.difference(ours, best, kind)
                shares = (1e4 * lead[key] / others.loc[best, kind] for key in (metric, f"{prefix}low", f"{prefix}high"))
                leads.append(
                    {"type": kind, "against": best, **dict(zip(("lead %", "low", "high"), shares, strict=True))}
                )
            show("Our lead over the best other", leads, digits=1)


def beside_the_paper(title, results, theirs):
    ours = by_type(comparison := Comparison(results))
    margin = (by_type(comparison, "mrr_high") - by_type(comparison, "mrr_low"))["mean"] / 2
    table = pd.concat([ours.assign(margin=margin), theirs.assign(mean=theirs.mean(axis=1))])
    show(title, table.reset_index(), digits=1)
    print("Matched:", by_type(comparison, "matched_mrr")["mean"].round(1).to_dict())
    print("Types above the last row:", (ours[theirs.columns] > theirs.iloc[-1]).sum(axis=1).to_dict())


def ultraquery():
    """As published, it sees the training links alone."""
    kg = graph(args, "fb15k-237")
    queries, solver = some(queries_of("fb15k-237", kg, "plus-h"), 200), weights("ultraquery").bind(kg.train)
    results, seconds = timed(lambda: kgcr.evaluate_queries(solver, queries, kg, checkpoint=OUT / "ultraquery.ranks"))
    theirs = 100 * published_mrr("FB15k-237")[["UltraQuery (paper)"]].T
    beside_the_paper(f"{queries}, {seconds:.0f} s", {"ultraquery": results}, theirs)


def freebase():
    """The weight of an observed link is chosen by the mean MRR of classic and +H validation queries."""
    (kg, fusion), name = fused("fb15k-237"), "fb15k-237"
    val = [some(queries_of(name, kg, sampling, "val"), 80) for sampling in ("classic", "plus-h")]

    def on_validation(weight):
        solver = CalibratedCQD(fusion, kg.train, 4, observed_weight=weight)
        return [kgcr.evaluate_queries(solver, queries, kg).mean("all") for queries in val]

    with fusion.caching():
        print(found := remembered("weights-fb15k-237", lambda: [on_validation(weight) for weight in WEIGHTS]))
        weight, observed = max(zip(map(sum, found), WEIGHTS, strict=True))[1], kg.observed("test")
        solvers = {f"ours, {w}": CalibratedCQD(fusion, observed, 16, observed_weight=w) for w in {weight, 1.0}}
        solvers |= {"fusion/qto": QTO(fusion, observed, beam=16), "complex/qto": QTO(fusion.model, observed, beam=16)}
        solvers["fusion/cqd-hybrid"] = make_solver("cqd-hybrid", fusion, observed, beam=16, max_known=16)
        solvers["complex/distrust"] = make_solver("distrust", fusion.model, observed, beam=16, normalization="softmax")
        best = 100 * published_mrr("FB15k-237").max(axis=1).to_frame("the paper's best on +H").T
        for sampling, count in (("plus-h", 500), ("classic", 150)):
            queries = some(queries_of(name, kg, sampling), count)
            results = {label: kgcr.evaluate_queries(solver, queries, kg) for label, solver in solvers.items()}
            beside_the_paper(f"FB15k-237, {sampling}, {queries}", results, best)


def wordnet():
    """The nine positive types, whose mean BetaE and ConE have published."""
    folder, path = args.data / "queries" / "WN18RR-QA", OUT / "wn18rr-qa.safetensors"
    kg, types = kgcr.read_graph(folder).to(args.device), ["1p", "2p", "3p", "2i", "3i", "pi", "ip", "2u", "up"]
    fusion = kgcr.load_model(path, args.device) if path.exists() else workflows.train(kg, path).model
    val, test = (kgcr.read_queries(folder, kg, split).select(types) for split in ("val", "test"))
    with fusion.caching():
        grid = {"observed_weight": WEIGHTS}
        weight = tune_solver("calibrated", fusion, kg, val, grid=grid, objective="all", beam=4)[0]["observed_weight"]
        solvers = {
            f"ours, {w}": CalibratedCQD(fusion, kg.observed("test"), 4, observed_weight=w) for w in {weight, 1.0}
        }
        solvers["ours, on train alone"] = CalibratedCQD(fusion, kg.train, 4, observed_weight=weight)
        results = {label: kgcr.evaluate_queries(solver, test, kg) for label, solver in solvers.items()}
    show(f"WN18RR-QA, {test}", by_type(Comparison(results)).reset_index(), digits=1)
    print({label: found.on_mirrors() for label, found in results.items()})


def speed():
    """Each solver starts cold. The time is the processor's, for the scores alone."""
    kg, fusion = fused("fb15k-237")
    observed, classic = kg.observed("test"), queries_of("fb15k-237", kg, "classic")
    models, ours = {"fusion": fusion, "complex": fusion.model}, partial(CalibratedCQD, observed_weight=1.0)
    torch.set_grad_enabled(False)
    fusion.score_tails(*kg.train.edge_index.new_zeros(2, 1))  # It loads the compiled loops.
    for count, beams in ((15, {"complex": (None,)}), (100, {"complex": (1, 4, 32), "fusion": (1, 8)})):
        queries, results, rows = some(classic, count).select(set(QUERY_TYPES) - {"4p", "4i"}), {}, []
        solvers = {f"{name}/qto, {k}": QTO(models[name], observed, beam=k) for name in beams for k in beams[name]}
        solvers |= {f"{name}/ours, 1": ours(model, observed, 1) for name, model in models.items()}
        for name, solver in solvers.items():
            scores, seconds = cpu_timed(partial(solver, queries))
            results[name] = kgcr.evaluate_queries(scores, queries, kg)
            rows.append({"solver, beam": name, "seconds": seconds, "rows": solver.rows_scored})
        comparison = Comparison(results)
        for row, (name, found) in zip(rows, results.items(), strict=True):
            lead = comparison.difference(name, next(iter(results)))
            row |= {"MRR": 100 * found.mean("all")} | {key: 100 * lead[key] for key in ("mrr", "low", "high")}
        show(f"{len(queries):,} queries, with the lead over the first row", rows, digits=2)
    for title, parts in (("in step", [classic]), ("by type", [classic.select([kind]) for kind in classic.types])):
        solver = ours(fusion.model, observed, 8)
        _, seconds = cpu_timed(lambda solver=solver, parts=parts: [len(solver(part)) for part in parts])
        print(f"{len(classic):,} queries {title}: {seconds:.1f} s, {solver.rows_scored:,} rows")
    torch.set_grad_enabled(True)


def inductive():
    """Neither solver is trained on these graphs. Ours fits its calibration on their validation links."""
    rows = []
    for name in ("fb237_v1", "wn18rr_v1", "nell_v1"):
        kg = graph(args, f"grail/{name}_ind")
        ours = CalibratedCQD(weights("ultra_4g"), kg.observed("test"), 8, observed_weight=1.0).fit(kg)
        types, solvers = list(QUERY_TYPES)[1:9], {"ultraquery": weights("ultraquery"), "ours": ours}
        classic = kgcr.sample_queries(kg, types, sampling="classic", num_queries=200)
        balanced = kgcr.sample_queries(kg, types, 100)
        audit = kgcr.hardness(classic, kg.observed("test"), kg.test)
        shares = {"one link %": 100 * float((audit.missing_links == 1).float().mean()), "pairs": len(audit)}
        shares["to 1p %"] = 100 * audit.reduces_to.count("1p") / len(audit)
        for label, solver in solvers.items():
            results = kgcr.evaluate_queries(solver, balanced, kg)
            found = {"classic": kgcr.evaluate_queries(solver, classic, kg).mean("all")}
            for over in ("one link", "all links"):
                found[over] = float(torch.stack(list(results.estimates(over).values()))[:, 0, 0].mean())
            found["matched"] = results.mean("balanced", "matched_mrr")
            rows.append({"graph": name, **shares, "solver": label} | {key: 100 * x for key, x in found.items()})
    show(f"{', '.join(types)} on GraIL's other graphs", rows, digits=1)


for part in args.parts:
    {"fb15k-237": freebase, "wn18rr": wordnet}.get(part, globals().get(part))()
