"""CQD-Hybrid against one query at a time and against the bare matmul, and long paths on NELL995."""

from functools import partial

import torch
from common import graph, matmul_seconds, options, peak_gigabytes, predictor, show, timed, trained
from plain import PlainHybrid

import torch_kgcr as kgcr
from torch_kgcr.nn import QTO, CalibratedCQD, ComplEx, CQDHybrid

TYPES = ["2p", "3p", "2i", "pi", "ip"]

args = options(__doc__, queries=5000, parts=["hops", "plain", "matmul", "qto"])
torch.set_grad_enabled(False)


def published(kg, count):
    """A seeded sample of each type of Query2box's test queries."""
    folder = args.data / "queries"
    queries = kgcr.read_queries(folder / "FB15k-237-q2b", kg, ids_of=folder / "FB15k-237-betae").select(TYPES)
    order = torch.randperm(5000, generator=torch.Generator().manual_seed(0))[:count]
    return queries[torch.cat([batch.position[order] for batch in queries.batches])]


def plain_rows():
    """All 25,000 queries. The plain version's time does not depend on their number, so it answers every 20th."""
    kg = graph(args, "fb15k-237")
    with torch.enable_grad():
        model, _ = predictor("fb15k-237", kg)
    queries, observed = published(kg, args.queries), kg.observed("test")
    plain, plain_seconds, differ = PlainHybrid(model, observed, 64), 0.0, 0
    rows = [{"beam": beam, "max_known": known, "s": 0.0, "MRR": 0.0} for beam, known in ((64, 512), (8, 8), (2, 2))]
    for part in (queries.select([kind]) for kind in TYPES):
        expected, seconds = timed(lambda part=part: plain(part[::20]))
        plain_seconds += seconds * len(part) / len(expected)
        for row in rows:
            solver = CQDHybrid(model, observed, row["beam"], normalization="softmax", max_known=row["max_known"])
            scores, seconds = timed(lambda solver=solver, part=part: solver(part))
            row["s"] += seconds
            row["MRR"] += kgcr.evaluate_queries(scores, part, kg).mean("all") / len(TYPES)
            if row is rows[0]:
                differ += int((~torch.isclose(expected, scores[::20], rtol=1e-3, atol=1e-9)).any(1).sum())
    print(f"Plain at beam 64: {plain_seconds:.0f} s. {differ} of its queries have a score that differs by over 0.1%.")
    return [row | {"speed-up": plain_seconds / row["s"]} for row in rows]


def matmul_rows():
    kg = graph(args, "fb15k-237")
    with torch.enable_grad():
        model, _ = trained("fb15k-237-hour", kg, architecture="complex", hidden_channels=500, epochs=2)
    per_row = matmul_seconds(model.node_emb.weight)
    rows = []
    for kind, count in (
        (CQDHybrid, args.queries // 50),
        (CalibratedCQD, args.queries // 50),
        (partial(QTO, beam=256), args.queries // 200),
    ):
        solver, queries = kind(model, kg.observed("test")), published(kg, count)
        _, seconds = timed(lambda solver=solver, queries=queries: solver(queries))
        rows.append(
            {
                "solver": type(solver).__name__,
                "queries": len(queries),
                "rows": solver.rows_scored,
                "s": seconds,
                "times the matmul": seconds / (per_row * solver.rows_scored),
            }
        )
    return rows


def qto_rows():
    """What QTO loses by the beam that solvers.py gives it."""
    kg = graph(args, "fb15k-237")
    with torch.enable_grad():
        model, _ = predictor("fb15k-237", kg)
    queries, rows = kgcr.sample_queries(kg, ["2p", "3p", "ip"], 60), []
    for beam in (None, 64):
        solver = QTO(model, kg.observed("test"), beam=beam)
        results, seconds = timed(lambda solver=solver: kgcr.evaluate_queries(solver, queries, kg))
        rows.append({"beam": beam, "queries": len(queries), "s": seconds, **results.matrix()["balanced"]})
    return rows


def hop_rows():
    """The first hops of the same 6-hop queries."""
    kg = graph(args, "nell995")
    model = ComplEx(kg.num_nodes, kg.num_relations, 100, init_scale=0.1).to(args.device)
    queries, solver, rows = (
        list(kgcr.sample_queries(kg, ["a>>>>>"], sampling="classic", num_queries=30)),
        CQDHybrid(model, kg.observed("test")),
        [],
    )
    for hops in range(6, 1, -1):
        before, (_, seconds) = solver.rows_scored, timed(lambda queries=queries: solver(queries))
        rows.insert(
            0,
            {
                "hops": hops,
                "ms a query": 1000 * seconds / len(queries),
                "rows a query": (solver.rows_scored - before) / len(queries),
                "peak GB": peak_gigabytes(),
            },
        )
        queries = [query.source for query in queries]
    return rows


for part in args.parts:
    show(part, {"hops": hop_rows, "plain": plain_rows, "matmul": matmul_rows, "qto": qto_rows}[part]())
