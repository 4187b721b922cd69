"""Plots of training, of hardness and of MRR by stratum."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from torch_kgcr.evaluation import QueryResults
from torch_kgcr.evaluation.comparison import BASELINES, ON_FUSION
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


def _colors(names: Iterable[str]) -> dict[str, str]:
    """Each solver's colour. The baselines that learn nothing are grey, and a solver is paler on a fusion."""
    greys = dict(zip(BASELINES, ("#d5d8dd", "#adb2ba", "#6f7580"), strict=True))
    others = cycle([*COLORS[:6], *(to_hex(colormaps["tab20b"](i)) for i in range(0, 20, 2))])
    colors: dict[str, str] = {}
    for name in names:
        bare = colors.get(name.removesuffix(ON_FUSION))
        colors[name] = to_hex((1 + np.array(to_rgb(bare))) / 2) if bare else greys.get(name) or next(others)
    return colors


def plot_solvers(measures: pd.DataFrame) -> Figure:
    """Returns a figure with a panel of solvers for each of the ``measures`` that :meth:`Report.measures` gives."""
    colors, panels = _colors(measures["solver"].unique()), measures.groupby("measure", sort=False)
    figure, axes = new_figure(1.4 + 2 * len(panels), 1.1 + 0.3 * len(colors), 1, len(panels), sharex=True, sharey=True)
    for ax, (title, part) in zip(axes, panels, strict=True):
        rows = [list(colors).index(name) for name in part["solver"]]
        ax.barh(rows, part["value"], 0.72, color=part["solver"].map(colors))
        ax.hlines(rows, part["low"], part["high"], color="#333333", linewidth=0.9)
        for row, value, high in zip(rows, part["value"], part["high"], strict=True):
            weight = "bold" if value == part["value"].max() else "normal"
            ax.annotate(
                f"{value:.3f}", (high, row), (3, 0), textcoords="offset points", va="center", size=8, weight=weight
            )
        ax.set_title(str(title)[0].upper() + str(title)[1:], fontsize=10)
    axes[0].set_yticks(range(len(colors)), [label(name, 30, 1) for name in colors])
    axes[0].set(ylim=(len(colors) - 0.4, -0.6), xlim=(0, 1.3 * measures["high"].max()))
    figure.supxlabel("mean MRR over query types, with 95% intervals", fontsize=10)
    return figure


def plot_strata(results: Mapping[str, QueryResults]) -> Figure:
    """Returns a figure of the MRR and matched MRR by type and stratum, of ``results`` by solver name."""
    frames = {
        name: result.to_frame().query("reduces_to not in ('all', 'balanced')") for name, result in results.items()
    }
    types = list(dict.fromkeys(next(iter(frames.values()))["type"]))
    columns = min(4, len(types))
    rows = math.ceil(len(types) / columns)
    wide = max(7.0, (2.3 if len(frames) < 5 else 3) * columns)
    across = max(1, int(wide / (0.6 + 0.09 * min(28, max(11, *map(len, frames))))))  # The legend's columns.
    figure, axes = new_figure(wide, 0.8 + 0.25 * (len(frames) // across) + 1.7 * rows, rows, columns, sharey=True)
    width, colors = 0.8 / len(frames), _colors(frames)
    for ax, kind in zip(axes, types, strict=False):
        for i, (name, frame) in enumerate(frames.items()):
            part = frame[frame["type"] == kind]
            x = np.arange(len(part)) + (i + 0.5) * width - 0.4
            ax.bar(x, part["mrr"], width, color=colors[name], label=label(name) if ax is axes[0] else None)
            ax.vlines(x, part["mrr_low"], part["mrr_high"], color="#333333", linewidth=0.9)
            dots = ax.scatter(x, part["matched_mrr"], 9, "white", edgecolors="#333333", linewidths=0.7, zorder=3)
        ax.set_xticks(range(len(part)), [label(name, 9) for name in part["reduces_to"]])
        middle, half = (len(part) - 1) / 2, max(len(part), 3) / 2
        ax.set(xlim=(middle - half, middle + half), title=label(kind, 20, 1))
        ax.grid(axis="y", color="#e5e5e5")
    for ax in axes[len(types) :]:
        ax.set_visible(False)
    figure.supxlabel("what the pair reduces to", fontsize=10)
    figure.supylabel("MRR", fontsize=10)
    bars, names = axes[0].get_legend_handles_labels()
    figure.legend([*bars, dots], [*names, "matched MRR"], loc="outside upper center", ncols=across, frameon=False)
    return figure


def plot_reliability(reliability: Sequence[Mapping[str, float]]) -> Figure:
    """Returns a figure of a calibrator's ``reliability_rows()``: how often links of each probability were hidden."""
    figure, (ax,) = new_figure(4.6, 4.2)
    predicted, found, links = (np.array([row[key] for row in reliability]) for key in ("predicted", "found", "links"))
    ax.plot([0, 1], [0, 1], "--", color=GREY, label="as predicted")
    doubt = 2 * found * (1 - found) / np.sqrt(links.clip(min=1))
    ax.errorbar(predicted, found, doubt, fmt="o-", color=COLORS[0], capsize=2, label="found", clip_on=False)
    ax.set(xlabel="predicted chance of being a hidden link", ylabel="share that were", xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="upper left")
    return figure
