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

import pytest

import torch_kgcr
from torch_kgcr.nn import ComplEx
from torch_kgcr.training import solver_presets

ROOT = Path(__file__).parents[1]
PAGES = "tutorial", "missing_links", "extending", "predictors", "learned", "query_graphs"


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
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
    assert (ran or page in ("docs/extending.md", "docs/missing_links.md")) and "kg" in names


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
