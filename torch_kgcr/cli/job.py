"""One run of a command: its graph, its device, its processes and its output."""

from __future__ import annotations

import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import click
import pandas as pd
import torch

from torch_kgcr import distributed
from torch_kgcr.cli.terminal import show
from torch_kgcr.errors import InputError, PartialModelWarning
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.memory import memory_budget
from torch_kgcr.workflows.common import graph_of, leads, log


@dataclass
class Job:
    """What a command works with. Under ``torchrun``, only the first process prints."""

    source: str
    reading: dict[str, Any]
    device: torch.device
    as_json: bool
    notes: list[str]

    def graph(self, **reading: Any) -> KnowledgeGraph:
        """Reads GRAPH onto the device."""
        return graph_of(self.source, **self.reading | reading).to(self.device)

    def finish(self, summary: dict[str, Any], *shown: str | tuple[str, pd.DataFrame]) -> None:
        """Prints the sentences and the titled tables or, as JSON, ``summary`` with every sentence as ``notes``."""
        if leads() and self.as_json:
            said = [*summary.get("notes", ()), *self.notes, *(item.strip() for item in shown if isinstance(item, str))]
            click.echo(json.dumps(summary | {"notes": list(dict.fromkeys(filter(None, said)))}))
        elif leads():
            show(item for item in shown if item)


class _Notes(logging.Handler):
    """Says each of the library's notes once, on standard error."""

    def __init__(self) -> None:
        super().__init__()
        self.said: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if leads() and (text := record.getMessage()) not in self.said:
            self.said.append(text)
            click.echo(text, err=True)


@contextmanager
def started(source: str, reading: dict[str, Any], device_name: str, memory: str, as_json: bool) -> Iterator[Job]:
    """A job, inside the process group that ``torchrun`` asks for, if it does."""
    device = _device(device_name)
    shared = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) if shared else device.index or 0)
        torch.cuda.set_device(device)
    with ExitStack() as stack:
        if shared:
            stack.enter_context(distributed.process_group(device))
            stack.enter_context(distributed.shared())
        stack.enter_context(memory_budget(memory))
        stack.enter_context(warnings.catch_warnings(action="always", category=PartialModelWarning))
        warnings.showwarning = partial(_show_warning, warnings.showwarning)
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        log.addHandler(notes := _Notes())
        stack.callback(log.removeHandler, notes)
        yield Job(source, reading, device, as_json, notes.said)


def _show_warning(usual: Callable[..., None], message: Any, category: type, *rest: Any) -> None:
    if category is PartialModelWarning:
        log.warning("%s", message)
    else:
        usual(message, category, *rest)


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (number or "0").isdigit()):
        raise InputError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {name}: torch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device(name)
