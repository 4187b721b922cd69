"""Drawing a reasoning tree or subgraph."""

from collections import Counter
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
    """Returns a figure of ``tree``, a :func:`~torch_kgcr.reasoning_tree`, with its answers shaded."""
    names = [*dict(tree.nodes(data="entity")).values(), *(relation for *_, relation in tree.edges(data="relation"))]
    short = short_names(map(str, names))
    answers, place = tree.graph.get("answers", [0]), _in_layers(tree) if tree.is_multigraph() else _as_tree(tree)

    def shown(part: dict[str, Any], key: str) -> str:
        return part.get("name", short[str(part[key])])

    (left, right), (low, high) = ((min(values), max(values)) for values in zip(*place.values(), strict=True))
    pairs = Counter(frozenset(edge) for edge in tree.edges())
    room = 0.5 + 0.3 * (max(pairs.values()) - 1) + 0.5 * any(len(pair) == 1 for pair in pairs)
    figure, (ax,) = new_figure(max(5.5, 1.9 + 2.9 * (right - left)), 0.9 + 0.95 * (high - low + 2 * room))
    ax.set(xlim=(left - 0.35, right + 0.35), ylim=(low - room, high + room))
    ax.set_axis_off()
    boxes = {
        node: ax.annotate(
            label(shown(tree.nodes[node], "entity"), 17, 3), position, ha="center", va="center", fontsize=9, zorder=4,
            bbox={"boxstyle": "round,pad=0.4", "fc": "#dcecf7" if node in answers else "white", "ec": COLORS[0]},
        )
        for node, position in place.items()
    }  # fmt: skip
    drawn = Counter[frozenset[int]]()
    for head, tail, edge in tree.edges(data=True):
        style, pair, text = _STYLES[edge["observed"]], frozenset((head, tail)), label(shown(edge, "relation"), 20)
        (x, y), (to_x, to_y), drawn[pair] = place[head], place[tail], drawn[pair] + 1
        if head == tail:
            ax.annotate(f"↺ {text}", (x, y + 0.3 + 0.2 * drawn[pair]), ha="center", fontsize=8, color=style["color"])
            continue
        # Parallel links bend apart. The bend is a share of the length in inches, as matplotlib has it.
        bend = 0.44 * (drawn[pair] - (pairs[pair] + 1) / 2) * (1 if head < tail else -1) * (1 + (x == to_x))
        arrow = {"arrowstyle": "-|>", "linewidth": 1.4, "connectionstyle": f"arc3,rad={bend}", **style}
        arrow |= {"patchA": boxes[head].get_bbox_patch(), "patchB": boxes[tail].get_bbox_patch()}
        ax.annotate("", place[tail], place[head], arrowprops=arrow)
        middle = (x + to_x + bend * (to_y - y) / 3) / 2, (y + to_y - 3 * bend * (to_x - x)) / 2
        if tree.is_multigraph():
            paper = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.annotate(text, middle, ha="center", va="center", fontsize=8, color=style["color"], bbox=paper, zorder=5)
        else:
            above = place[max(head, tail)][1] >= place[min(head, tail)][1]
            offset = {"xytext": (0, 7 if above else -7), "textcoords": "offset points", "ha": "center"}
            ax.annotate(text, middle, va="bottom" if above else "top", fontsize=8, color=style["color"], **offset)
    keys = [
        Line2D([], [], label=name, **_STYLES[observed]) for name, observed in (("observed", True), ("missing", False))
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    ax.set_title(f"reduces to {label(tree.graph['reduces_to'], 40, 1)}", fontsize=10)
    return figure


def _as_tree(tree: nx.DiGraph) -> dict[int, tuple[float, float]]:
    """Each leaf has a line of its own, and a parent stands in the middle of its children."""
    below, leaves, place = nx.dfs_successors(tree.to_undirected(), 0), count(), {}

    def lay_out(node: int) -> float:
        heights = [lay_out(child) for child in below.get(node, [])] or [-next(leaves)]
        place[node] = (-tree.nodes[node]["depth"], sum(heights) / len(heights))
        return place[node][1]

    lay_out(0)
    return place


def _in_layers(graph: nx.MultiDiGraph) -> dict[int, tuple[float, float]]:
    """Columns by the distance from the first node of each connected part, which is an answer if the part has one."""
    links = graph.to_undirected()
    layers = nx.bfs_layers(links, sorted(map(min, nx.connected_components(links))))
    return {node: (-i, 2 * ((len(own) - 1) / 2 - j)) for i, own in enumerate(layers) for j, node in enumerate(own)}
