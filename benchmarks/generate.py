"""Builds a benchmark for each graph with `kgcr generate`, and audits what was written afresh."""

from collections import Counter

from common import OUT, measured, options, remembered, show

from torch_kgcr.query import QUERY_TYPES
from torch_kgcr.symbolic import strata

args = options(__doc__, graphs=["fb15k-237", "nell995", "icews18"], pairs=10_000, sampling="plus-h")


def build(name):
    folder, common = OUT / f"{name}-{args.sampling}", ["--device", args.device, "--json"]
    source = [args.data / name, *["--temporal"] * (name == "icews18")]
    drawing = ["--sampling", args.sampling, "--pairs", args.pairs]
    made = measured("-m", "torch_kgcr", "generate", *source, "--out", folder, *drawing, "--overwrite", *common)
    return made | {"audited": measured("-m", "torch_kgcr", "audit", folder, *common)["rows"]}


rows = []
for name in args.graphs:
    made = remembered(f"generate-{name}", lambda name=name: build(name))
    labels = Counter()
    for row in made["audited"]:
        labels[row["type"], row["reduces_to"]] += row["pairs"]
    expected = {(kind, label): args.pairs for kind in QUERY_TYPES for label in strata(kind)}
    expected |= {("1p", "1p"): labels["1p", "1p"]} if args.sampling == "plus-h" else {}
    expected = Counter(expected) - Counter(
        {(row["type"], row["reduces_to"]): row["short_by"] for row in made["short"] if row["split"] == "test"}
    )
    rows.append(
        {
            "graph": name,
            "minutes": made["seconds"] / 60,
            "GB": made["gigabytes"],
            "test pairs": sum(row["pairs"] for row in made["rows"]),
            "audit agrees": made["audited"] == made["rows"] and labels == expected,
            "top anchor": max(row["anchor_share"] for row in made["strata"]),
            "top relation": max(row["relation_share"] for row in made["strata"]),
            "short": ", ".join("{split} {type}/{reduces_to} by {short_by}".format(**row) for row in made["short"]),
        }
    )
show(f"{args.sampling}, validation and test", rows)
