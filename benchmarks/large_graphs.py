"""Link prediction on FB15k-237 and WN18RR, beside the CompilE paper. --size full has the paper's rank and epochs."""

from common import graph, options, show, trained

PAPER = {"fb15k-237": 0.372, "wn18rr": 0.495}
HOUR = {
    "fb15k-237": {"hidden_channels": 500, "epochs": 14, "batch_size": 1000, "tails_per_row": 4, "negatives": 1000},
    "wn18rr": {"hidden_channels": 500, "epochs": 13, "batch_size": 500, "negatives": 1000, "frequency_weight": 0.9},
}
FULL = {"hidden_channels": 2000, "epochs": 100, "batch_size": 200, "tails_per_row": 1, "negatives": 0}

args = options(__doc__, graphs=list(PAPER), size="hour")
rows = []
for name in args.graphs:
    recipe, settings = (f"compile-d-{name}", FULL) if args.size == "full" else ("default", HOUR[name])
    _, result = trained(f"{name}-{args.size}", graph(args, name), recipe, fusion=False, **settings)
    mrr = {f"{split} MRR": result[split]["mrr"] for split in ("val", "test")}
    rows.append(
        {"graph": name, **mrr, "paper": PAPER[name], "minutes": result["minutes"], "threads": result["threads"]}
    )
show("Link prediction", rows)
