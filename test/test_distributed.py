"""Two processes under torchrun against one. As a script, this file is what each process runs."""

import json
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist

from torch_kgcr import evaluate_links, evaluate_queries, hardness, load_model, read_graph, sample_queries, train
from torch_kgcr.distributed import process_group, rank, shared
from torch_kgcr.nn import CQDHybrid
from torch_kgcr.training import Schedule, Task, Trainer

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


def results(model_file):
    kg, model = read_graph("umls"), load_model(model_file)
    queries = sample_queries(kg, ["2p", "pi", "2in"], 20)
    exact = {
        "queries": [repr(query) for query in queries],
        "audit": hardness(queries, kg.observed("test"), kg.test).rows(),
        "ranks": evaluate_queries(CQDHybrid(model, kg.observed("test")), queries, kg).ranks.tolist(),
        "links": evaluate_links(model, kg),
    }
    settings = {"hidden_channels": 8, "epochs": 2, "batch_size": 500, "lr": 0.3}
    changes = [{"negatives": 0}, {"negatives": 2000}, {"optimizer": "adam", "lr": 0.03}]
    changes += [{"fusion": True, "max_length": 1, "epochs": 1}]
    with patch.multiple("torch_kgcr.nn.fusion.sizes", SMALL_GRAPH_EPOCHS=1, SMALL_GRAPH_FOLDS=2):
        models = [train(kg, "n3", **settings | change) for change in changes]
    models += [train(kg, architecture=name, epochs=1, max_steps=5, max_length=1) for name in ("neurallp", "rules")]
    quick = {"epochs": 1, "max_steps": 8, "batch_size": 15, "val_queries": 1, "hidden_channels": 8, "dropout": 0}
    models.append(train(kg, architecture="gnn-qe", num_layers=1, **quick))
    return exact, [evaluate_links(model, kg)["mrr"] for model in models]


class Disagreeing(Task):
    """Its validation score falls in the first process, and rises in the second."""

    def __init__(self):
        self.module, self.calls = torch.nn.Linear(1, 1), 0

    def batches(self, epoch):
        return [torch.arange(2)]

    def losses(self, batch):
        yield self.module.bias.square().sum()

    def validate(self, module):
        self.calls += 1
        return self.calls if rank() else -self.calls


def torchrun(*arguments):
    return json.loads(subprocess.run([*TORCHRUN, *arguments], stdout=subprocess.PIPE, check=True, timeout=200).stdout)


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def test_two_processes_get_what_one_does(model_file):
    (exact, trained), (expected, alone) = torchrun(__file__, model_file), results(model_file)
    assert exact == expected
    assert trained == pytest.approx(alone, abs=0.01)


def test_a_command_writes_and_prints_once(cli, tmp_path):
    arguments = ["generate", "umls", "--types", "2p,2i", "--pairs", "10"]
    assert (
        torchrun("-m", "torch_kgcr", *arguments, "--out", tmp_path / "two", "--json")["rows"]
        == cli.json(*arguments, "--out", tmp_path / "one")["rows"]
    )
    assert all(
        path.read_bytes() == (tmp_path / "two" / path.name).read_bytes() for path in (tmp_path / "one").iterdir()
    )


if __name__ == "__main__":
    sys.setswitchinterval(1.0)  # Gloo's threads then seldom get the GIL, which brings out a hang at the end.
    with process_group(torch.device("cpu")):
        with shared():
            found = results(sys.argv[1])
            (trainer := Trainer(Disagreeing(), Schedule(epochs=5, patience=1))).run()
            assert len(trainer.history) == 2  # Both follow the first, or the second would wait for it for ever.
        if dist.get_rank() == 0:  # Outside the block, one process may work alone.
            assert evaluate_links(load_model(sys.argv[1]), read_graph("umls")) == found[0]["links"]
            print(json.dumps(found))
        dist.all_gather_object([None, None], "done")
