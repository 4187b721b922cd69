"""Drawing a reasoning tree."""

from itertools import count
from typing import Any

import networkx as nx
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from torch_kgcr.query.sparql.terms import short_names
from torch_kgcr.report.style import COLORS, RED, label, new_figure

_STYLES: dict[bool, dict[str, Any]] = {
    True: {"color": "#444444", "linestyle": "-"},
    False: {"color": RED, "linestyle": "--"},
}


def draw_tree(tree: nx.DiGraph) -> Figure:
    """Returns a figure of ``tree``, a :func:`~torch_kgcr.reasoning_tree`, with its answer on the right."""
    names = [*dict(tree.nodes(data="entity")).values(), *(relation for *_, relation in tree.edges(data="relation"))]
    short = short_names(map(str, names))
    below, leaves, place = nx.dfs_successors(tree.to_undirected(), 0), count(), {}

    def shown(part: dict[str, Any], key: str) -> str:
        return part.get("name", short[str(part[key])])

    def lay_out(node: int) -> float:
        heights = [lay_out(child) for child in below.get(node, [])] or [-next(leaves)]
        place[node] = (-tree.nodes[node]["depth"], sum(heights) / len(heights))
        return place[node][1]

    lay_out(0)
    depth, rows = -min(x for x, _ in place.values()), next(leaves)
    figure, (ax,) = new_figure(max(5.5, 1.9 + 2.9 * depth), 0.9 + 0.95 * rows)
    ax.set(xlim=(-depth - 0.35, 0.35), ylim=(0.5 - rows, 0.5))
    ax.set_axis_off()
    boxes = {
        node: ax.annotate(
            label(shown(tree.nodes[node], "entity"), 17, 3), position, ha="center", va="center", fontsize=9,
            bbox={"boxstyle": "round,pad=0.4", "facecolor": "white" if node else "#dcecf7", "edgecolor": COLORS[0]},
        )
        for node, position in place.items()
    }  # fmt: skip
    for head, tail, edge in tree.edges(data=True):
        style = _STYLES[edge["observed"]]
        ends = {"patchA": boxes[head].get_bbox_patch(), "patchB": boxes[tail].get_bbox_patch()}
        ax.annotate("", place[tail], place[head], arrowprops={"arrowstyle": "-|>", "linewidth": 1.4, **ends, **style})
        middle = [(a + b) / 2 for a, b in zip(place[head], place[tail], strict=True)]
        above = place[max(head, tail)][1] >= place[min(head, tail)][1]
        ax.annotate(
            label(shown(edge, "relation"), 20), middle, (0, 7 if above else -7), textcoords="offset points",
            ha="center", va="bottom" if above else "top", fontsize=8, color=style["color"],
        )  # fmt: skip
    keys = [
        Line2D([], [], label=name, **_STYLES[observed]) for name, observed in (("observed", True), ("missing", False))
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    ax.set_title(f"reduces to {label(tree.graph['reduces_to'], 40, 1)}", fontsize=10)
    return figure
