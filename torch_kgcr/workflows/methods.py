"""The solvers of an experiment: which they are, how they are tuned, and the baselines beside them."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.comparison import BASELINES, ON_FUSION
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.nn import (
    CQD,
    FIT,
    AnswerFrequency,
    BeamSearch,
    Distrust,
    Fusion,
    Predictor,
    RelaxedPaths,
    Solver,
    make_solver,
)
from torch_kgcr.nn.registry import settings_of
from torch_kgcr.query import QueryGraph
from torch_kgcr.symbolic import sample_queries
from torch_kgcr.workflows.common import log

_PUBLISHED = ("cqd", "cqd-hybrid", "qto", "fit")
_EXACT_UP_TO = 2000  # Entities. On larger graphs, QTO alone would take longer than all the rest.


def search_solvers(kg: KnowledgeGraph, queries: QuerySet | None = None) -> list[str]:
    """The names of the solvers that are tried on a predictor by default."""
    graphs = [batch for batch in (queries.batches if queries else ()) if isinstance(batch.shape, QueryGraph)]
    exact = ["qto"] if kg.num_nodes <= _EXACT_UP_TO else []
    if beyond := [batch.type for batch in graphs if not all(map(FIT.takes, batch.shape.cases))]:  # type: ignore[attr-defined]
        log.info("fit is left out, since it cannot take queries of these types: %s.", ", ".join(beyond))
    elif graphs and exact:
        exact.append("fit")
    return ["cqd", "cqd-hybrid", *exact, "calibrated"]


def on_predictors(solver: str, model: Predictor) -> dict[str, Predictor]:
    """The methods that a solver and a model make: the predictor of each, by its label.

    A fusion remembers the observed links, which hides what CQD-Hybrid adds to CQD. So a published solver runs on the
    predictor inside the fusion under its own name, as in its paper, and on the fusion too.
    """
    if isinstance(model, Fusion) and solver in _PUBLISHED:
        return {solver: model.model, solver + ON_FUSION: model}
    return {solver: model}


def predictor_kinds(solvers: Mapping[str, object]) -> dict[str, str]:
    """``fusion`` or ``bare`` for each search, if a fusion and its own predictor are both in use."""
    models = {name: solver.predictor for name, solver in solvers.items() if isinstance(solver, BeamSearch)}
    kinds: dict[str, str] = {}
    for fusion in (model for model in models.values() if isinstance(model, Fusion)):
        if bare := [name for name, model in models.items() if model is fusion.model]:
            kinds |= dict.fromkeys(bare, "bare") | {name: "fusion" for name, model in models.items() if model is fusion}
    return kinds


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
