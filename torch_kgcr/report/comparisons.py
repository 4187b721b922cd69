"""A comparison of solvers as a paper prints it, and the published rows to set beside it."""

from pathlib import Path

import pandas as pd

from torch_kgcr.errors import unknown
from torch_kgcr.evaluation import Comparison
from torch_kgcr.evaluation.comparison import MEAN, TOTALS
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.report.tables import latex_text, tabular
from torch_kgcr.symbolic import Audit, strata

_RELATIONS = {"FB15k-237+H": 237, "NELL995+H": 200, "ICEWS18+H": 250}


def published_mrr(benchmark: str) -> pd.DataFrame:
    """The MRR that `Gregucci et al. 2025 <https://arxiv.org/abs/2410.12537>`_ report on one of their benchmarks.

    Their GNN-QE, UltraQuery and QTO observe the training links only, where ours observe the validation links too.

    Args:
        benchmark: ``FB15k-237+H``, ``NELL995+H`` or ``ICEWS18+H``. Case, hyphens and ``+H`` do not matter.

    Returns:
        Fractions, with the 16 types down and the solvers across.
    """
    table = pd.read_csv(Path(__file__).with_name("published.csv"), comment="#", index_col=[0, 1])
    return table.loc[_name(benchmark)].T.add_suffix(" (paper)") / 100


def _name(benchmark: str) -> str:
    def plain(name: str) -> str:
        return name.lower().replace("-", "").removesuffix("+h")

    for name in (name for name in _RELATIONS if plain(name) == plain(benchmark)):
        return name
    raise unknown("published benchmark", benchmark, _RELATIONS)


def unlike_published(benchmark: str, kg: KnowledgeGraph, audit: Audit) -> list[str]:
    """A caveat, if the graph or its queries are plainly not those of a published benchmark."""
    name = _name(benchmark)
    start = f"The paper's rows are for {name}, and do not compare with the others"
    if kg.num_relations != _RELATIONS[name]:
        return [f"{start}: this is another graph."]
    rows = [row for row in audit.summary() if len(strata(row["type"])) > 1]
    # In a +H set, full inference has the same share as each other stratum.
    if 2 * sum(row["full"] * len(strata(row["type"])) for row in rows) < sum(row["pairs"] for row in rows):
        return [f"{start}: these queries are mostly link prediction."]
    return []


def beside(comparison: Comparison, published: pd.DataFrame | None, metric: str = "mrr") -> pd.DataFrame:
    """One metric by type and solver, with any published MRR. That has a mean only if it has all our types."""
    ours = comparison.matrix(metric)
    if published is None or metric != "mrr":
        return ours
    theirs = published.reindex(ours.index)
    theirs.loc[MEAN] = theirs.drop(MEAN).mean(skipna=False)
    return ours.join(theirs)


def comparison_latex(comparison: Comparison, metric: str = "mrr", published: pd.DataFrame | None = None) -> str:
    """A LaTeX ``tabular`` for the booktabs package, with solvers down and types across.

    Args:
        comparison: The solvers.
        metric: ``mrr`` or ``matched_mrr``. A cell has it in percent, with half the width of its 95% interval.
            The best of each column is in bold.
        published: Rows of :func:`published_mrr` to set below. They are from other queries, so none is in bold.

    Returns:
        The source of the table.
    """
    values = 100 * beside(comparison, published, metric)
    margins = 50 * (comparison.matrix(f"{metric}_high") - comparison.matrix(f"{metric}_low"))
    best = values[margins.columns].round(1).max(axis=1)

    def cell(solver: str, kind: str) -> str:
        text = "" if pd.isna(value := values.loc[kind, solver]) else f"{value.round(1):.1f}"
        if solver not in margins:
            return text
        text = rf"\textbf{{{text}}}" if value.round(1) == best[kind] else text
        return rf"{text}{{\tiny$\pm${margins.loc[kind, solver]:.1f}}}"

    rows = [[latex_text(solver), *(cell(solver, kind) for kind in values.index)] for solver in values]
    header = [latex_text(name) for name in ["solver", *values.index]]
    note = f"% {metric} in percent, of each type's {TOTALS[metric]} row, with half of its 95% interval.\n"
    return note + tabular("l" + "r" * len(values), [header], rows[: len(margins.columns)], rows[len(margins.columns) :])
