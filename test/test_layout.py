"""How the package is put together."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import networkx as nx
import pytest

ROOT = Path(__file__).parents[1]
LAYERS = "query graph symbolic nn evaluation training explain io datasets report workflows cli"


@pytest.fixture(scope="module")
def imports():
    """Which file imports which, inside functions and for type checking too."""
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("torch_kgcr/**/*.py")}
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}
    graph = nx.DiGraph()
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("torch_kgcr"):
                targets = (f"{node.module}.{alias.name}" for alias in node.names)
                graph.add_edges_from((name, target if target in files else node.module) for target in targets)
    return graph


def test_no_files_import_each_other_in_a_circle(imports):
    assert len(imports) > 100 and not list(nx.simple_cycles(imports, 10)) and nx.is_directed_acyclic_graph(imports)


def test_a_package_imports_only_from_those_before_it(imports):
    level = {f"torch_kgcr.{name}": i for i, name in enumerate(LAYERS.split())}

    def of(module):
        return level.get(".".join(module.split(".")[:2]), -1)

    assert not [
        edge for edge in imports.edges if of(edge[1]) > of(edge[0]) and edge[0].count(".") and "__main__" not in edge[0]
    ]


def test_the_library_loads_no_command_line_plotting_or_rdf_package():
    code = (
        "import sys; from torch_kgcr import *; print({'click', 'matplotlib', 'rdflib', 'pyoxigraph'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_oldest_versions_that_ci_tries_are_those_that_we_declare():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [
        *project["dependencies"],
        *(line for lines in project["optional-dependencies"].values() for line in lines),
    ]

    def versions(lines, sign):
        return {
            name: re.sub(r"(\.0)+$", "", version) for name, _, version in (x.partition(sign) for x in lines) if version
        }

    assert versions(declared, ">=") == versions((ROOT / ".ci/oldest.txt").read_text().splitlines(), "==")
