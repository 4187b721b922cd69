"""Query graphs: the join against rdflib and on a star, audits of classic samples, and our solver against FIT.

The solvers take the model that fusion.py leaves in benchmarks/out. Times are processor time.
"""

import json
import time
from functools import partial

import pandas as pd
import rdflib
import torch
from common import OUT, graph, measured, options, peak_gigabytes, show, timed

import torch_kgcr as kgcr
from torch_kgcr.evaluation import Comparison
from torch_kgcr.graph import to_data, triples_of
from torch_kgcr.nn import FIT, CalibratedCQD
from torch_kgcr.query import FIT_TYPES, parse_shape, shape_name

args = options(__doc__, parts=["rdflib", "star", "audit", "solvers"], queries=100, worker="")
PAIRS = ["xy:ax&xy", "xy:ax&by&xy", "xy:ax&xy&xy", "xy:ax&xy&~xy", "xy:az&xz&yz", "xy:az&xy&xz&yz"]
CYCLES = {"triangles": "xyz:xy&yz&xz", "four-cycles": "xyzw:xy&yz&zw&wx"}
cpu_timed = partial(timed, clock=time.process_time)


def against_rdflib():
    """Cycles without an anchor, with all variables selected. rdflib gets the links in the order of the cycle."""
    kg, peer, rows = graph(args, "fb15k-237"), rdflib.Graph(), []
    for link in triples_of(kg.full).T.tolist():
        peer.add(tuple(rdflib.URIRef(f"urn:{number}") for number in link))
    for name, spelling in CYCLES.items():
        queries = kgcr.sample_queries(kg.pooled(), [spelling], split="train", num_queries=20, max_answers=100_000)
        texts = [kgcr.to_sparql(in_order(query).rename(str, lambda r: (str(r), False)), "urn:") for query in queries]
        found, ours = cpu_timed(lambda queries=queries: kgcr.answers(queries, kg.full))
        expected, theirs = zip(*(cpu_timed(lambda text=text: list(peer.query(text))) for text in texts), strict=True)
        expected = {(i, *(int(term[4:]) for term in row)) for i, own in enumerate(expected) for row in own}
        row = {"shape": name, "queries": len(queries), "answers": found.shape[1], "ours, s": ours}
        rows.append(row | {"rdflib, s": sum(theirs), "equal": expected == {*map(tuple, found.T.tolist())}})
    show(
        "Against rdflib. Our time includes building the index.",
        [r | {"times": r["rdflib, s"] / r["ours, s"]} for r in rows],
    )


def in_order(query):
    links = list(query.cases[0].links)
    chain = [links.pop(0)]
    while links:
        chain.append(next(link for link in links if {*link[::2]} & {*chain[-1][::2]}))
        links.remove(chain[-1])
    return kgcr.QueryGraph(query.select, chain)


def on_a_star(budget):
    """200,000 leaves, each joined to the hub and to the next leaf, which makes 200,000 triangles."""
    leaves = torch.arange(1, 200_001)
    links = torch.stack([0 * leaves, 0 * leaves, leaves]), torch.stack([leaves, 0 * leaves + 1, leaves % 200_000 + 1])
    data, (x, y, z, w) = to_data(torch.cat(links, dim=1), 200_001, 2), map(kgcr.Variable, "xyzw")
    square = [(x, 0, y), (z, 0, y), (z, 0, w), (x, 0, w)]
    queries = {
        "triangles": kgcr.QueryGraph([x, y, z], [(x, 0, y), (x, 0, z), (y, 1, z)]),
        "four-cycles along the rim": kgcr.QueryGraph([x, y, z, w], [(x, 0, y), (y, 1, z), (z, 1, w), (x, 0, w)]),
        "leaves in a four-cycle through the hub": kgcr.QueryGraph(y, square),
        "all those four-cycles": kgcr.QueryGraph([x, y, z, w], square),
    }

    def count(query):
        try:
            return kgcr.answers([query], data).shape[1]
        except kgcr.InputError:
            return "refused"

    kgcr.answers([kgcr.Entity(0).follow(0)], data)
    before = peak_gigabytes()
    with kgcr.memory_budget(budget):
        found = {name: cpu_timed(lambda query=query: count(query)) for name, query in queries.items()}
    print(json.dumps(found | {"MB over a 1p query": 1024 * (peak_gigabytes() - before)}))


def star():
    for budget in ("1GB", "32MB"):
        print(budget, measured(__file__, "--data", args.data, "--worker", budget))


def audit():
    rows = []
    for name in ("fb15k-237", "nell995"):
        kg = graph(args, name)
        queries, seconds = cpu_timed(
            lambda kg=kg: kgcr.sample_queries(kg, ["fit", *PAIRS], sampling="classic", num_queries=1000)
        )
        labels, more = cpu_timed(lambda kg=kg, queries=queries: kgcr.hardness(queries, kg.observed("test"), kg.test))
        print(f"{name}: {seconds:.0f} s to sample, and {more:.0f} s to audit")
        table = labels.to_frame()
        for row in labels.summary():
            own = table[table["type"] == row["type"]]
            shares = {"one link": own["share"][own["missing_links"] == 1].sum(), "full": row["full"] / row["pairs"]}
            shares["to 1p"] = own["share"][own["reduces_to"] == "1p"].sum()
            rows.append(
                {"graph": name}
                | {key: row[key] for key in ("type", "queries", "pairs")}
                | {k: 100 * v for k, v in shares.items()}
            )
    show("Classic samples, in percent of the pairs", rows, digits=1)


def solvers():
    """Each solver's one setting is chosen on validation queries. Each starts cold, and the time is of its scores."""
    kg, fusion = graph(args, "fb15k-237"), kgcr.load_model(OUT / "fusion-fb15k-237-default-0.safetensors", args.device)
    cyclic = [name for name in FIT_TYPES if not parse_shape(name).is_tree]
    val = kgcr.sample_queries(kg, cyclic, sampling="classic", split="val", num_queries=args.queries // 5)
    choices = {"fit": [{"threshold": value} for value in (0.05, 0.005)], "ours": [{"beam": 4}, {"beam": 8}]}
    kinds = {"fit": FIT, "ours": partial(CalibratedCQD, observed_weight=1.0)}
    sets = {
        "query graphs": (cyclic, 1),
        "free leaves": (["2il", "3il"], 10),
        "two variables": (PAIRS[:1] + PAIRS[2:4], 10),
    }
    for label, model in (("complex", fusion.model), ("fusion", fusion)):
        chosen = {}
        for name, options_ in choices.items():
            found = [
                kgcr.evaluate_queries(kinds[name](model, kg.train, **own), val, kg).mean("all") for own in options_
            ]
            chosen[name] = options_[found.index(max(found))]
            print(label, name, list(zip(options_, found, strict=True)), flush=True)
        for title, (types, fewer) in list(sets.items())[: 3 if label == "complex" else 1]:
            queries = kgcr.sample_queries(kg, types, sampling="classic", num_queries=args.queries // fewer)
            results, seconds = {}, {}
            for name, settings in chosen.items():
                solver = kinds[name](model, kg.observed("test"), **settings)
                with torch.no_grad():
                    scores, seconds[name] = cpu_timed(lambda solver=solver, queries=queries: solver(queries))
                results[name] = kgcr.evaluate_queries(scores, queries, kg)
            comparison = Comparison(results)
            table = (100 * comparison.matrix().T).assign(seconds=pd.Series(seconds))
            show(f"{label}, {title}: {len(queries)} queries", table.reset_index(), digits=1)
            print(
                {
                    key: round(value, 4)
                    for key, value in comparison.difference("ours", "fit").items()
                    if key in ("mrr", "low", "high")
                }
            )


assert [shape_name(parse_shape(spelling)) for spelling in PAIRS] == PAIRS
for part in [] if args.worker else args.parts:
    against_rdflib() if part == "rdflib" else globals()[part]()
if args.worker:
    on_a_star(args.worker)
