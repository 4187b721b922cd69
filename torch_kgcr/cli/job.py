"""One run of a command: its graph, its device, its processes and its output."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import pandas as pd
import torch
import torch.distributed as dist

from torch_kgcr import distributed
from torch_kgcr.cli.terminal import show
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.io import betae, load_model, read_graph, read_queries
from torch_kgcr.io.graphs import graph_path
from torch_kgcr.io.queries import holds_queries
from torch_kgcr.memory import memory_budget
from torch_kgcr.nn import KGEModel
from torch_kgcr.report import Report, write_report
from torch_kgcr.report.page import check_folder
from torch_kgcr.symbolic import sample_queries


@dataclass
class Job:
    """What a command works with. Under ``torchrun``, only the first process prints and writes."""

    source: str
    reading: dict[str, Any]
    device: torch.device
    as_json: bool
    start: float

    @property
    def leads(self) -> bool:
        """Whether this process prints and writes."""
        return distributed.rank() == 0

    def graph(self, split: bool = True) -> KnowledgeGraph:
        """Reads GRAPH, and says what was dropped from it."""
        kg = read_graph(self.source, split=split, **self.reading)
        if dropped := [f"{count:,} {reason.replace('_', ' ')}" for reason, count in kg.dropped.items() if count]:
            self.note(f"Dropped: {', '.join(dropped)}.")
        for note in kg.notes:
            self.note(note)
        return kg.to(self.device)

    def model(self, path: Path, kg: KnowledgeGraph) -> tuple[KGEModel, KnowledgeGraph]:
        """Loads a model, and gives the graph its ids."""
        model = load_model(path, self.device)
        return model, model.record.align(kg)

    def published(self, kg: KnowledgeGraph, path: Path | None, types: list[str] | None, split: str) -> QuerySet | None:
        """The queries of ``--queries`` or of GRAPH, if there are any."""
        graph = graph_path(self.source)
        if path is None and not holds_queries(graph, split_name(split)):
            return None
        if path is None or not path.is_dir() or betae.read_names(path)[0]:
            queries = read_queries(path or graph, kg, split)
        elif betae.is_betae(graph):  # Bare ids are those of GRAPH, whatever ids a model has given kg.
            queries = read_queries(path, kg, split, ids_of=graph)
        else:
            raise InputError(
                f"{path} has no id2ent.pkl to match its ids by; give the BetaE folder that it belongs to as GRAPH"
            )
        return queries if types is None else queries.select(types)

    def sample(self, kg: KnowledgeGraph, types: list[str] | None, pairs: int, **options: Any) -> QuerySet:
        """Samples queries, and says which strata came short."""
        queries = sample_queries(kg, types, pairs, progress=True, **options)
        if short := [f"{kind}/{label} by {count:,}" for (kind, label), count in queries.shortfall.items()]:
            listed = ", ".join(short[:6]) + f" and {len(short) - 6} more" * (len(short) > 6)
            self.note(f"The graph cannot fill every {queries.split} stratum. Short: {listed}.")
        return queries

    def report(self, kg: KnowledgeGraph, **results: Any) -> Report:
        """A report under the graph's name."""
        return Report(Path(self.source).resolve().name, kg, **results)

    def prepare(self, folder: Path | None) -> None:
        """Makes an output folder now, so that a bad path fails before the work."""
        if folder is not None:
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file, and a folder is needed")
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise InputError(f"{folder} is not writable")

    def prepare_report(self, folder: Path | None) -> None:
        """:meth:`prepare`, unless the report could replace files of the user's."""
        self.prepare(folder)
        if folder is not None:
            check_folder(folder)

    def write(self, folder: Path | None, report: Report) -> None:
        """Writes a report, if a folder was asked for."""
        if folder is not None and self.leads:
            self.note(f"Wrote {write_report(folder, report)}")

    def note(self, text: str) -> None:
        """Says something on standard error."""
        if self.leads:
            click.echo(text, err=True)

    def finish(self, result: dict[str, Any], *shown: str | tuple[str, pd.DataFrame]) -> None:
        """Prints ``result`` as JSON, or else the sentences and the titled tables."""
        if self.leads and self.as_json:
            click.echo(json.dumps(result))
        elif self.leads:
            show(shown)

    def timed(self, result: dict[str, Any]) -> dict[str, Any]:
        """``result``, with the command's ``seconds``."""
        return result | {"seconds": time.perf_counter() - self.start}


@contextmanager
def started(source: str, reading: dict[str, Any], device_name: str, memory: str, as_json: bool) -> Iterator[Job]:
    """A job, inside the process group that ``torchrun`` asks for, if it does."""
    device = _device(device_name)
    shared = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) if shared else device.index or 0)
        torch.cuda.set_device(device)
    if shared:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        with memory_budget(memory):
            yield Job(source, reading, device, as_json, time.perf_counter())
    finally:
        if shared:
            dist.destroy_process_group()


def _device(name: str) -> torch.device:
    kind, _, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (number or "0").isdigit()):
        raise InputError(f"unknown device {name!r}; choose cpu, cuda or cuda:N")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {name}: torch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device(name)
