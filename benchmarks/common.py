"""What the benchmark scripts share: options, timing, tables, and results that survive an interruption."""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import torch_kgcr as kgcr
from torch_kgcr.atomic import atomic
from torch_kgcr.nn.registry import solver_named
from torch_kgcr.storage import digest
from torch_kgcr.training import Trainer, make_recipe
from torch_kgcr.training.links import LinkTask

OUT = Path(__file__).parent / "out"
LIBRARY = digest([path.read_text() for path in sorted(Path(kgcr.__file__).parent.rglob("*.py"))], [])
SCRIPT = {}  # This script's source and options. A list of options only selects among results, so it is left out.


def options(description, needs_data=True, **defaults):
    """Parses --data, --device and a script's own options. A list as a default takes any number of values."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=os.environ.get("KGCR_TEST_DATA"), help="the folder of graphs")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    for name, default in defaults.items():
        kind = {"nargs": "*", "type": type(default[0])} if isinstance(default, list) else {"type": type(default)}
        parser.add_argument("--" + name.replace("_", "-"), default=default, help=f"default: {default}", **kind)
    args = parser.parse_args()
    if needs_data and args.data is None:
        parser.error("pass --data or set KGCR_TEST_DATA")
    OUT.mkdir(exist_ok=True)
    SCRIPT.update({name: str(value) for name, value in vars(args).items() if not isinstance(value, list)})
    SCRIPT["source"] = Path(sys.argv[0]).read_text()
    print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads", flush=True)
    return args


def graph(args, name):
    """A benchmark graph. ICEWS18 is split by time, as ICEWS18+H is. Of ATT&CK, a random tenth is held out."""
    if name == "attack":
        rows = pd.read_csv(args.data / name / "links.csv.gz").iloc[:, :3].set_axis(["head", "relation", "tail"], axis=1)
        draw = np.random.default_rng(0).random(len(rows))
        splits = {"train": rows[draw >= 0.1], "val": rows[(draw >= 0.05) & (draw < 0.1)], "test": rows[draw < 0.05]}
        return kgcr.read_graph(splits).to(args.device)
    source = name if name in ("umls", "kinships") else args.data / name
    return kgcr.read_graph(source, temporal=name == "icews18").to(args.device)


def power_law(size, relations=50, communities=100):
    """Ten links an entity. A relation takes each community to another, within which tails follow a power law."""
    rng = np.random.default_rng(0)
    head, rel = np.repeat(np.arange(size), 10), rng.integers(relations, size=10 * size)
    community = np.stack([rng.permutation(communities) for _ in range(relations)])[rel, head % communities]
    member = ((size // communities + 1) ** rng.random(10 * size)).astype(int) - 1
    return pd.DataFrame({"head": head, "relation": rel, "tail": member * communities + community})


def trainer(kg, recipe):
    """A trainer of a new model."""
    torch.manual_seed(0)
    return Trainer(LinkTask(recipe.build(kg.train), kg, recipe), recipe.schedule)


def epoch_seconds(kg, recipe):
    """The time of an epoch after the warm-up."""
    epoch = partial(trainer(kg, recipe).epoch, recipe.warmup)
    return timed(epoch, repeats=1 if kg.device.type == "cpu" else 3)[1]  # A GPU loads its kernels in the first.


def timed(function, repeats=1, clock=time.perf_counter):
    """The last result of a function, and its best time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(clock() - start)
    return result, min(seconds)


cpu_timed = partial(timed, clock=time.process_time)


@torch.no_grad()
def matmul_seconds(table):
    """The bare float32 matmul's time for one row against a table."""
    rows = 256 if table.is_cpu else 8192
    vectors, out = table.new_empty(rows, table.shape[1]).normal_(), table.new_empty(rows, len(table))
    return timed(lambda: [torch.mm(vectors, table.T, out=out).shape for _ in range(20)], repeats=2)[1] / (20 * rows)


def peak_gigabytes():
    """This process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measured(*command):
    """Runs Python with these arguments: the JSON that it prints last, with its peak memory."""
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return json.loads(output.splitlines()[-1]) | {
        "gigabytes": usage.ru_maxrss / 2**20,
        "cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60,
    }


def stamped(name, settings):
    """A name that changes with the settings, the library's source, torch's version and the number of threads."""
    return f"{name}-{digest([settings, LIBRARY, torch.__version__, torch.get_num_threads()], [])[:12]}"


def remembered(name, function, settings=SCRIPT):
    """The JSON result of a function, once for each name and settings. Delete benchmarks/out to measure again."""
    path = OUT / f"{stamped(name, settings)}.json"
    if not path.exists():
        result = json.dumps(function())
        with atomic(path) as scratch:
            scratch.write_text(result)
    return json.loads(path.read_text())


def trained(name, kg, recipe="default", **settings):
    """A model that is trained once, and its metrics with the minutes that training took."""
    recipe = make_recipe(recipe, kg, **settings)
    identity = [recipe.settings(), str(kg.device), digest([], [kg.full.edge_index, kg.full.edge_type]), repr(kg)]
    path = OUT / f"{stamped(name, identity)}.safetensors"

    def train():
        checkpoint = path.with_suffix(".checkpoint")
        model, seconds = timed(lambda: kgcr.train(kg, recipe, checkpoint=checkpoint))
        if model.record.interrupted:
            raise KeyboardInterrupt
        kgcr.save_model(model, path)
        checkpoint.unlink(missing_ok=True)
        metrics = {split: kgcr.evaluate_links(model, kg, split) for split in ("val", "test")}
        return metrics | {"minutes": seconds / 60, "threads": torch.get_num_threads()}

    result = remembered(name, train, identity)
    return kgcr.load_model(path, kg.device), result


def show(title, rows, digits=3):
    """Prints rows as a table."""
    print(f"\n{title}\n{pd.DataFrame(rows).round(digits).to_string(index=False, na_rep='')}", flush=True)


def published_grid(solver):
    """The settings that are searched for a solver. CQD and CQD-Hybrid get their papers' normalisations alone."""
    grid = dict(solver_named(solver).grid)
    return grid | ({"normalization": ("softmax", "sigmoid", "minmax")} if "normalization" in grid else {})


def predictor(name, kg):
    """The one small link predictor of a graph that all solvers share."""
    return trained(f"{name}-predictor", kg, architecture="complex", hidden_channels=100, epochs=8)


def some(queries, count):
    """A seeded sample of each type's queries."""
    generator = torch.Generator().manual_seed(0)
    return queries[
        torch.cat([b.position[torch.randperm(len(b), generator=generator)[:count]] for b in queries.batches])
    ]
