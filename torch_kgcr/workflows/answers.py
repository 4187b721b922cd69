"""A user's question, answered by name and with reasons."""

from __future__ import annotations

import os
import warnings
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch_kgcr.errors import InputError, PartialModelWarning, require_positive
from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.io import load_model
from torch_kgcr.nn import BeamSearch, Link, Predictor, Solver, make_solver
from torch_kgcr.nn.binding import parts_of
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.predictors.pykeen import check_numbering
from torch_kgcr.nn.record import record_of
from torch_kgcr.nn.solvers.factory import default_solver
from torch_kgcr.query import Negation, Query, parse_select
from torch_kgcr.symbolic.reasoning import ReasoningTrees
from torch_kgcr.workflows.common import Graph, Model, graph_of

if TYPE_CHECKING:
    import pandas as pd

PREDICTED = 10


@dataclass
class Answer:
    """One answer.

    Attributes:
        entity: Its name.
        score: Its truth value, which is 1 if it is known. From a solver that has none, the softmax of its score.
        known: Whether the graph's links alone give it.
        links: Its best grounding, from the anchors on: ``head``, ``relation``, ``tail``, ``score`` and ``known``.
        labels: How its names are shown: an IRI by its last part, where no other name of the graph has that.
    """

    entity: str
    score: float
    known: bool
    links: list[dict[str, Any]]
    labels: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    def chain(self) -> list[str]:
        """Returns the links in words, with the score of each predicted one."""
        return [
            "{} –{}→ {}".format(*(self.labels.get(link[role], link[role]) for role in ("head", "relation", "tail")))
            + ("" if link["known"] else f" (predicted, {link['score']:.2g})")
            for link in self.links
        ]


class Answers(list[Answer]):
    """A list of answers, known ones first, that displays as a table."""

    def rows(self) -> list[dict[str, Any]]:
        """Returns the answers as dictionaries."""
        return [{"entity": a.entity, "score": a.score, "known": a.known, "links": a.links} for a in self]

    def to_frame(self) -> pd.DataFrame:
        """Returns a table with one row for each answer."""
        import pandas as pd

        rows = [(answer.entity, answer.score, answer.known, "; ".join(answer.chain())) for answer in self]
        return pd.DataFrame(rows, columns=["entity", "score", "known", "links"])

    def __repr__(self) -> str:
        return self.to_frame().to_string() if self else "no answers"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html()


def ask(
    kg: Graph,
    query: str | Query,
    model: Model | None = None,
    *,
    top: int | None = None,
    solver: str | None = None,
    **settings: Any,
) -> Answers:
    """Answers a question from every link of the graph, whatever its split, and explains each answer.

    Args:
        kg: The graph, or its source.
        query: SPARQL, or a query by name.
        model: A link predictor or a solver, or its file. Without one, only known answers are found.
        top: The most answers to give. By default the query's ``LIMIT`` or else all known answers and ten more.
        solver: The solver's name. By default as in :func:`~torch_kgcr.nn.make_solver`.
        settings: Settings of the solver.

    Returns:
        The known answers, and then the predicted ones from the likeliest on.

    Example:
        >>> links = [("flu", "causes", "fever"), ("aspirin", "treats", "fever")]
        >>> [answer.chain() for answer in ask(links, "SELECT ?drug { :flu :causes ?x . ?drug :treats ?x }")]
        [['flu –causes→ fever', 'aspirin –treats→ fever']]
    """
    require_positive(top=top)
    kg = graph_of(kg, split=False)
    if isinstance(model, str | os.PathLike):
        model = load_model(os.fspath(model), kg.device)
    elif (record := record_of(model)) is not None and record.interrupted:
        warnings.warn(record.partial_note(), PartialModelWarning, stacklevel=2)
    names = kg.entities, kg.relations
    query, limit = parse_select(query) if isinstance(query, str) else (query, None)
    top = limit if top is None else top
    trees = ReasoningTrees(TripleIndex(kg.full), kg.encode([query]))
    known = trees.frontier(trees.batch.shape).keys.tolist()
    found = Answers(_by_name(kg, entity, 1.0, True, _known_links(trees, entity)) for entity in known[:top])
    wanted = PREDICTED if top is None else top - len(found)
    if model is not None and wanted > 0:
        # Known answers need no prediction, and known links can rule an answer out.
        shape = trees.batch.shape
        negated = [trees.frontier(node.branch).keys.tolist() for node in shape.children if isinstance(node, Negation)]
        settled = [kg.entities[entity] for entities in (known, *negated) for entity in entities]
        query, kg = kg.decode(kg.to_ids(query)), _as_the_model_knows_it(kg, model)
        found += _predict(kg, query, settled, wanted, _solver(kg, model, solver, settings))
    labels = ChainMap(*(vocabulary.labels for vocabulary in names))
    for answer in found:
        answer.labels = labels
    return found


def _by_name(kg: KnowledgeGraph, entity: int, score: float, known: bool, links: list[Link]) -> Answer:
    named = [
        {
            "head": kg.entities[head],
            "relation": kg.relations[rel],
            "tail": kg.entities[tail],
            "score": truth,
            "known": seen,
        }
        for head, rel, tail, truth, seen, negated in links
        if not negated
    ]
    return Answer(kg.entities[entity], score, known, named)


def _known_links(trees: ReasoningTrees, answer: int) -> list[Link]:
    tree = trees.of(answer)
    entity, depth = (dict(tree.nodes(data=name)) for name in ("entity", "depth"))
    edges = sorted(tree.edges(data="relation"), key=lambda edge: -depth[edge[0]] - depth[edge[1]])
    return [Link(entity[head], relation, entity[tail], 1.0, True) for head, tail, relation in edges]


def _as_the_model_knows_it(kg: KnowledgeGraph, model: Predictor) -> KnowledgeGraph:
    """The graph under the model's ids. If it has changed a little, new names take no part in predictions."""
    record = record_of(model)
    if record is None:
        for part in parts_of(model):
            check_numbering(part, kg)
        return kg
    if record.inductive:
        return record.align(kg)
    pairs = (record.entities, kg.entities), (record.relations, kg.relations)
    same = all(2 * len(set(old) & set(new)) > len(old) for old, new in pairs)
    return kg.renumber(record.entities, record.relations, drop=True) if same else record.align(kg)


def _solver(kg: KnowledgeGraph, model: Predictor, name: str | None, settings: dict[str, Any]) -> Solver:
    # What suits a benchmark's strata does not suit a question.
    if (name or default_solver(model)) == "calibrated" and not isinstance(model, Solver):
        settings = {"observed_weight": 1.0, "adapters": {}} | settings
    solver = make_solver(name, model, kg.full, **settings)
    if isinstance(solver, BeamSearch) and getattr(solver, "beam", None):  # One question has few rows.
        solver.always_reranks = True
    return solver


def _predict(kg: KnowledgeGraph, query: Query, settled: list[str], wanted: int, solver: Solver) -> list[Answer]:
    try:
        queries = kg.encode([query])
    except InputError as error:
        raise InputError(f"the model is older than a name in the question ({error}); train it again") from None
    with evaluating(solver):
        scores = solver(queries)[0].float()
        scores = scores.clone() if isinstance(solver, BeamSearch) else scores.softmax(0)
        scores[kg.entities.ids_of(name for name in settled if name in kg.entities)] = 0
        scores, entities = (column[:wanted] for column in scores.sort(descending=True, stable=True))
        reasons = solver.explain(queries, entities[scores > 0])
    return [
        _by_name(kg, entity, score, False, links)
        for entity, score, links in zip(entities.tolist(), scores.tolist(), reasons, strict=False)
        if not all(link.known for link in links) or not isinstance(solver, BeamSearch)
    ]
