"""The solvers of an experiment: which they are, how they are tuned, and the baselines beside them."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.comparison import BASELINES
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.nn import CQD, FIT, AnswerFrequency, Distrust, Predictor, RelaxedPaths, Solver, make_solver
from torch_kgcr.nn.registry import settings_of
from torch_kgcr.query import QueryGraph
from torch_kgcr.symbolic import sample_queries
from torch_kgcr.workflows.common import log

_EXACT_UP_TO = 2000  # Entities. On larger graphs, QTO alone would take longer than all the rest.


def search_solvers(kg: KnowledgeGraph, queries: QuerySet | None = None) -> list[str]:
    """The names of the solvers that are tried on a predictor by default."""
    shapes = [batch.shape for batch in (queries.batches if queries else ()) if isinstance(batch.shape, QueryGraph)]
    exact = ["qto", "fit"] if shapes and all(FIT.takes(case) for shape in shapes for case in shape.cases) else ["qto"]
    return ["cqd", "cqd-hybrid", *exact * (kg.num_nodes <= _EXACT_UP_TO), "calibrated"]


def unrolling_note(solvers: Mapping[str, object], queries: QuerySet) -> list[str]:
    """The caveat for solvers that know trees only, if they meet query graphs."""
    names = [name for name, own in solvers.items() if isinstance(own, Solver) and own.unrolls]
    note = f"These know trees only, and answer a query graph as the tree that it unrolls into: {', '.join(names)}."
    return [note] if names and not all(batch.shape.is_tree for batch in queries.batches) else []


def check_tunable(split: str) -> None:
    """Refuses to report on the queries that settings are chosen on."""
    if split_name(split) != "test":
        raise InputError("--tune chooses settings on validation queries, so it cannot report on them; use --split test")


def tuning_queries(kg: KnowledgeGraph, types: Sequence[str], pairs: int, **options: Any) -> dict[str, QuerySet]:
    """Validation queries that give one setting for every kind of benchmark, as ``tune_solver`` takes them."""
    return {
        "mrr": sample_queries(kg, types, sampling="classic", split="val", num_queries=max(1, pairs // 2), **options),
        "matched_mrr": sample_queries(kg, types, pairs, split="val", **options),
    }


def baselines(kg: KnowledgeGraph, split: str, model: Predictor | None, cqd: object = None) -> dict[str, Solver]:
    """The solvers that learn nothing. ``distrust`` has the predictor and the settings of ``cqd``, if there is one.

    Otherwise it has ``model`` or, failing that, the frequencies for its link scores.
    """
    observed, sizes = kg.observed(split), (kg.num_nodes, kg.num_relations)
    frequency = AnswerFrequency(*sizes, observed)

    if not isinstance(cqd, CQD):
        if model is None:
            log.info("There is no link predictor, so distrust takes its link scores from the frequencies.")
        counts = SimpleNamespace(num_nodes=sizes[0], num_relations=sizes[1], score_tails=frequency.score_tails)
        cqd = make_solver("cqd", counts if model is None else model, observed)
        assert isinstance(cqd, CQD)
    distrust = Distrust(cqd.model, observed, **settings_of(cqd))
    return dict(zip(BASELINES, (frequency, RelaxedPaths(*sizes, observed), distrust), strict=True))
