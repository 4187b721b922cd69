"""A user's questions, answered by name and with reasons."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import pandas as pd
import torch

from torch_kgcr.errors import InputError, require_positive, unknown
from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.graph.domains import Domains
from torch_kgcr.io.files import file_path
from torch_kgcr.io.queries import read_questions
from torch_kgcr.io.sheets import with_names
from torch_kgcr.nn import BeamSearch, CalibratedCQD, Link, Solver, make_solver
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.odds import MISSING, check_missing, meaning
from torch_kgcr.nn.record import record_of
from torch_kgcr.nn.solvers.factory import default_solver
from torch_kgcr.nn.solvers.search.explanation import Account
from torch_kgcr.progress import track
from torch_kgcr.query import Entity, Intersection, Negation, Projection, Query, parse_select, to_sparql
from torch_kgcr.query.sparql import Select
from torch_kgcr.query.sparql.terms import RDF_TYPE, local_name
from torch_kgcr.symbolic.reasoning import ReasoningTrees
from torch_kgcr.workflows.answers import Answer, Answers, answers_table
from torch_kgcr.workflows.common import Graph, Model, PathLike, described_by, graph_of
from torch_kgcr.workflows.tables import tabling
from torch_kgcr.workflows.using import model_for_use, on_graph

PREDICTED = 10
Question = str | Query


@overload
def ask(kg: Graph, query: Question, model: Model | None = None, **options: Any) -> Answers: ...
@overload
def ask(kg: Graph, query: Path | list[Any], model: Model | None = None, **options: Any) -> pd.DataFrame: ...
def ask(kg: Graph, query: Any, model: Model | None = None, **options: Any) -> Answers | pd.DataFrame:
    """Answers a question from every link of the graph, whatever its split, and explains each answer.

    Args:
        kg: The graph, or its source. It may have entities that are new to the model.
        query: SPARQL, or a query by name. It may also be a list of those, or the ``Path`` of a file of them.
        model: A link predictor or a solver, or its file. Without one, only known answers are found.
        options: Those of :func:`~torch_kgcr.workflows.ask_all`, such as ``top``, ``solver`` and ``out``.

    Returns:
        The known answers, and then the predicted ones from the likeliest on. For a list or a file of questions, one
        table of all their answers.

    Example:
        >>> links = [("flu", "causes", "fever"), ("aspirin", "treats", "fever")]
        >>> [answer.chain() for answer in ask(links, "SELECT ?drug { :flu :causes ?x . ?drug :treats ?x }")]
        [['flu –causes→ fever', 'aspirin –treats→ fever']]
    """
    if isinstance(query, os.PathLike | list | tuple):
        return answers_table(ask_all(kg, query, model, **options))
    return ask_all(kg, [query], model, **options)[0]


def ask_all(
    graph: Graph,
    questions: PathLike | Sequence[Question],
    model: Model | None = None,
    *,
    top: int | None = None,
    solver: str | None = None,
    missing: float = MISSING,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> list[Answers]:
    """Answers some questions: ``kgcr ask``.

    Args:
        graph: The graph, or its source.
        questions: SPARQL or queries by name; a file of SPARQL; or a table with a ``sparql`` or ``query`` column.
        model: A link predictor or a solver, or its file. Without one, only known answers are found.
        top: The most answers to each. By default the query's ``LIMIT`` or else all known answers and ten more.
        solver: The solver's name. By default as in :func:`~torch_kgcr.nn.make_solver`.
        missing: The share of its true links that the graph is supposed to lack.
        out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write all answers to.
        overwrite: Whether ``out`` may replace a file that is not as an earlier run left it.
        progress: Whether to show a bar.
        settings: Settings of the solver.

    Returns:
        The answers to each question.
    """
    require_positive(top=top)
    check_missing(missing)
    kg = graph_of(graph, split=False)
    model = None if model is None else model_for_use(model, kg)
    asker = _Asker(described_by(model, kg), model, solver, settings, missing)
    parsed: Sequence[tuple[str, str, Select | Question]]
    if isinstance(questions, str | os.PathLike):
        parsed = read_questions(file_path(questions))
    else:
        places = [f"question {i + 1}" * (len(questions) > 1) for i in range(len(questions))]
        parsed = [(at, one if isinstance(one, str) else "", one) for at, one in zip(places, questions, strict=True)]
    resolved = []
    for place, text, one in parsed:  # Every mistake shows before any work is done.
        try:
            query, limit = (
                parse_select(one) if isinstance(one, str) else one if isinstance(one, Select) else (one, None)
            )
            resolved.append((*asker.resolved(query), top or limit, text or to_sparql(query)))
        except InputError as error:
            raise InputError(f"{place}: {error}" if place else str(error)) from None
    with tabling(out, [kg.source, questions], overwrite) as write:
        found = [asker.answers(*one) for one in track(resolved, "Answering", progress and len(resolved) > 1)]
        if out is not None:
            write(table := answers_table(found), table.attrs["meaning"])
    return found


class _Asker:
    """One graph and one model, for any number of questions."""

    def __init__(
        self, kg: KnowledgeGraph, model: Any, solver: str | None, settings: dict[str, Any], missing: float
    ) -> None:
        self.kg, self.model, self.solver_name, self.settings = kg, model, solver, settings
        self.index, self.missing = TripleIndex(kg.full), missing

    def resolved(self, query: Query) -> tuple[Query, list[str] | None]:
        """A query by id. If it asks for a type that is no link, as in ``?x a :drug``, the entities of that type."""
        kg, allowed = self.kg, None
        if kg.entities.types and not kg.relations.matches(RDF_TYPE) and isinstance(query, Query):
            branches = query.children if isinstance(query, Intersection) else ()
            kinds = [kind for branch in branches if (kind := _type_in(branch)) is not None]
            if rest := [branch for branch in branches if _type_in(branch) is None]:
                query = Intersection.of(rest) if kinds else query
            if any(_type_in(node) is not None for node in query.nodes()):
                raise InputError("a type that is no link can only narrow the answers, as in ?x a :drug ; :treats :flu")
            known = {kind for own in kg.entities.types.values() for kind in own}
            wanted = {kind if kind in known else local_name(kind).replace("_", " ") for kind in kinds}
            for kind in wanted - known:
                raise unknown("type", kind, sorted(known))
            allowed = [name for name, own in kg.entities.types.items() if wanted <= set(own)] if kinds else None
        return kg.to_ids(query), allowed

    def answers(self, query: Query, allowed: list[str] | None, top: int | None, text: str) -> Answers:
        """The answers to a resolved query."""
        kg = self.kg
        trees = ReasoningTrees(self.index, kg.encode([query]))
        others = set() if allowed is None else set(kg.entities).difference(allowed)
        known = [i for i in trees.frontier(trees.batch.shape).keys.tolist() if kg.entities[i] not in others]
        found = Answers(_by_name(kg, i, 1.0, True, Account(_known_links(trees, i), 1.0, 1.0, 0)) for i in known[:top])
        found.question, found.notes = text, self._objections(query) if kg.entities.types else []
        wanted = PREDICTED if top is None else top - len(found)
        if self.model is not None and wanted > 0:
            # Known answers need no prediction, and known links can rule an answer out.
            branches = trees.batch.shape.children
            negated = [trees.frontier(node.branch).keys.tolist() for node in branches if isinstance(node, Negation)]
            settled = [kg.entities[entity] for entities in (known, *negated) for entity in entities]
            found += self._predicted(kg.decode(query), [*settled, *others], wanted)
            found.meaning = self._meaning
        labels = ChainMap(kg.entities.labels, kg.relations.labels)
        for answer in found:
            answer.labels, answer.name = labels, labels[answer.entity] if kg.entities.display else None
        return found

    @cached_property
    def _domains(self) -> Domains:
        return Domains(self.kg, self.index)

    def _objections(self, query: Query) -> list[str]:
        hops = (node for node in query.nodes() if isinstance(node, Projection) and isinstance(node.source, Entity))
        pairs = ((int(hop.source.name), int(hop.relation) + hop.inverse * self.kg.num_relations) for hop in hops)  # type: ignore[attr-defined]
        notes = [note for pair in dict.fromkeys(pairs) if (note := self._domains.objection(*pair))]
        return notes or ["No entity has a type that fits every relation of the question."] * (
            not _possible(query, self._domains).any()
        )

    @cached_property
    def _solving(self) -> tuple[Solver, KnowledgeGraph, Domains]:
        """The solver, the graph under its ids, and what the types allow."""
        (model, kg, absent), name, settings = on_graph(self.model, self.kg), self.solver_name, self.settings
        # What suits a benchmark's strata does not suit a question.
        if (name or default_solver(model)) == "calibrated" and not isinstance(model, Solver):
            settings = {"observed_weight": 1.0, "adapters": {}} | settings
        solver = make_solver(name, model, kg.full, **settings)
        domains = Domains(kg, solver.observed, absent)
        if isinstance(solver, BeamSearch):
            solver.domains = domains
        if isinstance(solver, CalibratedCQD) and (record := record_of(model)) is not None:
            solver.odds, solver.missing = record.odds, self.missing
        return solver, kg, domains

    @property
    def _meaning(self) -> str:
        solver = self._solving[0]
        if isinstance(solver, CalibratedCQD) and solver.odds and solver.observed_weight == 1 and not solver.adapters:
            return meaning(self.missing, "answer")
        return "A score is the solver's truth value, from 0 to 1. It orders the answers, and is no probability."

    def _predicted(self, query: Query, settled: list[str], wanted: int) -> list[Answer]:
        solver, kg, domains = self._solving
        try:
            queries = kg.encode([query])
        except InputError as error:
            raise InputError(f"the model is older than a name in the question ({error}); train it again") from None
        with evaluating(solver), solver.caching():
            scores = solver(queries)[0].float()
            if not isinstance(solver, BeamSearch):
                scores = solver.logits(scores).double().softmax(0) * _possible(kg.to_ids(query), domains)
            scores = scores.index_fill(0, solver.observed.keys.new_tensor(_ids(kg, settled)), 0)
            scores, entities = (column[:wanted] for column in scores.sort(descending=True, stable=True))
            entities, chances = entities[scores > 0], scores[scores > 0].tolist()
            if isinstance(solver, BeamSearch):
                accounts = solver.account(queries, entities)
            else:
                explained = zip(solver.explain(queries, entities), chances, strict=True)
                accounts = [Account(links, 1.0, chance, 0) for links, chance in explained]
        return [
            _by_name(kg, entity, chance, False, account)
            for entity, chance, account in zip(entities.tolist(), chances, accounts, strict=True)
            if not all(link.known for link in account.links) or not isinstance(solver, BeamSearch)
        ]


def _ids(kg: KnowledgeGraph, names: list[str]) -> list[int]:
    return kg.entities.ids_of(name for name in names if name in kg.entities)


def _type_in(node: Query) -> str | None:
    """The type, if a node is ``?x a :type``."""
    asks = isinstance(node, Projection) and node.relation == RDF_TYPE and node.inverse
    return str(node.children[0].name) if asks and isinstance(node.children[0], Entity) else None


def _possible(query: Query, domains: Domains) -> torch.Tensor:
    """``[N]``: the entities whose types let them answer a query by id."""
    if isinstance(query, Projection):
        rel = domains.index.keys.new_tensor([int(query.relation) + query.inverse * domains.index.num_relations])
        return domains.tails(rel)[0] & (_possible(query.source, domains) & domains.heads(rel)[0]).any()
    if isinstance(query, Entity):
        return torch.arange(len(domains.present), device=domains.present.device) == int(query.name)
    if isinstance(query, Negation) or not query.children:
        return domains.present
    branches = torch.stack([_possible(branch, domains) for branch in query.children])
    return branches.all(0) if isinstance(query, Intersection) else branches.any(0)


def _by_name(kg: KnowledgeGraph, entity: int, score: float, known: bool, account: Account) -> Answer:
    named = [
        with_names(kg, {"head": kg.entities[head], "relation": kg.relations[rel], "tail": kg.entities[tail]})
        | {"score": truth, "known": seen}
        for head, rel, tail, truth, seen, negated in account.links
        if not negated
    ]
    return Answer(
        kg.entities[entity], score, known, named, unnegated=account.unnegated, worth=account.worth, more=account.more
    )


def _known_links(trees: ReasoningTrees, answer: int) -> list[Link]:
    tree = trees.of(answer)
    entity, depth = (dict(tree.nodes(data=name)) for name in ("entity", "depth"))
    edges = sorted(tree.edges(data="relation"), key=lambda edge: -depth[edge[0]] - depth[edge[1]])
    return [Link(entity[head], relation, entity[tail], 1.0, True) for head, tail, relation in edges]
