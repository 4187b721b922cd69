"""Builds a +H benchmark for each graph with `kgcr generate`, and audits what was written afresh."""

from common import OUT, measured, options, remembered, show

from torch_kgcr.query import QUERY_TYPES
from torch_kgcr.symbolic import strata

args = options(__doc__, graphs=["fb15k-237", "nell995", "icews18"], pairs=10_000)


def build(name):
    folder, common = OUT / f"{name}+H", ["--device", args.device, "--json"]
    source = [args.data / name, *["--temporal"] * (name == "icews18")]
    made = measured(
        "-m", "torch_kgcr", "generate", *source, "--out", folder, "--pairs", args.pairs, "--overwrite", *common
    )
    return made | {"audited": measured("-m", "torch_kgcr", "audit", folder, *common)["rows"]}


rows = []
for name in args.graphs:
    made = remembered(f"generate-{name}", lambda name=name: build(name))
    labels = [(row["type"], row["reduces_to"]) for row in made["audited"]]
    expected = [(kind, label) for kind in QUERY_TYPES for label in strata(kind)]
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
show("+H benchmarks, validation and test", rows)
