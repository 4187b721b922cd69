"""The Triton kernels against their tensor versions: on a GPU if there is one, and otherwise in Triton's interpreter."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from oracles import graph_of, random_links

from torch_kgcr import TripleIndex
from torch_kgcr.nn.predictors.message_passing import aggregation, propagation
from torch_kgcr.nn.predictors.message_passing.aggregation import Edges, Rows, aggregate
from torch_kgcr.nn.solvers.search import composition
from torch_kgcr.nn.solvers.search.beam import Block
from torch_kgcr.nn.solvers.search.composition import Scaling, compose

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def both_versions(module, function, monkeypatch):
    monkeypatch.setattr(module, "can_compile", lambda tensor: False, raising=False)
    found = []
    for launches in (True, False):
        monkeypatch.setattr(module, "can_launch", lambda tensor, launches=launches: launches)
        found.append(function())
    return found


@pytest.mark.parametrize("moments", [False, True])
@pytest.mark.parametrize("width", [5, 64])
def test_aggregation_and_its_gradients(width, moments, monkeypatch):
    """Node 0 is a hub with several tiles of edges, node 40 has none, and the two rows share some states."""
    links = random_links(random.Random(0), 10, 2, 15) | {(0, 1, tail) for tail in range(1, 40)}
    edges = Edges.along(TripleIndex(graph_of(links, 41, 2, DEVICE)))
    with torch.device(DEVICE):
        slot = torch.stack([torch.arange(41), torch.arange(41) + 20]).int()
        rows = Rows(slot, torch.tensor([1, 0]), torch.rand(2, 41).where(torch.arange(41) % 2 == 0, 0))
        values = [torch.randn(*shape, width, requires_grad=True) for shape in ([61], [2, 4], [2])]
        targets = torch.tensor([0, 0, 0, 1, 1, 1]), torch.tensor([0, 3, 40, 0, 4, 39])

    def outputs():
        out = aggregate(edges, rows, values, targets, moments)
        return out, torch.autograd.grad(out.sin().sum(), values)

    torch.testing.assert_close(*both_versions(aggregation, outputs, monkeypatch), atol=2e-3, rtol=2e-3)


@torch.no_grad()
@pytest.mark.parametrize("width", [5, 64])
def test_a_layers_normalisation(width, monkeypatch):
    with torch.device(DEVICE):
        layer, (x, messages) = propagation.Layer(width, False), torch.randn(2, 70, width)
    for parameter in layer.layer_norm.parameters():
        parameter.normal_()
    found = both_versions(propagation, lambda: layer(x, messages, None), monkeypatch)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("t_norm", ["product", "min"])
def test_composition(t_norm, monkeypatch):
    """Query 1 has no pair, and the last tile of columns is short."""
    with torch.device(DEVICE):
        query, row = torch.tensor([0, 0, 0, 2, 2]), torch.tensor([0, 1, 3, 1, 2])
        out, rows, block = 0.3 * torch.rand(3, 1100), torch.rand(4, 1100), Block(row, row, row, query, torch.rand(5), 0)
        scaling = Scaling(-torch.rand(3), 2 + torch.rand(3), 0.9)
    found = both_versions(composition, lambda: compose(out.clone(), rows, block, scaling, t_norm), monkeypatch)
    torch.testing.assert_close(*found)
    assert (found[0] != out).any(1).tolist() == [True, False, True]


def test_the_kernels_compile_for_an_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    printed = subprocess.run(script, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.splitlines() == ["aggregate True", "aggregate_backward True", "normalize True", "compose True"]
