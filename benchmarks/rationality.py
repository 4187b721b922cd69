"""Table 1 and Figures 1, 3 and 4 of the CompilE paper, on FB15k-237."""

import csv

import pandas as pd
from common import OUT, graph, options, show, trained

from torch_kgcr.explain import analyze, composite_rationality, explain
from torch_kgcr.report import plot_composition, plot_residuals, plot_risk

MODELS = {  # The recipe, its changes, and the paper's rationality.
    "ComplEx": ("plain", {}, 0.073),
    "CP": ("plain", {"architecture": "cp"}, 0.084),
    "TransE": ("plain", {"architecture": "transe"}, 0.197),
    "RotatE": ("plain", {"architecture": "rotate"}, 0.207),
    "CIBLE": ("plain", {"architecture": "cible"}, 0.211),
    "DURA": ("dura", {}, 0.191),
    "Composite": ("plain", {"architecture": "composite"}, None),
    "N3": ("n3", {}, None),
    "N3 + CompilE": ("compile-n", {}, None),
}
MEXICO, OFFICIAL_LANGUAGE = "/m/0b90_r", "/location/country/official_language"

args = options(__doc__, rank=50, epochs=3, models=[*MODELS])
kg = graph(args, "fb15k-237")
labels = pd.read_csv(
    args.data / "fb15k-237/entity_names.tsv.gz", sep="\t", header=None, index_col=0, quoting=csv.QUOTE_NONE
)[1]
rows, compositions, analyses = [], {}, {}
for name in args.models:
    recipe, changes, paper = MODELS[name]
    settings = {
        "hidden_channels": args.rank,
        "epochs": args.epochs,
        "batch_size": 1000,
        "tails_per_row": 16,
        "lr": 0.2,
        "warmup": 1,
        "fusion": False,
    }
    model, result = trained(f"rationality-{name}", kg, recipe, **settings, **changes)
    analyses[name] = analyze(model, kg, max_links=250, neighbors=10)
    summary = analyses[name].summary() | {"rationality": composite_rationality(model, kg)}
    distances = None if name == "Composite" else composite_rationality(model, kg, view="distance")
    rows.append(
        {"model": name, "test MRR": result["test"]["mrr"], "paper": paper, **summary, "as distances": distances}
    )
    compositions[name] = composition = explain(model, kg, MEXICO, OFFICIAL_LANGUAGE)
    composition.head, composition.relation = labels[MEXICO], "official language"
    for row in composition.entities:
        row["entity"] = labels[row["entity"]]
show(f"Rank {args.rank}, {args.epochs} epochs; risk over 10 neighbours", rows)
for number, figure in ((1, plot_composition(compositions)), (3, plot_risk(analyses)), (4, plot_residuals(analyses))):
    figure.savefig(OUT / f"figure{number}.png", dpi=90)
