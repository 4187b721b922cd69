"""CQD and CQD-Hybrid under each normalisation, on classic test queries, with QTO and our solver for comparison."""

from functools import partial

import torch
from common import graph, options, predictor, remembered, show

import torch_kgcr as kgcr
from torch_kgcr.nn import make_solver
from torch_kgcr.training import calibrate

args = options(__doc__, graphs=["umls", "codex-s", "fb15k-237"], beam=16, queries=150, seeds=3)
TYPES = {"positive": "2p,2i,3i,pi,ip", "negated": "2in,3in,inp,pin"}
METHODS = {
    f"{name}, {kind}": (name, {"normalization": kind})
    for name in ("cqd", "cqd-hybrid")
    for kind in ("softmax", "minmax", "auto")
} | {"qto": ("qto", {}), "calibrated": ("calibrated", {"observed_weight": 1.0})}


def measure(name):
    """One predictor serves all methods. Each seed draws other queries."""
    kg = graph(args, name)
    model = predictor(name, kg)[0]
    calibrate(model, kg)
    draw = partial(kgcr.sample_queries, kg, sampling="classic", num_queries=args.queries)
    sets = {group: [draw(types, seed=seed) for seed in range(args.seeds)] for group, types in TYPES.items()}
    rows = []
    for method, (solver, settings) in METHODS.items():
        solver, row = make_solver(solver, model, kg.observed("test"), beam=args.beam, **settings), {"method": method}
        for group, samples in sets.items():
            mrrs = torch.tensor([kgcr.evaluate_queries(solver, queries, kg).mean("all") for queries in samples])
            row |= {group: float(mrrs.mean()), f"{group}, deviation": float(mrrs.std())}
        rows.append(row)
    return rows


for name in args.graphs:
    show(name, remembered(f"normalization-{name}", partial(measure, name)))
