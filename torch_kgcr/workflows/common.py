"""What the workflows share: their inputs, their folders and their result."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_kgcr import distributed
from torch_kgcr.atomic import reserved
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation import QueryResults
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.io import betae, load_model, read_graph, read_queries
from torch_kgcr.io.files import unzipped
from torch_kgcr.io.graphs import EMBEDDED
from torch_kgcr.io.queries import holds_queries
from torch_kgcr.nn import ULTRA, BeamSearch, Fusion, Predictor, Solver, UltraQuery, as_scorer
from torch_kgcr.nn.binding import on_device_of, parts_of
from torch_kgcr.nn.changes import GraphChange
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.record import record_of
from torch_kgcr.symbolic import sample_queries

if TYPE_CHECKING:
    from torch_kgcr.report import Report

log = logging.getLogger("torch_kgcr")
PathLike = str | os.PathLike[str]
Graph = KnowledgeGraph | PathLike
Model = Predictor | PathLike


@dataclass(repr=False)
class Result:
    """What a workflow found. It displays as its findings.

    Attributes:
        summary: The object that the command prints with ``--json``.
        report: The same as tables and sentences, with the audit and each solver's results.
        model: The model, if the workflow had one.
    """

    summary: dict[str, Any]
    report: "Report"
    model: Predictor | None = None

    def __repr__(self) -> str:
        return "\n".join(self.report.findings())


class Clock:
    """Adds the time that they took to the parts of a summary."""

    def __init__(self) -> None:
        self.start = self.last = time.perf_counter()

    def lap(self, summary: dict[str, Any]) -> dict[str, Any]:
        """``summary``, with the ``seconds`` since the last lap."""
        before, self.last = self.last, time.perf_counter()
        return summary | {"seconds": self.last - before}

    def result(self, summary: dict[str, Any], report: "Report", model: Predictor | None = None) -> Result:
        """The result, with the ``seconds`` since the start."""
        return Result(summary | partial_flag(model) | {"seconds": time.perf_counter() - self.start}, report, model)


def partial_flag(model: object) -> dict[str, bool]:
    """What a summary says of a model whose training was cut short."""
    return {"partial": True} if (record := record_of(model)) is not None and record.interrupted else {}


def leads() -> bool:
    """Whether this process is the one that writes."""
    return distributed.rank() == 0


def graph_of(graph: Graph, **reading: Any) -> KnowledgeGraph:
    """A graph as it is, or read from a source with a note of what was left out."""
    if isinstance(graph, KnowledgeGraph):
        return graph
    kg = read_graph(graph, **reading)
    if dropped := [f"{count:,} {reason.replace('_', ' ')}" for reason, count in kg.dropped.items() if count]:
        log.info("Dropped: %s.", ", ".join(dropped))
    for note in kg.notes:
        log.info(note)
    return kg


def is_benchmark(kg: KnowledgeGraph) -> bool:
    """Whether a graph is built in or BetaE's, and so no user's own."""
    return kg.source is not None and (
        kg.source in [path.resolve() for path in EMBEDDED.values()] or betae.is_betae(kg.source)
    )


def loaded(model: Model, kg: KnowledgeGraph) -> tuple[Any, KnowledgeGraph]:
    """A model and a graph on one device. A file is loaded to the graph's, and a graph follows a model to its own."""
    if isinstance(model, str | os.PathLike):
        return load_model(Path(model), kg.device), kg
    return model, on_device_of(model, kg)


def inner_predictor(model: Any) -> Any:
    """The link predictor inside a solver, if it has one. Any other model as it is."""
    if isinstance(model, BeamSearch):
        return model.predictor
    return getattr(model, "model", model) if isinstance(model, Solver) else model


def described_by(model: object, kg: KnowledgeGraph) -> KnowledgeGraph:
    """A graph with the display names and types that a model was trained with, where it has none of its own."""
    return kg if (record := record_of(model)) is None else record.describe(kg)


def model_of(model: Model, kg: KnowledgeGraph) -> tuple[Predictor, KnowledgeGraph]:
    """A model to measure or to look into, and the graph under its ids. An inductive model may read any graph."""
    model, kg = loaded(model, kg)
    if (record := record_of(model)) is None:
        return model, kg
    kg = record.align(record.describe(kg))
    if not record.inductive:
        change = record.compare(kg)
        change.check(inductive=False)
        if change.memorised.numel():
            log.info(deletion_note(change))
    return model, kg


def deletion_note(change: GraphChange) -> str:
    """The sentences on links that a model's graph had, and this one lacks."""
    note = f"Rows were deleted since the model was trained: {change.deleted.shape[1]:,}. They are not predicted."
    if count := change.memorised.shape[1]:
        note += f" It was trained on {count:,} of them, which still sway its scores. To unlearn them, train --from it."
    return note


@contextmanager
def remembering(*models: object) -> Iterator[None]:
    """Lets every fusion among some models, which must not change, remember its rows from one solver to the next."""
    with ExitStack() as stack:
        for part in (part for model in models for part in parts_of(model) if isinstance(part, Fusion)):
            stack.enter_context(part.caching())
        yield


def has_composite_view(model: Predictor, kg: KnowledgeGraph) -> bool:
    """Whether the composite view applies to a model."""
    try:
        with evaluating(model):
            if (scorer := as_scorer(model, kg.train)).view != "solved":
                scorer.translate(*kg.train.edge_index.new_zeros(2, 1))
    except InputError:
        return False
    return True


def pretraining_note(model: object) -> list[str]:
    """The caveat that goes with ULTRA's published weights."""
    graphs = "FB15k-237, WN18RR and CoDEx-M, and ultra_4g and ultraquery on NELL995 too"
    note = f"ULTRA's weights were trained on {graphs}. On those, or on graphs cut from them, this is not zero-shot."
    return [note] if isinstance(model, ULTRA | UltraQuery) and record_of(model) is None else []


def new_report(kg: KnowledgeGraph, **results: Any) -> "Report":
    """A report under the name of the graph's file."""
    from torch_kgcr.report import Report  # It loads matplotlib.

    return Report("graph" if kg.source is None else kg.source.name, kg, **results)


def published(
    kg: KnowledgeGraph, queries: QuerySet | PathLike | None, types: Sequence[str] | None, split: str
) -> QuerySet | None:
    """The queries that were given or, failing that, those of the graph's own folder, if it has any."""
    if queries is None:
        if kg.source is None or not holds_queries(kg.source, split_name(split)):
            return None
        queries = read_queries(kg.source, kg, split)
        log.info("Using the queries in %s, and drawing none.", kg.source.name)
    elif not isinstance(queries, QuerySet):
        path = unzipped(Path(queries).expanduser())
        unnamed = path.is_dir() and not betae.read_names(path)[0]
        if unnamed and not (kg.source is not None and betae.is_betae(kg.source)):
            raise InputError(
                f"{path} has no id2ent.pkl to match its ids by; give the BetaE folder that it belongs to as GRAPH"
            )
        # Bare ids are those of the graph's folder, whatever ids a model has given kg.
        queries = read_queries(path, kg, split, ids_of=kg.source if unnamed else None)
    return queries if types is None else queries.select(types)


def sample(kg: KnowledgeGraph, types: Sequence[str] | None, pairs: int, **options: Any) -> QuerySet:
    """Samples queries, with a note of the strata that came short."""
    queries = sample_queries(kg, types, pairs, **options)
    if short := [f"{kind}/{label} by {count:,}" for (kind, label), count in queries.shortfall.items()]:
        listed = ", ".join(short[:6]) + f" and {len(short) - 6} more" * (len(short) > 6)
        log.info("The search did not fill every %s stratum. Short: %s.", queries.split, listed)
    return queries


def note_stale(results: QueryResults) -> None:
    """Says how many listed answers were not ranked, if any."""
    if results.stale:
        log.info("Not ranked: %s listed answers that are not hard on this graph.", f"{results.stale:,}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the folder of a result and keeps other commands from it, so that a bad path fails before the work."""
    folder = path.resolve().parent
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a folder is needed")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} is not writable")
    with reserved(path, wait=False) if leads() else nullcontext():
        yield


@contextmanager
def reporting(out: PathLike | None, report: "Report | None") -> Iterator[None]:
    """Checks a report's folder before a block, and writes any report as the block leaves it."""
    from torch_kgcr.report.page import PAGE, check_folder, write_report

    with nullcontext() if out is None else writing(Path(out, PAGE)):
        if out is not None and leads():
            check_folder(Path(out))
        yield
        if out is not None and report is not None and leads():
            log.info("Wrote %s", write_report(Path(out), report))
