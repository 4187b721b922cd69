"""Time and memory on a seeded power-law graph with planted structure, at 100,000 and 1,000,000 entities.

Each stage runs in a process of its own, so that its peak memory is its own, with the graph that it holds.
"""

import json
from functools import partial

import torch
from common import OUT, measured, options, power_law, remembered, show, timed, trainer

import torch_kgcr as kgcr
from torch_kgcr.nn import ComplEx, CQDHybrid
from torch_kgcr.report.style import COLORS, new_figure
from torch_kgcr.training import make_recipe

RELATIONS, TYPES = 50, "2p,3p,2i,pi,ip,2in"
STAGES = ["reading", "indexing", "connected", "generation", "audit", "epoch", "hybrid"]

args = options(__doc__, sizes=[100_000, 1_000_000], stages=STAGES, worker="")


def prepare(stage, size):
    """The work of a stage, with its inputs made."""
    if stage == "reading":
        return lambda: kgcr.read_graph(OUT / f"power-law-{size}.csv")
    saved = OUT / f"power-law-{size}.pt"
    kg = torch.load(saved, weights_only=False).to(args.device)
    if stage == "indexing":
        return lambda: kgcr.TripleIndex(kg.full)
    if stage == "connected":
        return lambda: kgcr.connected(kg.train, torch.randint(size, (100,)))
    if stage == "generation":
        return lambda: kgcr.sample_queries(kg, TYPES, 1000)
    if stage == "epoch":
        return partial(trainer(kg, make_recipe("default", kg, hidden_channels=64, warmup=0)).epoch, 0)
    queries = torch.load(OUT / f"power-law-{size}-queries.pt", weights_only=False).to(args.device)
    if stage == "audit":
        return lambda: kgcr.hardness(kgcr.QuerySet(queries.batches), kg.observed("test"), kg.test)
    solver = CQDHybrid(ComplEx(size, RELATIONS, 64, init_scale=0.1).to(args.device), kg.observed("test"))
    return lambda: kgcr.evaluate_queries(
        solver, queries[torch.cat([batch.position[:5] for batch in queries.batches])], kg
    )


def stage_result(stage, size):
    if stage == "reading":
        power_law(size, RELATIONS).to_csv(OUT / f"power-law-{size}.csv", index=False)
    return measured(__file__, "--data", args.data, "--device", args.device, "--worker", stage, "--sizes", size)


if args.worker:
    torch.manual_seed(0)
    result, seconds = timed(prepare(args.worker, args.sizes[0]))
    if args.worker in ("reading", "generation"):
        torch.save(result, OUT / f"power-law-{args.sizes[0]}{'-queries' * (args.worker == 'generation')}.pt")
    print(json.dumps({"seconds": seconds}))
    raise SystemExit

results = {
    stage: [remembered(f"scaling-{stage}-{size}", lambda a=stage, b=size: stage_result(a, b)) for size in args.sizes]
    for stage in args.stages
}
figure, axes = new_figure(8.5, 3.6, columns=2)
rows = [{"stage": stage} for stage in results]
for ax, key in zip(axes, ("seconds", "gigabytes"), strict=True):
    for row, color, (stage, runs) in zip(rows, COLORS, results.items(), strict=False):
        values = [run[key] for run in runs]
        ax.loglog(args.sizes, values, "o-", color=color, label=stage if key == "seconds" else None)
        row |= {f"{key} {size:,}": value for size, value in zip(args.sizes, values, strict=True)} | {
            f"{key} ratio": values[-1] / values[0]
        }
    ax.set(xlabel="entities", ylabel=key)
axes[1].set(yscale="linear", ylim=(0, None), ylabel="peak gigabytes")
figure.legend(loc="outside right center", frameon=False)
figure.savefig(OUT / "scaling.png", dpi=110)
show("Scaling", rows, digits=2)
