"""The README's code, the tutorial's and the examples all run."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_pages_code_runs(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, ran = {}, 0
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^kgcr (.*)", code, re.M):
            arguments = shlex.split(line, comments=True)
            quick = ["--epochs", 1, "--hidden-channels", 8] * (
                arguments[0] in ("run", "train") and "--epochs" not in line
            )
            assert cli(*arguments, *quick, *["--types", "2p", "--pairs", 10] * (arguments[0] == "run"))
            ran += 1
    assert ran and "kg" in names


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_an_example_runs(example, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", [example, "--epochs", "1"])
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    runpy.run_path(ROOT / "examples" / example)
    assert re.search(r"with CompilE: test MRR 0\.\d+|\(observed\)", capsys.readouterr().out)
