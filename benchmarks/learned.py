"""Trains each learned solver on CoDEx-S for the same processor time. all_solvers.py compares them.

The settings are the defaults, with as many steps as the time holds. CLMPT's time includes its ComplEx, and UltraQuery
goes on from its authors' weights.
"""

import time

from common import OUT, graph, options, remembered, show

import torch_kgcr as kgcr
from torch_kgcr.training import make_recipe

args = options(__doc__, graph="codex-s", minutes=20.0, solvers=["gnn-qe", "betae", "cone", "clmpt", "ultraquery"])
kg = graph(args, args.graph)
EPOCHS = 10


def run(name):
    begun, start, recipe = time.process_time(), None, make_recipe("default", kg, architecture=name, val_queries=50)
    if name == "clmpt":
        start = kgcr.train(kg, architecture="complex", hidden_channels=recipe.hidden_channels)
    elif name == "ultraquery":
        start = kgcr.load_model(args.data / "weights" / "ultraquery.pth", args.device)
    before, some = time.process_time(), recipe.max_steps // 2
    kgcr.train(kg, recipe.changed(epochs=1, max_steps=some, val_queries=2), start=start)
    now = time.process_time()
    steps = int((60 * args.minutes - (before - begun)) / (now - before) * some / EPOCHS)
    solver = kgcr.train(kg, recipe.changed(epochs=EPOCHS, max_steps=steps), start=start)
    kgcr.save_model(solver, OUT / f"{args.graph}-{name}.safetensors")
    history, minutes = (
        [row["val_mrr"] for row in solver.record.history],
        (time.process_time() - now + before - begun) / 60,
    )
    return {
        "steps": EPOCHS * steps,
        "minutes": minutes,
        "val MRR": max(history),
        "by epoch": str([round(x, 3) for x in history]),
    }


def topped_up(name):
    """The first run's steps are an estimate. It goes on at its last rate for any time that is left, if that gains."""
    first, path = remembered(f"learned-{name}", lambda: run(name)), OUT / f"{args.graph}-{name}.safetensors"
    steps = int((args.minutes / first["minutes"] - 1) * first["steps"] / 2)
    if steps < first["steps"] / 100:
        return first
    begun, solver = time.process_time(), kgcr.load_model(path, args.device)
    recipe = solver.record.recipe
    recipe = recipe.changed(epochs=2, max_steps=steps, milestones=(), lr=recipe.lr * recipe.decay**2)
    further = kgcr.train(kg, recipe, start=solver, seed=1)
    val = kgcr.sample_queries(kg, sampling="classic", split="val", num_queries=recipe.val_queries)
    if (mrr := kgcr.evaluate_queries(further, val, kg).mean("all")) > first["val MRR"]:
        kgcr.save_model(further, path)
    spent = {"steps": first["steps"] + 2 * steps, "minutes": first["minutes"] + (time.process_time() - begun) / 60}
    return first | spent | {"val MRR": max(mrr, first["val MRR"])}


rows = [{"solver": name} | remembered(f"learned-{name}-whole", lambda n=name: topped_up(n)) for name in args.solvers]
show("Training", rows)
