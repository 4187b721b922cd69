"""The default of ``kgcr train``, and what it loses without the "joined" feature or without CompilE.

Each run is a process of its own, so that its memory and its processor time are its own.
"""

import json
import logging
import sys
import time

from common import OUT, graph, measured, options, power_law, remembered, show

import torch_kgcr as kgcr
from torch_kgcr import workflows
from torch_kgcr.evaluation.links import links_to_rank

VARIANTS = {"default": {}, "no-joined": {"joined": False}, "no-compile": {"compile": 0}}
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
    saved, log = {}, logging.getLogger("torch_kgcr")
    log.setLevel(logging.INFO)
    log.addFilter(lambda note: note.msg.startswith("Saved") and saved.update(until_saved=time.process_time() / 60))
    result = workflows.train(kg, OUT / f"fusion-{name}-{variant}-{seed}.safetensors", seed=seed, **VARIANTS[variant])
    alone = kgcr.evaluate_links(result.model.model, kg, max_links=links_to_rank(kg.num_nodes, 2e9))
    found = {split: result.summary[split]["mrr"] for split in ("val", "test")} | {"embedding alone": alone["mrr"]}
    print(
        *(f"{stage['name']}: {stage['seconds']:.1f} s" for stage in result.summary["stages"]), sep="\n", file=sys.stderr
    )
    print(json.dumps(found | saved | {"blend": float(result.model.trust), "minutes": result.summary["seconds"] / 60}))
    raise SystemExit

runs = [(name, variant, seed) for name in args.graphs for variant in args.variants for seed in args.seeds]
rows = [
    dict(zip(("graph", "variant", "seed"), key, strict=True))
    | remembered("fusion-" + "-".join(map(str, key)), lambda key=key: run(*key))
    for key in runs
]
show("Test MRR of the fusion", rows, digits=4)
