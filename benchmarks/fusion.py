"""The default of ``kgcr train``, the recipe quick and Composite, and what they lose without "joined" or CompilE.

Each run is a process of its own, so that its memory and its processor time are its own.
"""

import json
import sys

from common import OUT, cpu_timed, graph, measured, options, power_law, remembered, show

import torch_kgcr as kgcr
from torch_kgcr.evaluation.links import links_to_rank
from torch_kgcr.nn import Composite, Fusion
from torch_kgcr.training import Pipeline

VARIANTS = {
    "default": {},
    "quick": {"recipe": "quick"},
    "composite": {"architecture": "composite"},
    "no-joined": {"joined": False},
    "quick-no-joined": {"recipe": "quick", "joined": False},
    "no-compile": {"compile": 0},
}
GRAPHS = ["umls", "kinships", "umls-rnnlogic", "kinship-rnnlogic", "codex-s", "wn18rr", "fb15k-237"]

args = options(
    __doc__ + "A number as a graph is the size of a power-law one.",
    graphs=GRAPHS,
    variants=[*VARIANTS],
    seeds=[0],
    worker="",
)


def run(name, variant, seed):
    source = OUT / f"power-law-{name}.csv"
    if name.isdigit() and not source.exists():
        power_law(int(name)).to_csv(source, index=False)
    own = "--graphs", name, "--variants", variant, "--seeds", seed, "--worker", "yes"
    return measured(__file__, "--data", args.data, "--device", args.device, *own)


if args.worker:
    (name,), (variant,), (seed,) = args.graphs, args.variants, args.seeds
    kg = kgcr.read_graph(OUT / f"power-law-{name}.csv").to(args.device) if name.isdigit() else graph(args, name)
    kgcr.train(kgcr.read_graph("umls"), "quick", max_length=1)  # It loads the compiled loops.
    pipeline = Pipeline(kg, seed=seed, **VARIANTS[variant])
    model, seconds = cpu_timed(pipeline.run)
    if isinstance(model, Composite):  # It solves for its weights at their first use.
        seconds += cpu_timed(lambda: model.bind(kg.train).weights.transposed)[1]
    print(pipeline, file=sys.stderr)
    kgcr.save_model(model, OUT / f"fusion-{name}-{variant}-{seed}.safetensors")
    most = links_to_rank(kg.num_nodes, 2e9)
    found = {split: kgcr.evaluate_links(model, kg, split, max_links=most)["mrr"] for split in ("val", "test")}
    if isinstance(model, Fusion):
        found |= {"alone": kgcr.evaluate_links(model.model, kg, max_links=most)["mrr"], "blend": float(model.trust)}
    print(json.dumps(found | {"seconds": seconds}))
    raise SystemExit

runs = [(name, variant, seed) for name in args.graphs for variant in args.variants for seed in args.seeds]
rows = [
    dict(zip(("graph", "variant", "seed"), key, strict=True))
    | remembered("fusion-" + "-".join(map(str, key)), lambda key=key: run(*key))
    for key in runs
]
show("Test MRR of the fusion", rows, digits=4)
