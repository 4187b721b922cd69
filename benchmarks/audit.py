"""The audit: its speed on NELL-betae, and Query2box's FB15k-237 queries beside the paper's BetaE ones."""

from common import measured, options, show, timed
from plain import plain_audit

import torch_kgcr as kgcr

PAPER = {
    "2p": (98.1, 1.9),
    "3p": (97.2, 0.1),
    "2i": (96.0, 4.0),
    "3i": (91.6, 0.2),
    "pi": (86.8, 0.2),
    "ip": (96.7, 0.1),
    "up": (98.3, 0.1),
}

args = options(__doc__)
folder = args.data / "queries"
command = measured("-m", "torch_kgcr", "audit", folder / "NELL-betae", "--device", args.device, "--json")
kg = kgcr.read_graph(folder / "NELL-betae").to(args.device)
queries = kgcr.read_queries(folder / "NELL-betae", kg)
audit, ours = timed(lambda: kgcr.hardness(queries, kg.observed("test"), kg.test), repeats=2)
counts, plain = timed(lambda: plain_audit(queries, kg.observed("test"), kg.test))
assert counts == audit.to_frame().groupby(["type", "reduces_to"])["pairs"].sum().to_dict()
speed = {
    "hardness s": ours,
    "plain s": plain,
    "ratio": plain / ours,
    "command s": command["seconds"],
    "command GB": command["gigabytes"],
}
show("NELL-betae, 14 types, equal counts", [speed])

for name, graph in (("FB15k-237-q2b", "FB15k-237-betae"), ("NELL-q2b", "NELL-betae"), ("NELL-betae", "NELL-betae")):
    kg = kgcr.read_graph(folder / graph).to(args.device)
    audit = kgcr.hardness(kgcr.read_queries(folder / name, kg).select(PAPER), kg.observed("test"), kg.test)
    counts, rows = audit.matrix(), []
    for kind, summary in zip(counts.index, audit.summary(), strict=True):
        with_tree = summary["pairs"] - summary["no_tree"]
        row = {
            "type": kind,
            "1p %": 100 * counts.loc[kind, "1p"] / with_tree,
            "full %": 100 * summary["full"] / with_tree,
        }
        row["hard answers a query"] = summary["pairs"] / summary["queries"]
        rows.append(row | (dict(zip(("paper 1p %", "paper full %"), PAPER[kind], strict=True)) if "FB" in name else {}))
    show(f"{name}, of the pairs that have a tree", rows, digits=1)
