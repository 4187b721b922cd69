"""Query graphs: the join against DuckDB and on a star, audits of classic samples, and our solver against FIT.

The solvers take the model that fusion.py leaves in benchmarks/out. Times are processor time. It needs duckdb.
"""

import json
from functools import partial

import duckdb
import pandas as pd
import torch
from common import OUT, cpu_timed, graph, measured, options, peak_gigabytes, show

import torch_kgcr as kgcr
from torch_kgcr.evaluation import Comparison
from torch_kgcr.graph import to_data, triples_of
from torch_kgcr.nn import FIT, CalibratedCQD
from torch_kgcr.query import FIT_TYPES, parse_shape, shape_name

args = options(
    __doc__,
    parts=["joins", "star", "audit", "solvers"],
    graphs=["codex-s", "fb15k-237"],
    worker="",
)
PAIRS = ["xy:ax&xy", "xy:ax&by&xy", "xy:ax&xy&xy", "xy:ax&xy&~xy", "xy:az&xz&yz", "xy:az&xy&xz&yz"]
CYCLES = {"triangles": "xyz:xy&yz&xz", "four-cycles": "xyzw:xy&yz&zw&wx"}
# A graph, its predictor, the types and the test queries of each. On FB15k-237, FIT takes seconds a query.
RUNS = [("codex-s", label, list(FIT_TYPES), 100) for label in ("complex", "fusion")]
RUNS += [("fb15k-237", "fusion", [name for name in FIT_TYPES if not parse_shape(name).is_tree], 24)]


def joins():
    """Cycles without an anchor, with all variables selected. Both have torch's number of threads."""
    kg, peer, rows = graph(args, "fb15k-237"), duckdb.connect(config={"threads": torch.get_num_threads()}), []
    peer.register("given", pd.DataFrame(triples_of(kg.full).T.cpu().numpy(), columns=["h", "r", "t"]))
    peer.execute("CREATE TABLE links AS SELECT DISTINCT h::INT h, r::INT r, t::INT t FROM given ORDER BY r, h, t")
    for name, spelling in CYCLES.items():
        queries = kgcr.sample_queries(kg.pooled(), [spelling], split="train", num_queries=20, max_answers=100_000)
        found, ours = cpu_timed(lambda queries=queries: kgcr.answers(queries, kg.full), repeats=5)
        texts = list(map(to_sql, queries))
        tables, theirs = cpu_timed(lambda texts=texts: [peer.execute(text).fetchnumpy() for text in texts], repeats=5)
        expected = {(i, *map(int, row)) for i, table in enumerate(tables) for row in zip(*table.values(), strict=True)}
        row = {"shape": name, "queries": len(queries), "answers": found.shape[1], "ours, s": ours, "DuckDB, s": theirs}
        row |= {"of ours, the index": cpu_timed(lambda: kgcr.TripleIndex(kg.full), repeats=5)[1]}
        rows.append(row | {"times": theirs / ours, "equal": expected == {*map(tuple, found.T.tolist())}})
    show("Against DuckDB. Our time includes building the index, and its table is loaded and sorted already.", rows)


def to_sql(query):
    """One join of the table with itself. All variables are selected, so no row repeats."""
    columns, conditions = {}, []
    for i, (head, relation, tail) in enumerate(links := query.cases[0].links):
        conditions.append(f"l{i}.r = {relation}")
        for variable, column in ((head, f"l{i}.h"), (tail, f"l{i}.t")):
            if columns.setdefault(variable, column) != column:
                conditions.append(f"{column} = {columns[variable]}")
    selected = ", ".join(f"{columns[variable]} v{i}" for i, variable in enumerate(query.select))
    return (
        f"SELECT {selected} FROM {', '.join(f'links l{i}' for i in range(len(links)))} WHERE {' AND '.join(conditions)}"
    )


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
    """Each solver has three settings. Test queries get the best of FIT's on validation queries, and all of ours."""
    settings = {
        "fit": {f"fit, {value}": partial(FIT, threshold=value) for value in (0.2, 0.05, 0.005)},
        "ours": {f"ours, {beam}": partial(CalibratedCQD, beam=beam, observed_weight=1.0) for beam in (2, 8, 32)},
    }
    for name, label, types, count in (run for run in RUNS if run[0] in args.graphs):
        kg, fusion = graph(args, name), kgcr.load_model(OUT / f"fusion-{name}-default-0.safetensors", args.device)

        def compared(kinds, split, types, size, kg=kg, model=fusion if label == "fusion" else fusion.model):
            queries, results, seconds = (
                kgcr.sample_queries(kg, types, sampling="classic", split=split, num_queries=size),
                {},
                {},
            )
            for key, kind in kinds.items():
                with torch.no_grad():  # Each starts cold, and only its scores are timed.
                    scores, seconds[key] = cpu_timed(partial(kind(model, kg.observed(split)), queries))
                results[key] = kgcr.evaluate_queries(scores, queries, kg)
            comparison = Comparison(results)
            table = (100 * comparison.matrix().T).assign(seconds=pd.Series(seconds))
            show(
                f"{kg.source.name}, {type(model).__name__}: {len(queries)} {split} queries",
                table.reset_index(),
                digits=1,
            )
            return comparison

        ranking = compared(settings["fit"] | settings["ours"], "val", types, count // 4).ranking()
        best = min(settings["fit"], key=ranking.index)
        kinds = {best: settings["fit"][best]} | settings["ours"]
        show("Paired differences", compared(kinds, "test", types, count).differences())
        if name == "codex-s":
            found = compared(kinds, "test", PAIRS, count // 4).results
            rows = [
                {"solver": key} | row
                for key, own in found.items()
                for row in own.tuple_rows()
                if row["hard_variables"] == "all"
            ]
            means = pd.DataFrame(rows).groupby("solver")[["marginal_mrr", "multiply_mrr", "joint_mrr"]].mean()
            show("Two variables", (100 * means).reset_index(), digits=1)


assert [shape_name(parse_shape(spelling)) for spelling in PAIRS] == PAIRS
for part in [] if args.worker else args.parts:
    globals()[part]()
if args.worker:
    on_a_star(args.worker)
