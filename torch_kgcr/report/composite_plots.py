"""Figures 1, 3 and 4 of Cui and Zhang (2024), for any models."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from torch_kgcr.explain import CompositeAnalysis, Composition
from torch_kgcr.query.sparql.terms import short_names
from torch_kgcr.report.style import COLORS, RED, label, new_figure

_AXES = {
    "solved": "weight α",
    "factorization": "weight α",
    "distance": "distance α (lower is closer)",
    "prototype": "prototype score α",
}


def plot_composition(compositions: Composition | Mapping[str, Composition]) -> Figure:
    """Draws the entities that each model composes a head from: Figure 1 of Cui and Zhang (2024).

    Args:
        compositions: What :func:`~torch_kgcr.explain.explain` returned, or one such for each model's name.

    Returns:
        A matplotlib figure.
    """
    named = {"": compositions} if isinstance(compositions, Composition) else compositions
    columns, first = min(2, len(named)), next(iter(named.values()))
    names = [row["entity"] for composition in named.values() for row in composition.entities]
    short = short_names([first.head, first.relation, *names])
    short |= {name: text for composition in named.values() for name, text in composition.display.items()}
    rows = math.ceil(len(named) / columns)
    figure, axes = new_figure(2 + 4.2 * columns, 0.9 + rows * (0.8 + 0.27 * len(first.entities)), rows, columns)
    for ax, (name, composition) in zip(axes, named.items(), strict=False):
        frame = composition.to_frame()
        ax.barh(frame.index, frame["weight"], color=[COLORS[0] if joined else RED for joined in frame["connected"]])
        ax.set_yticks(frame.index, [label(short[entity], 32, 1) for entity in frame["entity"]], fontsize=9)
        ax.set(xlabel=_AXES[composition.view], title=label(name))
        ax.invert_yaxis()
        ax.locator_params(axis="x", nbins=5)
    for ax in axes[len(named) :]:
        ax.set_visible(False)
    figure.suptitle(f"({label(short[first.head], 30, 1)}, {label(short[first.relation], 36, 1)}, ?)", fontsize=11)
    keys = [Patch(color=COLORS[0], label="shares a neighbour with the head"), Patch(color=RED, label="shares none")]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_risk(analyses: Mapping[str, CompositeAnalysis]) -> Figure:
    """Draws how reciprocal rank goes with composition risk and with the head's frequency: the paper's Figure 3.

    Args:
        analyses: What :func:`~torch_kgcr.explain.analyze` returned, for each model's name.

    Returns:
        A matplotlib figure.
    """
    figure, (bars, lines) = new_figure(8.5, 4, columns=2)
    x, summaries = np.arange(len(analyses)), [analysis.summary() for analysis in analyses.values()]
    for shift, key, name, color in (
        (-0.2, "risk", "composition risk", "#333333"),
        (0.2, "frequency", "head frequency", "#b5b9c0"),
    ):
        bars.bar(x + shift, [summary[f"spearman_{key}"] or 0 for summary in summaries], 0.4, color=color, label=name)
    bars.set_xticks(x, [label(name, 12) for name in analyses], fontsize=9, rotation=90 * (len(x) > 4))
    bars.axhline(0, color="black", linewidth=0.8)
    bars.set(ylabel="Spearman's ρ with reciprocal rank", xlim=(-0.9, len(x) - 0.1))
    bars.legend(frameon=False, fontsize=9, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    for i, (name, analysis) in enumerate(analyses.items()):
        edges = analysis.risk.quantile(torch.linspace(0, 1, 6)[1:-1])
        group = torch.bucketize(analysis.risk, edges)
        points = [
            (analysis.risk[group == g].mean(), analysis.reciprocal_rank[group == g].mean()) for g in group.unique()
        ]
        lines.plot(*zip(*points, strict=True), "o-", color=COLORS[i % len(COLORS)], label=label(name))
    lines.set(xlabel="composition risk, by fifths", ylabel="MRR")
    lines.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def plot_residuals(analyses: Mapping[str, CompositeAnalysis]) -> Figure:
    """Draws each model's mean residual ratio: the paper's Figure 4.

    Args:
        analyses: What :func:`~torch_kgcr.explain.analyze` returned, for each model's name.

    Returns:
        A matplotlib figure.
    """
    figure, (ax,) = new_figure(6, 0.9 + 0.35 * len(analyses))
    bars = ax.barh(
        range(len(analyses)), [float(analysis.residual_ratio.mean()) for analysis in analyses.values()], color=COLORS[0]
    )
    ax.bar_label(bars, fmt="%.3f", padding=3)
    ax.set_yticks(range(len(analyses)), [label(name) for name in analyses])
    ax.set(xlim=(0, 1.1), xlabel="mean residual ratio")
    ax.invert_yaxis()
    return figure
