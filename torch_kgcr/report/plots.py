"""Plots of training, of hardness and of MRR by stratum."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from torch_kgcr.evaluation import QueryResults
from torch_kgcr.report.style import COLORS, GREY, label, new_figure
from torch_kgcr.symbolic import Audit
from torch_kgcr.symbolic.residual import NOT_STRATA


def plot_training(history: Sequence[Mapping[str, float]]) -> Figure:
    """Returns a figure of the loss and the validation MRR of each epoch in a model's ``record.history``."""
    figure, axes = new_figure(8, 2.8, columns=2)
    epochs = [row["epoch"] for row in history]
    for ax, key, title in zip(axes, ("loss", "val_mrr"), ("Training loss", "Validation MRR"), strict=True):
        ax.plot(epochs, [row[key] for row in history], ".-", color=COLORS[0])
        ax.set(title=title, xlabel="epoch")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    best = max(history, key=lambda row: row["val_mrr"])
    axes[1].plot(best["epoch"], best["val_mrr"], "o", color=COLORS[1], label="kept")
    axes[1].legend(frameon=False, loc="lower right")
    return figure


def plot_hardness(audit: Audit) -> Figure:
    """Returns a figure of each type's hard answers in ``audit``, by the links that their easiest tree lacks."""
    shares: dict[int, dict[str, float]] = {}
    for batch, groups in audit.groups():
        total = sum(map(len, groups.values()))
        for residual, pairs in groups.items():
            part = shares.setdefault(5 if residual.name in NOT_STRATA else min(residual.links, 4), {})
            part[batch.type] = part.get(batch.type, 0) + len(pairs) / total
    types = audit.queries.types
    figure, (ax,) = new_figure(8, 1.3 + 0.26 * len(types))
    names = ["1 link (1p)", "2 links", "3 links", "4 or more", "no tree"]
    colors = [*colormaps["YlOrRd"]([0.15, 0.45, 0.7, 0.95]), GREY]
    left = np.zeros(len(types))
    for links, part in sorted(shares.items()):
        width = np.array([part.get(name, 0) for name in types])
        bars = ax.barh(range(len(types)), width, left=left, color=colors[links - 1], label=names[links - 1])
        texts = [f"{share:.0%}" if share >= 0.06 else "" for share in width]
        ax.bar_label(bars, texts, label_type="center", fontsize=8, color="black" if links < 3 else "white")
        left += width
    ax.set_yticks(range(len(types)), [label(name, 24, 1) for name in types])
    ax.set(xlim=(0, 1), ylim=(len(types) - 0.4, -0.6), xlabel="share of hard answers", ylabel="query type")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    if shares:
        figure.legend(loc="outside upper center", ncols=5, frameon=False, title="What is left to predict")
    return figure


def plot_strata(results: Mapping[str, QueryResults]) -> Figure:
    """Returns a figure of the MRR by type and stratum, with 95% intervals, of ``results`` by solver name."""
    frames = {
        name: result.to_frame().query("reduces_to not in ('all', 'balanced')") for name, result in results.items()
    }
    types = list(dict.fromkeys(next(iter(frames.values()))["type"]))
    columns = min(4, len(types))
    rows = math.ceil(len(types) / columns)
    figure, axes = new_figure(max(5.0, 2.3 * columns), 0.8 + 1.7 * rows, rows, columns, sharey=True)
    width = 0.8 / len(frames)
    for ax, kind in zip(axes, types, strict=False):
        for i, (name, frame) in enumerate(frames.items()):
            part = frame[frame["type"] == kind]
            x = np.arange(len(part)) + (i + 0.5) * width - 0.4
            ax.bar(x, part["mrr"], width, color=COLORS[i % len(COLORS)], label=label(name) if ax is axes[0] else None)
            ax.vlines(x, part["mrr_low"], part["mrr_high"], color="#333333", linewidth=0.9)
        ax.set_xticks(range(len(part)), [label(name, 9) for name in part["reduces_to"]])
        middle, half = (len(part) - 1) / 2, max(len(part), 3) / 2
        ax.set(xlim=(middle - half, middle + half), title=label(kind, 20, 1))
        ax.grid(axis="y", color="#e5e5e5")
    for ax in axes[len(types) :]:
        ax.set_visible(False)
    figure.supxlabel("what the pair reduces to", fontsize=10)
    figure.supylabel("MRR", fontsize=10)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
