"""How often the host waits on each hot path: for the tests' simulated device, and for a GPU if there is one."""

import sys
import warnings
from pathlib import Path

import torch
from common import options, show

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
import simulated
from workloads import WORKLOADS

import torch_kgcr as kgcr

args = options(__doc__, needs_data=False)
umls = kgcr.read_graph("umls")


def warmed_up(prepare, device):
    torch.manual_seed(0)
    work = prepare(umls.to(device))
    work()
    return work


def on_gpu(work):
    """torch can warn at each sync that it knows of."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        work()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


for name, (prepare, most) in WORKLOADS.items():
    work = warmed_up(prepare, simulated.DEVICE)
    with simulated.counting() as counts:
        work()
    row = {"operations": counts.operations, "syncs, simulated": counts.syncs.total(), "allowed": most}
    show(name, [row | ({} if args.device == "cpu" else {"syncs, GPU": on_gpu(warmed_up(prepare, args.device))})])
