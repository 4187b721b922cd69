import csv
from html.parser import HTMLParser

import pandas as pd
import pytest

from torch_kgcr import InputError, KnowledgeGraph, evaluate_queries, sample_queries
from torch_kgcr.explain import analyze, explain
from torch_kgcr.nn import CQD, ComplEx
from torch_kgcr.report import Report, to_csv, to_latex, write_report

NAMES = ["<script>alert(1)</script>", "=1+1", r"$\oops$", "50%_a", "@x", "-2"]


def test_names_stay_text_in_csv_and_latex():
    table = pd.DataFrame({"name": NAMES, "weight": -0.5})
    rows = list(csv.reader(to_csv(table).splitlines()))[1:]
    assert [row[0] for row in rows] == [NAMES[0], "'=1+1", NAMES[2], "50%_a", "'@x", "-2"]
    assert {row[1] for row in rows} == {"-0.5"}
    for escaped in (r"\textless{}script\textgreater{}", r"\$\textbackslash{}oops\$", r"50\%\_a & -0.500 \\"):
        assert escaped in to_latex(table)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(umls):
    entities, relations = ([f"{NAMES[i % 6]} {i}" for i in range(size)] for size in (135, 46))
    kg, model = KnowledgeGraph(umls.train, umls.val, umls.test, entities, relations), ComplEx(135, 46, 4)
    results = evaluate_queries(CQD(model), sample_queries(kg, ["2p", "pi"], 10), kg)
    composite = {"composition": explain(model, kg, 2, 2, top=20), "analysis": analyze(model, kg, max_links=10)}
    return Report(NAMES[0], kg, audit=results.audit, solvers={"cqd": results}, **composite)


def test_the_page_is_self_contained_and_names_stay_text(report, tmp_path):
    page = Page(write_report(tmp_path, report).read_text())
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "iframe"}
    images = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(images) == 9 and all(source.startswith("data:image/png") for source in images)
    assert NAMES[0] in page.text and all(row["entity"] in page.text for row in report.composition.entities)
    assert not any(str(name).startswith(("=", "@", "-")) for name in pd.read_csv(tmp_path / "pairs.csv")["answer"])


def test_the_finding_is_the_share_that_needs_one_link(report):
    assert report.findings()[0].startswith("33% of the hard answers")  # Two of six equal strata.


def test_results_display_as_tables(report):
    for result in (report.audit, report.solvers["cqd"], report.composition, report.analysis):
        assert "<table" in result._repr_html_() and "<script>" not in result._repr_html_()


def test_a_report_replaces_an_earlier_one_and_nothing_else(report, tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    write_report(tmp_path, Report("first", report.kg, link_metrics={"val": {"mrr": 1.0}}))
    write_report(tmp_path, Report("second", report.kg))
    assert {path.name for path in tmp_path.glob("*.csv")} == {"mine.csv", "graph.csv"}
    (tmp_path / "audit.tex").write_text("mine")
    with pytest.raises(InputError, match="holds audit.tex"):
        write_report(tmp_path, report)


def test_a_matrix_keeps_its_row_labels(report):
    matrix = report.solvers["cqd"].matrix()
    assert [line.split(" & ")[0] for line in to_latex(matrix).splitlines() if " & " in line] == ["type", "2p", "pi"]
    assert to_csv(matrix).startswith("type,1p,")
