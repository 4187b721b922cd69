"""A user's question, answered by name and with reasons."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.nn import Link, Solver, make_solver
from torch_kgcr.nn.kge.base import record_of
from torch_kgcr.nn.kge.scorer import evaluating
from torch_kgcr.nn.solvers.factory import default_solver
from torch_kgcr.query import Negation, Query, parse_select
from torch_kgcr.query.sparql.terms import local_name
from torch_kgcr.symbolic.reasoning import ReasoningTrees

if TYPE_CHECKING:
    import pandas as pd

PREDICTED = 10


@dataclass
class Answer:
    """One answer.

    Attributes:
        entity: Its name.
        score: Its truth value, which is 1 if it is known.
        known: Whether the graph's links alone give it.
        links: Its best grounding, from the anchors on: ``head``, ``relation``, ``tail``, ``score`` and ``known``.
    """

    entity: str
    score: float
    known: bool
    links: list[dict[str, Any]]

    def chain(self) -> list[str]:
        """The links in words, with the score of each predicted one."""
        return [
            f"{local_name(link['head'])} –{local_name(link['relation'])}→ {local_name(link['tail'])}"
            + ("" if link["known"] else f" (predicted, {link['score']:.2g})")
            for link in self.links
        ]


class Answers(list[Answer]):
    """A list of answers, known ones first, that displays as a table."""

    def rows(self) -> list[dict[str, Any]]:
        """The answers as dictionaries."""
        return [asdict(answer) for answer in self]

    def to_frame(self) -> pd.DataFrame:
        """One row an answer."""
        import pandas as pd

        rows = [(answer.entity, answer.score, answer.known, "; ".join(answer.chain())) for answer in self]
        return pd.DataFrame(rows, columns=["entity", "score", "known", "links"])

    def __repr__(self) -> str:
        return self.to_frame().to_string() if self else "no answers"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html()


def ask(
    kg: KnowledgeGraph,
    query: str | Query,
    model: Any = None,
    *,
    top: int | None = None,
    solver: str | None = None,
    **settings: Any,
) -> Answers:
    """Answers a question from every link of the graph, whatever its split, and explains each answer.

    Args:
        kg: The graph.
        query: SPARQL, or a query by name.
        model: A link predictor. Without one, only known answers are found.
        top: The most answers to give. By default the query's ``LIMIT`` or else all known answers and ten more.
        solver: The solver's name. By default as in :func:`~torch_kgcr.nn.make_solver`.
        settings: Settings of the solver.
    """
    require_positive(top=top)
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


def _as_the_model_knows_it(kg: KnowledgeGraph, model: Any) -> KnowledgeGraph:
    """The graph under the model's ids. If it has grown since training, new names take no part in predictions."""
    record = record_of(model)
    if record is None:
        return kg
    grown = set(record.entities) <= set(kg.entities) and set(record.relations) <= set(kg.relations)
    return kg.renumber(record.entities, record.relations, drop=True) if grown else record.align(kg)


def _solver(kg: KnowledgeGraph, model: Any, name: str | None, settings: dict[str, Any]) -> Solver:
    if (name or default_solver(model)) == "calibrated":  # What suits a benchmark's strata does not suit a question.
        settings = {"observed_weight": 1.0, "adapters": {}} | settings
    return make_solver(name, model, kg.full, **settings)


def _predict(kg: KnowledgeGraph, query: Query, settled: list[str], wanted: int, solver: Solver) -> list[Answer]:
    try:
        queries = kg.encode([query])
    except InputError as error:
        raise InputError(f"the model is older than a name in the question ({error}); train it again") from None
    with evaluating(solver):
        scores = solver(queries)[0]
        scores[kg.entities.ids_of(name for name in settled if name in kg.entities)] = 0
        scores, entities = (column[:wanted] for column in scores.sort(descending=True, stable=True))
        reasons = solver.explain(queries, entities[scores > 0])
    return [
        _by_name(kg, entity, score, False, links)
        for entity, score, links in zip(entities.tolist(), scores.tolist(), reasons, strict=False)
        if not all(link.known for link in links)
    ]
