"""The report's folder: one self-contained page, with its tables and plots as files beside it."""

import base64
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from torch_kgcr.atomic import atomic, reserved
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.results import MRRS
from torch_kgcr.query import to_sparql
from torch_kgcr.report.comparisons import comparison_latex
from torch_kgcr.report.composite_plots import plot_composition, plot_residuals, plot_risk
from torch_kgcr.report.plots import plot_hardness, plot_reliability, plot_solvers, plot_strata, plot_training
from torch_kgcr.report.results import Report
from torch_kgcr.report.style import to_png
from torch_kgcr.report.tables import numeric_columns, text_rows, to_csv, to_latex
from torch_kgcr.report.trees import draw_tree
from torch_kgcr.storage import file_checksum
from torch_kgcr.symbolic.reasoning import reasoning_of
from torch_kgcr.symbolic.residual import NOT_STRATA

PAGE = "report.html"
_ON_THE_PAGE = 1000
_LISTING = ".report-files"
_STEMS = (
    "graph|link_prediction|training|(classic_)?audit(_summary)?|mrr_by_stratum|solvers|queries|pairs|hardness"
    "|relations|predictions|trust|precision|reliability"
    r"|composition|composite_reasoning|risk|residual_ratio|tree_\d|report"
    "|overview|tuples|differences|comparison(_mrr|_matched_mrr)?"
)


def check_folder(folder: Path) -> dict[str, str]:
    """The checksum of each file of the report that a folder holds.

    A file that a report could replace is refused, unless it is as an earlier report left it.
    """
    listing = folder / _LISTING
    listed = [line.split() for line in listing.read_text().splitlines()] if listing.exists() else []
    paths = sorted(path for path in folder.glob("*") if re.fullmatch(rf"({_STEMS})\.(csv|tex|png|html)", path.name))
    checksums = {}
    for path in paths:
        if not any(path.name in entry for entry in listed):
            raise InputError(f"{folder} holds {path.name}, which a report could replace; choose another folder")
        checksums[path.name] = file_checksum(path)
        # A listing of 0.2.0 has names alone. That release wrote the page last, so a later file was changed.
        unchanged = [path.name] in listed and not _is_later(path, folder / PAGE)
        if not (unchanged or [checksums[path.name], path.name] in listed):
            raise InputError(
                f"someone has changed {path} since the report was written, so it is not replaced; "
                "rename that file to keep it, or delete it, or choose another folder"
            )
    return checksums


def _is_later(path: Path, other: Path) -> bool:
    return not other.exists() or path.stat().st_mtime > other.stat().st_mtime


def _write_listing(folder: Path, checksums: Iterable[tuple[str, str]]) -> None:
    with atomic(folder / _LISTING) as scratch:
        scratch.write_text("".join(f"{checksum}  {name}\n" for name, checksum in checksums))


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """Replaces the files of a folder's report. If that stops halfway, the listing knows the old ones and the new."""
    new = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    with reserved(folder / PAGE):
        old = check_folder(folder)
        _write_listing(folder, [*old.items(), *new.items()])
        for name in old.keys() - new.keys():
            (folder / name).unlink()
        for name, content in files.items():
            with atomic(folder / name) as scratch:
                scratch.write_bytes(content)
        _write_listing(folder, new.items())


def write_report(folder: str | Path, report: Report) -> Path:
    """Writes ``report.html``, each table as CSV and LaTeX, and each plot as PNG.

    Args:
        folder: The folder. An earlier report in it is replaced, unless someone has changed one of its files. No other
            file is touched.
        report: The results.

    Returns:
        The path of the page.
    """
    tables, trees = report.tables(), _example_trees(report)
    images = {name: to_png(figure) for name, figure in _figures(report).items()}
    images |= {name: to_png(figure) for name, (_, figure) in trees.items()}
    environment = Environment(
        loader=PackageLoader("torch_kgcr.report", "."), autoescape=True, undefined=StrictUndefined
    )
    shown = dict(tables)
    if report.predictions is not None:
        links = report.predictions.shown(_ON_THE_PAGE)
        shown |= {"first_links": links[:10], "further_links": links[10:]}
    page = environment.get_template("page.html.jinja").render(
        report=report,
        tables={name: (list(table), text_rows(table), numeric_columns(table)) for name, table in shown.items()},
        matrix=report.hardness.matrix(shares=True) if report.hardness else None,
        images={name: base64.b64encode(png).decode() for name, png in images.items()},
        trees={name: text for name, (text, _) in trees.items()},
    )
    files = {f"{name}.png": png for name, png in images.items()}
    files |= {f"{name}.csv": to_csv(table).encode() for name, table in (tables | report.listings()).items()}
    files |= {f"{name}.tex": to_latex(table).encode() for name, table in tables.items()}
    if report.comparison is not None:
        for metric in MRRS:
            files[f"comparison_{metric}.tex"] = comparison_latex(report.comparison, metric, report.published).encode()
    files[PAGE] = page.encode()
    _replace_files(Path(folder), files)
    return Path(folder, PAGE)


def _figures(report: Report) -> dict[str, Figure]:
    figures = {}
    if report.predictions is not None and report.predictions.reliability:
        figures["reliability"] = plot_reliability(report.predictions.reliability)
    if report.record is not None and report.record.history:
        figures["training"] = plot_training(report.record.history)
    if report.hardness:
        figures["hardness"] = plot_hardness(report.hardness)
    if report.solvers:
        figures["overview"] = plot_solvers(report.measures())
        figures["mrr_by_stratum"] = plot_strata(report.solvers)
    if report.composition is not None:
        figures["composition"] = plot_composition(report.composition)
    if report.analysis is not None:
        named = {"model" if report.record is None else report.record.recipe.architecture: report.analysis}
        figures |= {"risk": plot_risk(named), "residual_ratio": plot_residuals(named)}
    return figures


def _example_trees(report: Report) -> dict[str, tuple[str, Figure]]:
    """One pair of each stratum of one type: ``pi`` if it is there, since it has both a path and an intersection."""
    if not (audit := report.audit):
        return {}
    _, groups = max(audit.groups(), key=lambda group: (group[0].type == "pi" and bool(group[1]), len(group[1])))
    kg, split = report.kg, audit.queries.split
    trees: dict[str, tuple[str, Figure]] = {}
    index = kg.index(split)
    for pairs in [pairs for residual, pairs in groups.items() if residual.name not in NOT_STRATA][:4]:
        pair = pairs[len(pairs) // 2]
        query = audit.queries[torch.atleast_1d(audit.query[pair])]
        tree = reasoning_of(index, query, audit.tuples[1 : 1 + query.arity, pair].tolist(), kg)
        trees[f"tree_{len(trees) + 1}"] = to_sparql(kg.decode(query[0])), draw_tree(tree)
    return trees
