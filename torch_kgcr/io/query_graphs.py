"""Query graphs in a benchmark folder, as JSON Lines. BetaE's nested tuples cannot hold them."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import QuerySet
from torch_kgcr.graph.query_set import joined_pairs
from torch_kgcr.io.files import File, created, read_text
from torch_kgcr.query import Entity
from torch_kgcr.query.graph import Atom, Case, QueryGraph, Term, Variable


def write_query_graphs(path: Path, queries: QuerySet, positions: list[int]) -> None:
    """Writes a set of query graphs with its answers, and where each stands among all queries of its split."""

    def term(end: Term) -> Any:
        return f"?{end.name}" if isinstance(end, Variable) else end.name

    def links(atoms: tuple[Atom, ...]) -> list[list[Any]]:
        return [[term(head), 2 * int(relation), term(tail)] for head, relation, tail in atoms]

    def case(own: Case) -> dict[str, Any]:
        fixed = [[term(variable), term(entity)] for variable, entity in own.fixed]
        return {"links": links(own.links), "without": list(map(links, own.negated)), "fixed": fixed}

    def by_query(pairs: Tensor | None) -> tuple[Tensor, ...]:
        assert pairs is not None
        return pairs[1:].T.cpu().split(pairs[0].bincount(minlength=len(queries)).tolist())

    rows = zip(
        queries, positions, queries.places[0].tolist(), *map(by_query, (queries.hard, queries.easy)), strict=True
    )
    with created(path) as file:
        for query, position, batch, hard, easy in rows:
            assert isinstance(query, QueryGraph)
            line = {"position": position, "type": queries.batches[batch].type, "select": list(map(term, query.select))}
            line |= {"cases": list(map(case, query.cases))}
            line |= {"hard": hard[:, : query.arity].tolist(), "easy": easy[:, : query.arity].tolist()}
            file.write(json.dumps(line, separators=(",", ":")).encode() + b"\n")


def read_query_graphs(path: File, split: str) -> tuple[QuerySet, list[int]]:
    """The inverse of :func:`write_query_graphs`. Only ``select`` and each case's ``links`` are needed."""
    queries, positions, answers = [], [], {"hard": list[Tensor](), "easy": list[Tensor]()}
    for number, text in enumerate(read_text(path).split("\n"), start=1):
        if not text.strip():
            continue
        try:
            line = json.loads(text)
            select = list(map(_term, line["select"]))
            queries.append(QueryGraph.of(select, (_case(select, case) for case in line["cases"])))
            positions += [_id(line["position"])] if "position" in line else []
            for kind in (kind for kind in answers if kind in line):
                if any(len(answer) != len(select) for answer in line[kind]):
                    raise InputError(f"each {kind} answer needs {len(select)} entities")
                rows = [[len(queries) - 1, *map(_id, answer)] for answer in line[kind]]
                answers[kind].append(torch.tensor(rows, dtype=torch.long, device="cpu").view(-1, 1 + len(select)).T)
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
            cause = error if isinstance(error, InputError) else "expected a JSON object with select and cases"
            raise InputError(f"{path}, line {number}: {cause}") from None
    for kind, listed in ({"position": positions} | answers).items():
        if 0 < len(listed) < len(queries):
            raise InputError(f"{path} has {kind} on some lines only")
    if not queries:
        raise InputError(f"{path} holds no queries")
    hard, easy = (joined_pairs(listed) if listed else None for listed in answers.values())
    return QuerySet(QuerySet.of(queries).batches, hard, easy, split), positions


def _id(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**62:
        raise InputError(f"expected an id, found {value!r}")
    return value


def _term(value: Any) -> Any:
    return Variable(value[1:]) if isinstance(value, str) and value.startswith("?") else _id(value)


def _case(select: list[Variable], case: dict[str, Any]) -> Case:
    def links(triples: list[Any]) -> list[tuple[Any, int, Any]]:
        ends = ((_term(head), divmod(_id(rel), 2), _term(tail)) for head, rel, tail in triples)
        return [(tail, rel, head) if turned else (head, rel, tail) for head, (rel, turned), tail in ends]

    for key in case.keys() - {"links", "without", "fixed"}:
        raise InputError(f"a case has links, without and fixed, and no {key!r}")
    fixed: Any = tuple((_term(name), Entity(_id(entity))) for name, entity in case.get("fixed", ()))
    own = QueryGraph(
        select, links(case["links"]), map(links, case.get("without", ())), {variable: 0 for variable, _ in fixed}
    )
    return own.cases[0]._replace(fixed=fixed)
