import json
import os
import random
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest
import simulated  # noqa: F401  It must come before anything that loads Triton.
import torch
from click.testing import CliRunner
from hypothesis import settings

import torch_kgcr
import torch_kgcr.training
from torch_kgcr.cli import main
from torch_kgcr.training import Trainer

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers share the cores.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The README's test is much the longest, so it starts first, while other workers take the rest."""
    items.sort(key=lambda item: "test_the_readme_works" not in item.name)


@pytest.fixture(scope="session", params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    if not Path(os.environ.get("KGCR_TEST_DATA", "/nowhere")).is_dir():
        pytest.skip("KGCR_TEST_DATA does not name the folder of benchmark data")
    return Path(os.environ["KGCR_TEST_DATA"])


@pytest.fixture(scope="session")
def umls():
    return torch_kgcr.read_graph("umls")


@pytest.fixture(scope="session")
def model(umls):
    """A small, calibrated model of UMLS. Tests must not change it."""
    model = torch_kgcr.train(umls, "n3", hidden_channels=32, epochs=4, batch_size=200, lr=0.3)
    torch_kgcr.training.calibrate(model, umls)
    return model


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "umls.safetensors"
    torch_kgcr.save_model(model, path)
    return path


class Cli:
    def __call__(self, *arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr


@pytest.fixture(scope="session")
def cli():
    return Cli()


def family_links(prefix="p", size=120, seed=0):
    """A forest by ``parent``, with ``grandparent`` and a random ``knows``."""
    rng = random.Random(seed)
    parent = {i: rng.randrange(max(0, i - 20), i) for i in range(1, size)}
    links = [(i, "parent", up) for i, up in parent.items()]
    links += [(i, "grandparent", parent[up]) for i, up in parent.items() if up]
    links += [(i, "knows", rng.randrange(size)) for i in range(size // 2)]
    return [(f"{prefix}{head}", rel, f"{prefix}{tail}") for head, rel, tail in links]


@pytest.fixture(scope="session")
def family():
    return family_links()


@pytest.fixture(scope="session")
def other_family():
    """Other people, whose relations are met in another order."""
    return family_links("q", 90, seed=1)[::-1]


@pytest.fixture
def interrupt_epoch(monkeypatch):
    """Makes the n-th epoch that begins end in Ctrl-C. Returns the growing list of the epochs that began."""

    def arm(n):
        epoch, begun = Trainer.epoch, []

        def counted(trainer, number):
            begun.append(number)
            if len(begun) == n:
                raise KeyboardInterrupt
            return epoch(trainer, number)

        monkeypatch.setattr(Trainer, "epoch", counted)
        return begun

    return arm


@pytest.fixture
def quick_rnnlogic(monkeypatch):
    for name, value in {"ROUNDS": 1, "FIRST_STEPS": 15, "STEPS": 3, "RULES": 40, "FINAL_RULES": 40}.items():
        monkeypatch.setattr(f"torch_kgcr.training.rules.rnnlogic.{name}", value)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder, and the local address that serves it."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.fixture(scope="session", autouse=True)
def quick_fusion():
    with patch.multiple("torch_kgcr.nn.fusion.sizes", SMALL_GRAPH_EPOCHS=2, SMALL_GRAPH_FOLDS=1):
        yield
