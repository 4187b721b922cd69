"""The CompilE paper's table on UMLS and Kinship, and CompilE against N3 and DURA given the same tuning."""

from functools import partial
from statistics import mean, stdev

from common import graph, options, remembered, show, trained

import torch_kgcr as kgcr
from torch_kgcr.training import Recipe, tune_recipe

PAPER = {
    "umls-rnnlogic": {"compile-n": 0.868, "compile-d": 0.861, "default": 0.868},
    "kinship-rnnlogic": {"compile-n": 0.713, "compile-d": 0.724, "default": 0.728},  # For default, its best row.
}
BASE = Recipe(hidden_channels=200, epochs=12, patience=3, warmup=1, max_facts=50)
METHODS = {
    f"{name}{suffix}": BASE.changed(**weight, **composition)
    for name, weight in (("N3", {"n3": 0.02}), ("DURA", {"dura": 0.01}))
    for suffix, composition in (
        ("", {}),
        (" + CompilE, shared", {"compile": 0.5}),
        (" + CompilE, connected", {"compile": 0.5, "modes": "connected"}),
    )
}

args = options(__doc__, parts=["paper", "kinship", "tuned"], trials=8, seeds=5)
graphs = {name: graph(args, name) for name in PAPER}

if "paper" in args.parts:
    rows = []
    for name, kg in graphs.items():
        for recipe, paper in PAPER[name].items():
            _, result = trained(
                f"{name}-{recipe}",
                kg,
                recipe if recipe == "default" else f"{recipe}-{name.split('-')[0]}",
                fusion=False,
            )
            rows.append(
                {
                    "graph": name,
                    "recipe": recipe,
                    "val": result["val"]["mrr"],
                    "test": result["test"]["mrr"],
                    "paper": paper,
                    "minutes": result["minutes"],
                }
            )
            print(rows[-1], flush=True)
    show("MRR, one seed", rows)

if "kinship" in args.parts:
    rows, kg = [], graphs["kinship-rnnlogic"]
    for weight in (0.5, 1.0):

        def mrrs(seed, weight=weight):
            model = kgcr.train(kg, "compile-d-kinship", compile=weight, seed=seed)
            return [kgcr.evaluate_links(model, kg, split)["mrr"] for split in ("val", "test")]

        val, test = zip(
            *(remembered(f"kinship-{weight}-{seed}", partial(mrrs, seed)) for seed in range(3)), strict=True
        )
        rows.append({"weight": weight, "val": mean(val), "test": mean(test), "deviation": stdev(test)})
    show("compile-d on Kinship, by the weight of its one mode, 3 seeds", rows, digits=4)


def tuned(kg, start):
    recipe = tune_recipe(kg, start, args.trials)
    return {
        "recipe": recipe.settings(),
        "mrr": [kgcr.evaluate_links(kgcr.train(kg, recipe, seed=1 + seed), kg)["mrr"] for seed in range(args.seeds)],
    }


if "tuned" in args.parts:
    rows = []
    for name, kg in graphs.items():
        for method, start in METHODS.items():
            result = remembered(f"tuned-{name}-{method}", lambda kg=kg, start=start: tuned(kg, start))
            weights = {key: result["recipe"][key] for key in ("lr", "n3", "dura", "compile")}
            rows.append(
                {
                    "graph": name,
                    "method": method,
                    "test MRR": mean(result["mrr"]),
                    "deviation": stdev(result["mrr"]),
                    **weights,
                }
            )
    show(f"{args.trials} trials each on validation links, then {args.seeds} new seeds", rows, digits=4)
