"""Tables, plots and the HTML page."""

from torch_kgcr.report.comparisons import comparison_latex, published_mrr
from torch_kgcr.report.composite_plots import plot_composition, plot_residuals, plot_risk
from torch_kgcr.report.page import write_report
from torch_kgcr.report.plots import plot_hardness, plot_reliability, plot_solvers, plot_strata, plot_training
from torch_kgcr.report.results import Report
from torch_kgcr.report.tables import to_csv, to_latex
from torch_kgcr.report.trees import draw_tree

__all__ = [
    "Report",
    "comparison_latex",
    "draw_tree",
    "plot_composition",
    "plot_hardness",
    "plot_reliability",
    "plot_residuals",
    "plot_risk",
    "plot_solvers",
    "plot_strata",
    "plot_training",
    "published_mrr",
    "to_csv",
    "to_latex",
    "write_report",
]
