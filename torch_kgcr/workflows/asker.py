"""Answering questions by name, with reasons."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph import KnowledgeGraph, QuerySet, TripleIndex
from torch_kgcr.graph.domains import Domains
from torch_kgcr.io.files import file_path
from torch_kgcr.io.questions import read_questions
from torch_kgcr.io.sheets import with_names
from torch_kgcr.nn import BeamSearch, CalibratedCQD, Link, Solver
from torch_kgcr.nn.fusion.calibrator import meaning
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.solvers.search.explanation import Account
from torch_kgcr.query import Entity, Intersection, Negation, Projection, Query, parse_select, to_sparql
from torch_kgcr.query.graph import QueryGraph
from torch_kgcr.query.sparql import Select
from torch_kgcr.query.sparql.terms import RDF_TYPE, local_name
from torch_kgcr.query.unrolling import simplest
from torch_kgcr.symbolic.exact import batch_answers
from torch_kgcr.symbolic.join import Join
from torch_kgcr.symbolic.reasoning import ReasoningTrees
from torch_kgcr.workflows.answers import Answer, Answers
from torch_kgcr.workflows.common import PathLike

PREDICTED = 10
MOST_TUPLES = 100_000
_ONLY_NARROWS = "a type that is no link can only narrow answers that have a link too, as in ?x a :drug ; :treats :flu"
Question = str | Query
Allowed = dict[int, set[str]]  # For the place of an answer variable, the entities of its types.


class Solving(NamedTuple):
    """A solver that is ready for questions.

    Attributes:
        solver: The solver.
        kg: The graph, under the solver's ids.
        domains: What the entities' types allow.
        before_deletion: The graph's links with those that were deleted since the model was trained, if any were.
        missing: The share of its true links that the graph is supposed to lack, if the scores are calibrated.
    """

    solver: Solver
    kg: KnowledgeGraph
    domains: Domains
    before_deletion: TripleIndex | None
    missing: float | None


class Asker:
    """Answers the questions of one request.

    Args:
        kg: The graph.
        index: All its links.
        domains: Gives what its types allow.
        solving: Gives the solver, which only predicted answers need. With ``None``, there are none.
    """

    def __init__(
        self,
        kg: KnowledgeGraph,
        index: TripleIndex,
        domains: Callable[[], Domains],
        solving: Callable[[], Solving] | None,
    ) -> None:
        self.kg, self.index, self._get_domains, self._get_solving = kg, index, domains, solving

    def resolve_all(self, questions: PathLike | Sequence[Question], top: int | None) -> list[tuple[Any, ...]]:
        """The arguments of :meth:`answers` for each of some questions, or for each in a file."""
        parsed: Sequence[tuple[str, str, Select | Question, dict[str, Any]]]
        if isinstance(questions, str | os.PathLike):
            parsed = read_questions(file_path(questions))
        else:
            parsed = [
                (f"question {number}" if len(questions) > 1 else "", one if isinstance(one, str) else "", one, {})
                for number, one in enumerate(questions, start=1)
            ]
        resolved = []
        for place, text, one, columns in parsed:
            try:
                query, limit = (
                    parse_select(one) if isinstance(one, str) else one if isinstance(one, Select) else (one, None)
                )
                resolved.append((*self.resolved(query), top or limit, text or to_sparql(query), columns))
            except InputError as error:
                raise InputError(f"{place}: {error}" if place else str(error)) from None
        return resolved

    def resolved(self, query: Query) -> tuple[Query, Allowed]:
        """A query by id. If it asks for a type that is no link, as in ``?x a :drug``, the entities of that type."""
        kg, query, kinds = self.kg, simplest(query), dict[int, list[str]]()
        if kg.entities.types and not kg.relations.matches(RDF_TYPE) and isinstance(query, Query):
            query, kinds = _graph_without_types(query) if isinstance(query, QueryGraph) else _without_types(query)
        known, allowed = {kind for own in kg.entities.types.values() for kind in own} if kinds else set(), {}
        for place, given in kinds.items():
            wanted = {kind if kind in known else local_name(kind).replace("_", " ") for kind in given}
            for kind in wanted - known:
                raise unknown("type", kind, sorted(known))
            allowed[place] = {name for name, own in kg.entities.types.items() if wanted <= set(own)}
        return kg.to_ids(simplest(query)), allowed

    def answers(self, query: Query, allowed: Allowed, top: int | None, text: str, columns: dict[str, Any]) -> Answers:
        """The answers to a resolved query."""
        kg = self.kg
        found = (
            self._tuples(query, allowed, top) if isinstance(query, QueryGraph) else self._entities(query, allowed, top)
        )
        found.question, found.columns = text, columns
        found.notes = self._objections(query) if kg.entities.types else []
        if self._wanted(found, top) > 0:
            found.meaning = self._meaning
        labels = ChainMap(kg.entities.labels, kg.relations.labels)
        for answer in found:
            answer.labels, answer.name = labels, labels[answer.entity] if kg.entities.display else None
        return found

    def _wanted(self, found: Answers, top: int | None) -> int:
        """How many answers are to be predicted."""
        if self._get_solving is None:
            return 0
        return PREDICTED if top is None else top - sum(answer.known for answer in found)

    def _entities(self, query: Query, allowed: Allowed, top: int | None) -> Answers:
        kg = self.kg
        trees = ReasoningTrees(self.index, kg.encode([query]))
        others = set(kg.entities).difference(allowed[0]) if allowed else set()
        known = [i for i in trees.frontier(trees.batch.shape).keys.tolist() if kg.entities[i] not in others]
        found = Answers(_by_name(kg, [i], 1.0, True, Account(_known_links(trees, i), 1.0, 1.0, 0)) for i in known[:top])
        if (wanted := self._wanted(found, top)) > 0:
            # Known answers need no prediction, and known links can rule an answer out.
            branches = trees.batch.shape.children
            negated = [trees.frontier(node.branch).keys.tolist() for node in branches if isinstance(node, Negation)]
            settled = [kg.entities[entity] for entities in (known, *negated) for entity in entities]
            found += self._predicted(kg.decode(query), [*settled, *others], wanted)
        return found

    def _tuples(self, query: QueryGraph, allowed: Allowed, top: int | None) -> Answers:
        kg, (batch,) = self.kg, self.kg.encode([query]).batches
        most = MOST_TUPLES + 1 if top is None else min(top, MOST_TUPLES + 1)
        join = Join(self.index, batch)
        for place, names in allowed.items():
            join.allowed[join.shape.select[place]] = torch.tensor(
                [name in names for name in kg.entities], device=kg.device
            )
        if (tuples := join.answers(most)).shape[1] > MOST_TUPLES:
            raise InputError(f"the question has over {MOST_TUPLES:,} known answers; give it a LIMIT of at most that")
        reasons = zip(tuples[1:].T.tolist(), _witnesses(Join(self.index, batch), tuples), strict=True)
        found = Answers(_by_name(kg, entities, 1.0, True, Account(links, 1.0, 1.0, 0)) for entities, links in reasons)
        found.variables = [variable.name for variable in query.select] if query.arity > 1 else []
        if (wanted := self._wanted(found, top)) > 0:
            solver, own, *_ = self._solving
            if not isinstance(solver, BeamSearch):
                raise InputError(
                    f"{type(solver).__name__} knows trees only; for a cycle or several variables, use a link predictor"
                )
            settled = {answer.entities for answer in found}

            def fits(entities: tuple[int, ...]) -> bool:
                names = tuple(own.entities[entity] for entity in entities)
                return names not in settled and all(names[place] in kinds for place, kinds in allowed.items())

            with evaluating(solver):
                best = solver.best(_encoded(own, kg.decode(query)), _candidates(solver, query, wanted), keep=fits)
            found += _likeliest(own, best, wanted)
        return found

    def _objections(self, query: Query) -> list[str]:
        links = [atom for case in query.cases for atom in case.atoms] if isinstance(query, QueryGraph) else []
        ends = [(end, atom.relation, end is atom.tail) for atom in links for end in atom[::2]]
        ends += [(hop.source, hop.relation, hop.inverse) for hop in query.nodes() if isinstance(hop, Projection)]  # type: ignore[misc]
        size = self.kg.num_relations
        pairs = ((int(end.name), int(rel) + turned * size) for end, rel, turned in ends if isinstance(end, Entity))
        notes = [note for pair in dict.fromkeys(pairs) if (note := self._get_domains().objection(*pair))]
        fits = _possible(query, self._get_domains()).any()
        return notes or ["No entity has a type that fits every relation of the question."] * (not fits)

    @cached_property
    def _solving(self) -> Solving:
        assert self._get_solving is not None
        return self._get_solving()

    @property
    def _meaning(self) -> str:
        solver, missing = self._solving.solver, self._solving.missing
        if missing and isinstance(solver, CalibratedCQD) and solver.observed_weight == 1 and not solver.adapters:
            return meaning(missing, "answer")
        if not solver.has_truth_values:
            return (
                "A score is the answer's share of the softmax over all entities. It orders them, and is no probability."
            )
        return "A score is the solver's truth value, from 0 to 1. It orders the answers, and is no probability."

    def _predicted(self, query: Query, settled: list[str], wanted: int) -> list[Answer]:
        solver, kg, domains, before_deletion, _ = self._solving
        queries = _encoded(kg, query)
        with evaluating(solver), solver.caching():
            scores = solver.truth(solver(queries).float())[0]
            if not isinstance(solver, BeamSearch):
                scores = scores * _possible(kg.to_ids(query), domains)
                if before_deletion is not None:  # A learned solver remembers the answers that deleted links gave.
                    scores[batch_answers(before_deletion, queries.batches[0])[1]] = 0
            scores = scores.index_fill(0, solver.observed.keys.new_tensor(_ids(kg, settled)), 0)
            most = _candidates(solver, query, wanted)
            scores, entities = (column[:most] for column in scores.sort(descending=True, stable=True))
            entities, chances = entities[scores > 0], scores[scores > 0].tolist()
            if isinstance(solver, BeamSearch):
                accounts = solver.account(queries, entities)
            else:
                explained = zip(solver.explain(queries, entities), chances, strict=True)
                accounts = [Account(links, 1.0, chance, 0) for links, chance in explained]
        found = [
            ([entity], chance, account)
            for entity, chance, account in zip(entities.tolist(), chances, accounts, strict=True)
            if not all(link.known for link in account.links) or not isinstance(solver, BeamSearch)
        ]
        return _likeliest(kg, found, wanted)


def _candidates(solver: Solver, query: Query, wanted: int) -> int:
    """How many answers to trace. One that uses a link twice is likelier than the search said, and may move up."""
    is_one_hop = isinstance(query, Projection) and isinstance(query.source, Entity)
    return 4 * wanted if isinstance(solver, CalibratedCQD) and not is_one_hop else wanted


def _likeliest(kg: KnowledgeGraph, found: Sequence[tuple[Sequence[int], float, Account]], wanted: int) -> list[Answer]:
    """The best of some predicted answers, once each link of their best groundings counts only once."""
    rescored = [(entities, *account.counted_once(score)) for entities, score, account in found]
    best = sorted(rescored, key=lambda answer: -answer[1])[:wanted]
    return [_by_name(kg, entities, score, False, account) for entities, score, account in best]


def _encoded(kg: KnowledgeGraph, query: Query) -> QuerySet:
    try:
        return kg.encode([query])
    except InputError as error:
        raise InputError(f"the model is older than a name in the question ({error}); train it again") from None


def _without_types(query: Query) -> tuple[Query, dict[int, list[str]]]:
    """A tree less the branches that ask for its answer's type, and those types."""
    branches = query.children if isinstance(query, Intersection) else ()
    kinds = [kind for branch in branches if (kind := _type_in(branch)) is not None]
    if rest := [branch for branch in branches if _type_in(branch) is None]:
        query = Intersection.of(rest) if kinds else query
    if any(_type_in(node) is not None for node in query.nodes()):
        raise InputError(_ONLY_NARROWS)
    return query, {0: kinds} if kinds else {}


def _graph_without_types(query: QueryGraph) -> tuple[Query, dict[int, list[str]]]:
    """The same for a query graph, with the types of each answer variable."""
    asked = [{atom for atom in case.atoms if atom.relation == RDF_TYPE} for case in query.cases]
    cases = [case._replace(links=tuple(atom for atom in case.links if atom not in asked[0])) for case in query.cases]
    left = [atom for case in cases for atom in case.atoms if atom.relation == RDF_TYPE]
    sound = all(head in query.select and isinstance(tail, Entity) for head, _, tail in asked[0])
    sound &= all({*query.select} <= {*case.variables} for case in cases)
    if left or not sound or asked.count(asked[0]) < len(asked):
        raise InputError(_ONLY_NARROWS)
    kinds = {i: [str(tail.name) for head, _, tail in asked[0] if head == own] for i, own in enumerate(query.select)}
    return QueryGraph.of(query.select, cases), {place: own for place, own in kinds.items() if own}


def _witnesses(join: Join, tuples: torch.Tensor) -> list[list[Link]]:
    """The links of one grounding of each of some known answers."""
    found: list[list[Link]] = [[] for _ in range(tuples.shape[1])]
    for case in join.shape.cases:
        table, columns = join.witnesses(tuples, case), []
        for atom in case.links:
            head, tail = atom[::-2] if join.batch.inverse[0, int(atom.relation)] else atom[::2]
            columns.append(
                torch.stack(
                    [join.values(table, head), join.relation(table, atom, head), join.values(table, tail)], dim=1
                )
            )
        for number, links in zip(table["tuple"].tolist(), torch.stack(columns, dim=1).tolist(), strict=True):
            found[number] = found[number] or [Link(head, rel, tail, 1.0, True) for head, rel, tail in links]
    return found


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


def _by_name(kg: KnowledgeGraph, entities: Sequence[int], score: float, known: bool, account: Account) -> Answer:
    named = [
        with_names(kg, {"head": kg.entities[head], "relation": kg.relations[rel], "tail": kg.entities[tail]})
        | {"score": truth, "known": seen}
        for head, rel, tail, truth, seen, negated in account.links
        if not negated
    ]
    names, (_, unnegated, worth, more) = tuple(kg.entities[entity] for entity in entities), account
    return Answer(names[0], score, known, named, unnegated=unnegated, worth=worth, more=more, entities=names)


def _known_links(trees: ReasoningTrees, answer: int) -> list[Link]:
    tree = trees.of(answer)
    assert tree is not None
    entity, depth = (dict(tree.nodes(data=name)) for name in ("entity", "depth"))
    edges = sorted(tree.edges(data="relation"), key=lambda edge: -depth[edge[0]] - depth[edge[1]])
    return [Link(entity[head], relation, entity[tail], 1.0, True) for head, tail, relation in edges]
