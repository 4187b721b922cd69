"""CQD-Hybrid against one query at a time and against the bare matmul, and long paths on NELL995."""

import torch
from common import graph, options, peak_gigabytes, predictor, show, timed, trained
from plain import PlainHybrid

import torch_kgcr as kgcr
from torch_kgcr.nn import QTO, CalibratedCQD, ComplEx, CQDHybrid

TYPES = ["2p", "3p", "2i", "pi", "ip"]

args = options(__doc__, queries=2000, parts=["hops", "plain", "matmul"])
torch.set_grad_enabled(False)


def published(kg, count):
    """A seeded sample of each type of Query2box's test queries."""
    folder = args.data / "queries"
    queries = kgcr.read_queries(folder / "FB15k-237-q2b", kg, ids_of=folder / "FB15k-237-betae").select(TYPES)
    order = torch.randperm(5000, generator=torch.Generator().manual_seed(0))[:count]
    return queries[torch.cat([batch.position[order] for batch in queries.batches])]


def plain_rows():
    kg = graph(args, "fb15k-237")
    with torch.enable_grad():
        model, _ = predictor("fb15k-237", kg)
    queries, plain = published(kg, args.queries), PlainHybrid(model, kg.observed("test"), 64)
    solvers = {beam: CQDHybrid(model, kg.observed("test"), beam) for beam in (64, 16, 4, 1)}
    seconds, scores, differ = dict.fromkeys(["plain", *solvers], 0.0), {}, 0
    mrr = dict.fromkeys(seconds, 0.0)
    for kind in TYPES:
        part = queries.select([kind])
        for name, solver in {"plain": plain, **solvers}.items():
            scores[name], took = timed(lambda solver=solver, part=part: solver(part))
            seconds[name] += took
            mrr[name] += kgcr.evaluate_queries(scores[name], part, kg).mean("all") / len(TYPES)
        differ += int((~torch.isclose(scores["plain"], scores[64], rtol=1e-3, atol=1e-9)).any(1).sum())
    print(f"{differ} of {len(queries)} queries have any score that differs by over 0.1% at beam 64")
    return [
        {"beam": name, "s": value, "speed-up": seconds["plain"] / value, "MRR": mrr[name]}
        for name, value in seconds.items()
    ]


def matmul_rows():
    kg = graph(args, "fb15k-237")
    with torch.enable_grad():
        model, _ = trained("fb15k-237-hour", kg, hidden_channels=500, epochs=2)
    vectors, out = torch.randn(512, 1000, device=args.device), torch.empty(512, kg.num_nodes, device=args.device)
    per_row = timed(lambda: [torch.mm(vectors, model.node_emb.weight.T, out=out) for _ in range(10)], 2)[1] / 5120
    rows = []
    for kind, count in ((CQDHybrid, args.queries // 8), (CalibratedCQD, args.queries // 8), (QTO, args.queries // 100)):
        solver, queries = kind(model, kg.observed("test")), published(kg, count)
        _, seconds = timed(lambda solver=solver, queries=queries: solver(queries))
        rows.append(
            {
                "solver": kind.__name__,
                "queries": len(queries),
                "rows": solver.rows_scored,
                "s": seconds,
                "times the matmul": seconds / (per_row * solver.rows_scored),
            }
        )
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
    show(part, {"hops": hop_rows, "plain": plain_rows, "matmul": matmul_rows}[part]())
