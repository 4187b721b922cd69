"""The CUDA tests and the GPU benchmarks, on built-in and generated graphs. It needs no data, and stops in ten minutes.

With --device cpu it does the same work on the CPU, which is the baseline for the GPU's times.
"""

import subprocess
import sys
import time
from pathlib import Path

import torch
from common import epoch_seconds, options, power_law, show, timed

import torch_kgcr as kgcr
from torch_kgcr.nn import ULTRA, ComplEx, make_solver
from torch_kgcr.training import make_recipe, mine_rules

args = options(__doc__, needs_data=False, entities=20_000, minutes=9.0)
deadline, on_gpu = time.monotonic() + 60 * args.minutes, args.device.startswith("cuda")
if not on_gpu and "--device" not in sys.argv:
    raise SystemExit("torch sees no GPU; pass --device cpu for the baseline")
print(torch.cuda.get_device_name(args.device) if on_gpu else "No GPU: these are the CPU's times.", flush=True)
selection = ["-k", "cuda or tf32"] if on_gpu else ["test/test_devices.py"]
tests = subprocess.run([sys.executable, "-m", "pytest", "-q", *selection], cwd=Path(__file__).parents[1], timeout=300)

umls, kg = kgcr.read_graph("umls").to(args.device), kgcr.read_graph(power_law(args.entities)).to(args.device)
torch.manual_seed(0)
model = ComplEx(kg.num_nodes, kg.num_relations, 200, init_scale=0.1).to(args.device)
rows_of_test = kg.test.edge_index[0, :64], kg.test.edge_type[:64]
types, found = ["2p", "3p", "2i", "pi", "ip", "2in"], {}


def solve(name):
    solver = make_solver(name, model, kg.observed("test"), beam=32)
    return kgcr.evaluate_queries(solver, found["sampling"][::50], kg)


STAGES = {
    "a fusion on umls, 5 epochs": lambda: kgcr.train(umls, epochs=5),
    "an epoch of NBFNet on umls": lambda: kgcr.train(umls, architecture="nbfnet", epochs=1),
    "counting rules": lambda: mine_rules(kg.train),
    "64 rows of ULTRA": lambda: torch.no_grad()(ULTRA().to(args.device).bind(kg.train).score_tails)(*rows_of_test),
    "indexing": lambda: kgcr.TripleIndex(kg.full),
    "connected, 100 heads": lambda: kgcr.connected(kg.train, kg.train.edge_index[0, :1000:10]),
    "sampling": lambda: kgcr.sample_queries(kg, types, 500),
    "audit": lambda: kgcr.hardness(kgcr.QuerySet(found["sampling"].batches), kg.observed("test"), kg.test),
    "sampling query graphs": lambda: kgcr.sample_queries(umls, "fit", sampling="classic", num_queries=50),
    "solving those": lambda: kgcr.evaluate_queries(
        make_solver("calibrated", found["a fusion on umls, 5 epochs"], umls.observed("test")),
        found["sampling query graphs"],
        umls,
    ),
    **{
        f"20 steps of {name} on umls": lambda name=name: kgcr.train(umls, architecture=name, epochs=1, max_steps=20)
        for name in ("gnn-qe", "betae", "cone")
    },
    "ranking the test links": lambda: kgcr.evaluate_links(model, kg),
    "an epoch": lambda: epoch_seconds(kg, make_recipe("default", kg, fusion=False)),
    **{name: lambda name=name: solve(name) for name in ("cqd", "cqd-hybrid", "qto", "calibrated")},
}
rows = []
for name, stage in STAGES.items():
    rows.append({"stage": name})
    if time.monotonic() < deadline:  # A stage that is not reached has no time.
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        found[name], rows[-1]["seconds"] = timed(stage)
        rows[-1] |= {"GB": torch.cuda.max_memory_allocated() / 2**30} if on_gpu else {}
show(f"{kg}, rank 200", rows)
sys.exit(tests.returncode)
