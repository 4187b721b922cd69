"""A user's question, answered by name and with reasons."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import torch

from torch_kgcr.errors import require_positive
from torch_kgcr.evaluation import make_solver
from torch_kgcr.graph import KnowledgeGraph, QuerySet, TripleIndex
from torch_kgcr.nn import CalibratedCQD, Link
from torch_kgcr.nn.kge.scorer import evaluating
from torch_kgcr.query import Query, parse_select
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
        solver: The solver's name. By default as in :func:`~torch_kgcr.evaluation.make_solver`.
        settings: Settings of the solver.
    """
    require_positive(top=top)
    query, limit = parse_select(query) if isinstance(query, str) else (query, None)
    top = limit if top is None else top
    if getattr(model, "record", None) is not None:
        kg = model.record.align(kg)
    queries = kg.encode([query])
    trees = ReasoningTrees(TripleIndex(kg.full), queries)
    known = trees.frontier(trees.batch.shape).keys
    found = [(entity, 1.0, True, _known_links(trees, entity)) for entity in known[:top].tolist()]
    wanted = PREDICTED if top is None else top - len(found)
    if model is not None and wanted > 0:
        found += _predict(kg, queries, known, wanted, model, solver, settings)

    def by_name(link: Link) -> dict[str, Any]:
        names = {
            "head": kg.entities[link.head],
            "relation": kg.relations[link.relation],
            "tail": kg.entities[link.tail],
        }
        return names | {"score": link.score, "known": link.known}

    return Answers(
        Answer(kg.entities[entity], score, is_known, [by_name(link) for link in links if not link.negated])
        for entity, score, is_known, links in found
    )


def _known_links(trees: ReasoningTrees, answer: int) -> list[Link]:
    tree = trees.of(answer)
    entity, depth = (dict(tree.nodes(data=name)) for name in ("entity", "depth"))
    edges = sorted(tree.edges(data="relation"), key=lambda edge: -depth[edge[0]] - depth[edge[1]])
    return [Link(entity[head], relation, entity[tail], 1.0, True) for head, tail, relation in edges]


def _predict(
    kg: KnowledgeGraph,
    queries: QuerySet,
    known: torch.Tensor,
    wanted: int,
    model: Any,
    name: str | None,
    settings: dict[str, Any],
) -> list[tuple[int, float, bool, list[Link]]]:
    solver = make_solver(name, model, kg.full, **settings)
    if isinstance(solver, CalibratedCQD):  # What suits a benchmark's mix of strata does not suit a question.
        solver.observed_weight, solver.adapters = settings.get("observed_weight", 1.0), settings.get("adapters", {})
    with evaluating(solver):
        scores = solver(queries)[0]
        scores, entities = scores.index_fill(0, known.to(scores.device), 0).sort(descending=True, stable=True)
        entities = entities[:wanted][scores[:wanted] > 0]
        reasons = solver.explain(queries, entities)
    return [
        (e, s, False, links) for e, s, links in zip(entities.tolist(), scores[:wanted].tolist(), reasons, strict=False)
    ]
