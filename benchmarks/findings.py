"""The tables and the plot of the manual's findings, from what solvers.py measured."""

import json

import pandas as pd
from common import OUT, options, show

from torch_kgcr.report import published_mrr
from torch_kgcr.report.style import COLORS, new_figure, to_png

PAPERS = {"cqd": "CQD (paper)", "cqd-hybrid": "CQD-Hybrid (paper)", "qto": "QTO (paper)"}
MEASURES = {
    "Classic: MRR": ("classic", "mrr"),
    "+H: MRR": ("plus-h", "mrr"),
    "+H: matched MRR": ("plus-h", "matched_mrr"),
}
SHOWN = dict(zip([*PAPERS, "calibrated"], COLORS, strict=False)) | {"distrust": "#6f7580"}

args = options(__doc__, needs_data=False, graphs=["fb15k-237", "nell995", "icews18"])
measured = {name: json.loads((OUT / f"solvers-{name}.json").read_text()) for name in args.graphs}


def table(rows, metric):
    return 100 * pd.DataFrame(rows).pivot_table(metric, "solver", "type", sort=False)


def with_margin(rows, metric, kind="mean"):
    value, low, high = (table(rows, metric + end)[kind] for end in ("", "_low", "_high"))
    return value.map("{:.1f}".format) + ((high - low) / 2).map(" ± {:.1f}".format)


for name, found in measured.items():
    hard = found["plus-h"]
    print(f"\n{name}: the predictor's test MRR is {found['predictor']:.3f}; +H queries: {hard['queries']}")
    means = pd.DataFrame(
        {title: with_margin(found[kind]["rows"], metric) for title, (kind, metric) in MEASURES.items()}
    )
    show("Means over the 16 types", means.assign(seconds=hard["seconds"]).reset_index(), digits=0)

    leads = []
    for title, (kind, metric) in MEASURES.items():
        mean, prefix = table(found[kind]["rows"], metric)["mean"], metric.removesuffix("mrr")
        for solver, against in (("calibrated", mean[list(PAPERS)].idxmax()), ("with adapters", "calibrated")):
            (lead,) = (
                row for row in found[kind]["differences"] if (row["solver"], row["against"]) == (solver, against)
            )
            keys = {"lead %": metric, "low": f"{prefix}low", "high": f"{prefix}high"}
            percent = {column: 100 * 100 * lead[key] / mean[against] for column, key in keys.items()}
            leads.append({"measure": title, "solver": solver, "against": against, **percent})
    show("Leads", leads, digits=1)

    ours, theirs = table(hard["rows"], "mrr"), 100 * published_mrr(name).T
    theirs = theirs.assign(mean=theirs.mean(axis=1))
    both = pd.concat([ours, theirs]).loc[[row for pair in PAPERS.items() for row in pair]]
    show("+H beside the paper", both.reset_index(), digits=1)
    show("Matched MRR on +H", table(hard["rows"], "matched_mrr").reset_index(), digits=1)

    gains = {"MRR": table(hard["rows"], "mrr"), "matched, all": table(hard["unweighted"], "matched_mrr")}
    gains = {title: values.loc["distrust"] - values.loc["cqd"] for title, values in gains.items()}
    paired = 100 * pd.DataFrame(hard["distrust"]).loc[["matched_mrr", "matched_low", "matched_high"]].astype(float)
    show("Distrust less CQD on +H", pd.concat([pd.DataFrame(gains).T, paired]).reset_index(), digits=1)

figure, axes = new_figure(9, 0.9 + 1.9 * len(measured), len(measured), len(MEASURES), sharey="row")
for row, (name, found) in enumerate(measured.items()):
    for ax, (title, (kind, metric)) in zip(axes[row * len(MEASURES) :], MEASURES.items(), strict=False):
        values = table(found[kind]["rows"], metric)
        for i, (solver, color) in enumerate(SHOWN.items()):
            heights = [values.loc[solver, "mean"], values.loc[solver, ["2i", "3i"]].mean()]
            bars = ax.bar([x + 0.17 * (i - 2) for x in (0, 1)], heights, 0.17, color=color, label=solver)
            ax.bar_label(bars, fmt="%.0f", fontsize=7)
        ax.set_xticks([0, 1], ["all 16 types", "2i and 3i"])
        ax.set(title=title if row == 0 else "", ylabel=f"{name}, %" if ax is axes[row * len(MEASURES)] else "")
        ax.margins(y=0.12)
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
(OUT / "findings.png").write_bytes(to_png(figure))
