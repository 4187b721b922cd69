"""What the benchmark scripts share: options, timing, tables, and results that survive an interruption."""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import torch

import torch_kgcr as kgcr
from torch_kgcr.atomic import atomic
from torch_kgcr.nn.kge.scorer import inner_products

OUT = Path(__file__).parent / "out"


def options(description, **defaults):
    """Parses --data, --device and a script's own options. A list as a default takes any number of values."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=os.environ.get("KGCR_TEST_DATA"), help="the folder of graphs")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    for name, default in defaults.items():
        kind = {"nargs": "*", "type": type(default[0])} if isinstance(default, list) else {"type": type(default)}
        parser.add_argument("--" + name.replace("_", "-"), default=default, help=f"default: {default}", **kind)
    args = parser.parse_args()
    if args.data is None:
        parser.error("pass --data or set KGCR_TEST_DATA")
    OUT.mkdir(exist_ok=True)
    print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads", flush=True)
    return args


def graph(args, name):
    """A benchmark graph. ICEWS18 is split by time, as ICEWS18+H is."""
    source = name if name in ("umls", "kinships") else args.data / name
    return kgcr.read_graph(source, temporal=name == "icews18").to(args.device)


def timed(function, repeats=1):
    """The last result of a function, and its best time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


@torch.no_grad()
def matmul_seconds(table):
    """The bare float32 matmul's time for one row against a table, by torch.mm or by oneDNN, whichever is faster."""
    vectors, out = table.new_empty(256, table.shape[1]).normal_(), table.new_empty(256, len(table))
    ways = (lambda: torch.mm(vectors, table.T, out=out), lambda: inner_products(vectors, table))
    return min(timed(lambda way=way: [way().shape for _ in range(20)], repeats=2)[1] for way in ways) / (20 * 256)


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
    return json.loads(output.splitlines()[-1]) | {"gigabytes": usage.ru_maxrss / 2**20}


def remembered(name, function):
    """The JSON result of a function, computed once. Delete benchmarks/out to measure again."""
    path = OUT / f"{name}.json"
    if not path.exists():
        result = json.dumps(function())
        with atomic(path) as scratch:
            scratch.write_text(result)
    return json.loads(path.read_text())


def trained(name, kg, recipe="default", **settings):
    """A model that is trained once, and its metrics with the minutes that training took."""
    path = OUT / f"{name}.safetensors"

    def train():
        checkpoint = path.with_suffix(".checkpoint")
        model, seconds = timed(lambda: kgcr.train(kg, recipe, checkpoint=checkpoint, **settings))
        if model.record.interrupted:
            raise KeyboardInterrupt
        kgcr.save_model(model, path)
        checkpoint.unlink()
        metrics = {split: kgcr.evaluate_links(model, kg, split) for split in ("val", "test")}
        return metrics | {"minutes": seconds / 60, "threads": torch.get_num_threads()}

    result = remembered(name, train)
    return kgcr.load_model(path, kg.device), result


def show(title, rows, digits=3):
    """Prints rows as a table."""
    print(f"\n{title}\n{pd.DataFrame(rows).round(digits).to_string(index=False, na_rep='')}", flush=True)


def predictor(name, kg):
    """The one small link predictor of a graph that all solvers share."""
    return trained(f"{name}-predictor", kg, hidden_channels=100, epochs=8)
