"""The README's code, the tutorial's and the examples all run."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

import torch_kgcr
from torch_kgcr.nn import ComplEx
from torch_kgcr.nn.fusion.sizes import SMALL_GRAPH_EPOCHS, SMALL_GRAPH_FOLDS
from torch_kgcr.training import solver_presets

ROOT = Path(__file__).parents[1]
PAGES = "tutorial", "concepts", "missing_links", "extending", "predictors", "solvers", "learned", "query_graphs"


def check_run(result, cli):
    links, solvers = result["link_prediction"], result["solvers"]
    assert set(links["test"]) == set(links["without_mirrors"]["test"]) == {"mrr", "mr", "hits@1", "hits@3", "hits@10"}
    assert links["test"]["mrr"] > 0.97  # Chance is about 0.05.
    strata = [(row["type"], row["reduces_to"], row["pairs"]) for row in result["audit"]["rows"]]
    assert {("2p", "1p", 200), ("2p", "2p", 200), ("2i", "1p", 200), ("2i", "2i", 200)} < set(strata)
    files = {path.name for path in Path("report").iterdir()}
    assert {"report.html", "hardness.png", "mrr_by_stratum.png", "solvers.csv", "audit.tex"} < files

    published = [name + end for name in ("cqd", "cqd-hybrid", "qto") for end in ("", " (fusion)")]
    assert list(solvers) == [*published, "calibrated", "frequency", "paths", "distrust"]
    assert [own.get("predictor") for own in solvers.values()] == [*["bare", "fusion"] * 3, "fusion", None, None, None]
    assert any("Both have the same link predictor" in note for note in result["notes"])

    def mrrs(rows):
        return {row["reduces_to"]: row["mrr"] for row in rows if row["type"] == "2p"}

    # The paper's result: where a path needs one predicted link, remembering the observed ones gains.
    assert mrrs(solvers["cqd-hybrid"]["rows"])["1p"] > mrrs(solvers["cqd"]["rows"])["1p"]
    best = result["tuning"]["solvers_by_validation_mrr"][0]
    again = cli.json("evaluate", "umls", "--model", "report/model.safetensors", "--types", "2p", "--pairs", 200)
    assert again["solver"] == best
    assert mrrs(again["rows"]) == pytest.approx(mrrs(solvers.get(f"{best} (fusion)", solvers[best])["rows"]))


def test_the_readme_works_as_it_is_written(cli, tmp_path, monkeypatch, capsys):
    """Its commands run in their order and at their real defaults."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch_kgcr.nn.fusion.sizes.SMALL_GRAPH_EPOCHS", SMALL_GRAPH_EPOCHS)
    monkeypatch.setattr("torch_kgcr.nn.fusion.sizes.SMALL_GRAPH_FOLDS", SMALL_GRAPH_FOLDS)
    text = (ROOT / "README.md").read_text()
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^kgcr (.*)", text, re.M)]
    found = {arguments[0]: cli.json(*arguments) for arguments in commands}
    assert list(found) == ["run", "predict", "ask", "generate", "compare"]
    check_run(found["run"], cli)
    assert len(pd.read_csv("review.csv")) == len(found["predict"]["links"]) == 20
    assert {answer["known"] for answer in found["ask"]["answers"]} == {True, False}
    assert list(found["compare"]["solvers"]) == list(found["run"]["solvers"])
    names = {}
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, names)
    assert "3i" in capsys.readouterr().out


@pytest.mark.parametrize("page", [f"docs/{name}.md" for name in PAGES])
def test_a_pages_code_runs(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(solver_presets._ON_A_CPU["betae"], "max_steps", 2)
    names, ran = {}, 0
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^kgcr (.*)", code, re.M):
            arguments = shlex.split(line, comments=True)
            trains = arguments[0] in ("run", "train", "predict") and not {"--epochs", "--model", "--from"} & {
                *arguments
            }
            quick = ["--epochs", 1, "--hidden-channels", 8, *["--no-fusion"] * (arguments[0] != "predict")] * trains
            shown = cli(*arguments, *quick, *["--types", "2p", "--pairs", 10] * (arguments[0] == "run"))
            assert shown or Path(arguments[arguments.index("--out") + 1]).exists()
            ran += 1
    assert (ran or "```sh" not in (ROOT / page).read_text()) and "kg" in names


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_an_example_runs(example, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", [example, "--epochs", "1", *["--steps", "2"] * (example == "own_solver.py")])
    if example == "own_solver.py":
        monkeypatch.setattr("torch_kgcr.symbolic.sampling.QUERY_TYPES", ["2p", "2in"])
        monkeypatch.setattr("torch_kgcr.training.solvers._complex", lambda kg, rank, *_: ComplEx(135, 46, rank, 0.1))
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    monkeypatch.setattr("logging.disable", lambda level: None)
    runpy.run_path(ROOT / "examples" / example)
    assert re.search(r"with CompilE: test MRR 0\.\d+|\(observed\)|ultraquery +0\.\d+", capsys.readouterr().out)


MODULES = [found.name for found in pkgutil.walk_packages(torch_kgcr.__path__, "torch_kgcr.")]


@pytest.mark.parametrize("name", [name for name in MODULES if ">>> " in Path(find_spec(name).origin).read_text()])
def test_the_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed
