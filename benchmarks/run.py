"""`kgcr run` from start to end: its time, its memory, its MRR, and CQD-Hybrid's lead where one link is missing."""

from common import OUT, measured, options, remembered, show, timed

args = options(__doc__, graphs=["umls", "fb15k-237"])


def run(name):
    source = [] if name == "umls" else [args.data / name, "--architecture", "complex", "--out", OUT / f"run-{name}"]
    result, seconds = timed(lambda: measured("-m", "torch_kgcr", "run", *source, "--device", args.device, "--json"))
    return result | {"wall": seconds}


rows = []
for name in args.graphs:
    result = remembered(f"run-{name}", lambda name=name: run(name))
    row = {
        "graph": name,
        "seconds": result["wall"],
        "GB": result["gigabytes"],
        "test MRR": result["link_prediction"]["test"]["mrr"],
    }
    for solver in ("cqd", "cqd-hybrid"):
        row |= {
            f"{solver} {r['type']}/1p": r["mrr"]
            for r in result["solvers"][solver]["rows"]
            if r["type"] in ("2p", "3p") and r["reduces_to"] == "1p"
        }
    rows.append(row)
show("kgcr run", rows)
