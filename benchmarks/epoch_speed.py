"""A default epoch on FB15k-237, and the MRR of the whole training, against another checkout of the library.

The two take turns, each in a process of its own. For release 0.1.0: git worktree add ../release 1fdf714
"""

import os
from pathlib import Path

from common import measured, options, show

TRAINING = """
import json, sys, time
import torch_kgcr as kgcr
from torch_kgcr.training.loop import Trainer

epoch, seconds = Trainer.epoch, []

def timed_epoch(*arguments):
    start = time.perf_counter()
    loss = epoch(*arguments)
    seconds.append(time.perf_counter() - start)
    return loss

Trainer.epoch = timed_epoch
kg = kgcr.read_graph(sys.argv[1]).to(sys.argv[2])
model = kgcr.train(kg, architecture="complex", seed=int(sys.argv[3]))
mrr = {f"{split} MRR": kgcr.evaluate_links(model, kg, split)["mrr"] for split in ("val", "test")}
print(json.dumps({"epochs": len(seconds), "seconds an epoch": sum(seconds) / len(seconds), **mrr}))
"""

args = options(__doc__, against="../release", seeds=1)
rows = []
for seed in range(args.seeds):
    for name, checkout in (("against", Path(args.against)), ("this", Path(__file__).parents[1])):
        if not (checkout / "torch_kgcr").is_dir():
            raise SystemExit(f"{checkout} is no checkout of the library")
        os.environ["PYTHONPATH"] = str(checkout.resolve())
        result = measured("-P", "-c", TRAINING, args.data / "fb15k-237", args.device, seed)
        rows.append({"checkout": name, "seed": seed} | result)
        print(rows[-1], flush=True)
show("The default recipe", rows, digits=4)
