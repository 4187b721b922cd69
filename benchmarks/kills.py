"""Kills `kgcr train` at random moments, half of them while it writes. Every file must open, and the run resume."""

import random
import shutil
import subprocess
import sys
import time

import torch
from common import OUT, options, show

from torch_kgcr import load_model
from torch_kgcr.storage import read_tensors

args = options(__doc__, kills=20)
folder, rng = OUT / "kills", random.Random(0)
shutil.rmtree(folder, ignore_errors=True)
model, checkpoint = folder / "model", folder / "model.checkpoint"


def start(path):
    settings = ["--recipe", "n3", "--epochs", "12", "--hidden-channels", "300", "--device", args.device]
    command = [sys.executable, "-m", "torch_kgcr", "train", args.data / "umls-rnnlogic", "--out", path, *settings]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def equals_reference():
    pairs = zip(load_model(model).parameters(), load_model(folder / "reference").parameters(), strict=True)
    return all(torch.equal(one, other) for one, other in pairs)


start(folder / "reference").wait()
kills = while_writing = resumed = 0
while kills < args.kills:
    for scratch in folder.glob(".*.partial"):
        shutil.rmtree(scratch)
    process, target = start(model), ".model.partial" if kills % 4 == 3 else ".*.partial"
    while process.poll() is None and not any(folder.glob(target)):
        time.sleep(0.0005)
    time.sleep(rng.uniform(0, 0.003 if kills % 2 else 1.0))
    process.kill()
    if process.wait() != 0:
        kills, while_writing = kills + 1, while_writing + any(folder.glob(".*.partial"))
    if checkpoint.exists():
        read_tensors(checkpoint, "checkpoint")
    if model.exists():
        assert equals_reference()
    if kills % 4 == 0:
        assert start(model).wait() == 0 and equals_reference()
        resumed += 1
show(
    "Every file opened", [{"kills": kills, "while writing": while_writing, "runs resumed to the same weights": resumed}]
)
