"""The spelling of a query graph's shape.

In ``xy:ax&xy&~by`` the answer variables stand before the colon. A link is its two ends, in either direction. The
letters s to z are variables, and any other letter is an anchor of its own. ``~(xz&zy)`` negates a group, ``x=a`` fixes
a variable, and ``|`` unites whole conjunctions.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, cycle, permutations
from typing import Any

from torch_kgcr.query.graph import Atom, Case, QueryGraph, Term, Variable
from torch_kgcr.query.tree import Entity, Name

_VARIABLES, _ANCHORS = "xyzwvuts", "abcdefghijklmnopqr"
_PART = re.compile(r"[a-z]{2}|~[a-z]{2}|~\([a-z]{2}(?:&[a-z]{2})*\)|[s-z]=[a-r]")
_ANCHOR = Entity(0)
Split = tuple[str, tuple[Name, ...], tuple[tuple[Name, bool], ...]]


def parse_graph(spelling: str) -> QueryGraph:
    """A spelling as it stands, with its anchors and relations numbered as they are met."""
    select, _, body = spelling.partition(":")
    anchors, hops, cases = count(), count(), []

    def term(letter: str) -> Term:
        return Variable(letter) if letter in _VARIABLES else Entity(next(anchors))

    def atoms(text: str) -> tuple[Atom, ...]:
        return tuple(Atom(term(head), next(hops), term(tail)) for head, tail in re.findall("([a-z])([a-z])", text))

    for text in body.split("|"):
        if "&".join(parts := _PART.findall(text)) != text or not re.fullmatch("[s-z]+", select):
            raise SyntaxError(spelling)
        links = atoms("&".join(part for part in parts if len(part) == 2))
        negated = tuple(atoms(part) for part in parts if part[0] == "~")
        cases.append(Case(links, negated, tuple((term(p[0]), term(p[2])) for p in parts if "=" in p)))  # type: ignore[misc]
    return QueryGraph.of(map(Variable, select), cases)


def split_graph(graph: QueryGraph) -> Split:
    """The canonical spelling of a query graph, and the anchors and relations that fill its columns."""
    select = "y" if graph.arity == 1 else _VARIABLES[: graph.arity]
    answers = dict(zip(graph.select, select, strict=True))
    cases = sorted((_split(case, _letters(_bare(case), *answers.items())) for case in graph.cases), key=_text)
    letters = cycle(_ANCHORS)
    body = re.sub("a", lambda _: next(letters), "|".join(case[0] for case in cases))
    return f"{select}:{body}", *_columns(cases)


def _bare(case: Case) -> Case:
    """A case without its names, so that the queries of one shape share the search for its letters."""

    def term(end: Term) -> Term:
        return end if isinstance(end, Variable) else _ANCHOR

    return case.mapped(lambda atom: Atom(term(atom.head), 0, term(atom.tail)), term)


@lru_cache(maxsize=4096)
def _letters(case: Case, *answers: tuple[Variable, str]) -> dict[Variable, str]:
    """The letter of each variable under which the spelling is least."""
    given = dict(answers)
    rest = [own for own in case.all_variables if own not in given]
    free = [letter for letter in _VARIABLES if letter not in given.values()][: len(rest)]
    choices = (given | dict(zip(rest, letters, strict=True)) for letters in permutations(free))
    return min(choices, key=lambda letters: _split(case, letters)[0])


def _split(case: Case, letters: dict[Any, str]) -> Split:
    def link(atom: Atom) -> Split:
        head, tail = (letters.get(end, "a") for end in atom[::2])
        anchors = tuple(end.name for end in atom[::2] if isinstance(end, Entity))
        return min(head, tail) + max(head, tail), anchors, ((atom.relation, head > tail),)

    def group(atoms: tuple[Atom, ...]) -> Split:
        text, anchors, hops = _joined(map(link, atoms))
        return f"~{text}" if len(atoms) == 1 else f"~({text})", anchors, hops

    fixed = ((f"{letters[variable]}=a", (entity.name,), ()) for variable, entity in case.fixed)
    parts = [part for kind in (map(link, case.links), map(group, case.negated), fixed) if (part := _joined(kind))[0]]
    return "&".join(map(_text, parts)), *_columns(parts)


def _joined(parts: Iterator[Split]) -> Split:
    ordered = sorted(parts, key=_text)
    return "&".join(map(_text, ordered)), *_columns(ordered)


def _text(part: Split) -> str:
    return part[0]


def _columns(parts: list[Split]) -> tuple[tuple[Name, ...], tuple[tuple[Name, bool], ...]]:
    return tuple(name for part in parts for name in part[1]), tuple(hop for part in parts for hop in part[2])
