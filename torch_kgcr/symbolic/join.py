"""The one join: groundings of query graphs, a variable at a time.

Each partial grounding takes the next variable's candidates from whichever of its links has fewest, and checks the
others. That is the generic join of Ngo et al. (2014), so a triangle through a hub never lists the hub's paths.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.edges import triple_keys, turned_forward
from torch_kgcr.graph.sparse import distinct_columns, expand, first_of_each, pieces, places
from torch_kgcr.memory import fitting
from torch_kgcr.query.graph import Atom, Case, QueryGraph, Term, Variable, reachable, variables_in

MAX_STEPS = 10**8
MAX_ANSWERS = 10**7
_CPU_ROWS = 2**19  # Past this, a table falls out of the processor's cache.
_WORTH_SPLITTING = 2**14

Table = dict[Any, Tensor]
"""Partial groundings: a column for ``"query"``, one for each bound variable, and any others that ride along."""


class Todo(NamedTuple):
    """What a table has yet to satisfy: links, and negated groups with the variables that each shares."""

    links: tuple[Atom, ...]
    negated: tuple[tuple[tuple[Atom, ...], frozenset[Variable]], ...] = ()

    @classmethod
    def of(cls, case: Case) -> Todo:
        """All of a case but what it fixes."""
        return cls(case.links, tuple((g, frozenset(variables_in(g)) & {*case.variables}) for g in case.negated))

    @property
    def variables(self) -> set[Variable]:
        """The variables that it reads."""
        return {*variables_in(self.links)}.union(*(shared for _, shared in self.negated))


class _Step(NamedTuple):
    """The candidates for a variable in some rows, as ranges of ``pool``. All satisfy the link ``sure``, if any."""

    rows: Tensor
    variable: Variable
    pool: Tensor
    start: Tensor
    size: Tensor
    sure: Atom | None


def take(table: Table, rows: Tensor) -> Table:
    """The rows of a table at some positions, or under a mask."""
    rows = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
    return {name: column.index_select(0, rows) for name, column in table.items()}


class Join:
    """Joins a batch of query graphs with the links of an index.

    Args:
        index: The links.
        batch: The queries.
        observed_only: Whether to pass over the index's held-out links.
        lenient: Whether a query that passes a limit is only marked in ``refused``, and raises no error.

    Attributes:
        allowed: For any variables, an ``[N]`` mask of the entities that they may take.
    """

    def __init__(self, index: TripleIndex, batch: QueryBatch, observed_only: bool = False, lenient: bool = False):
        assert isinstance(batch.shape, QueryGraph)
        self.index, self.batch, self.shape = index, batch, batch.shape
        self.rel_type, self.observed_only, self.lenient = batch.rel_type(index.num_relations), observed_only, lenient
        self.steps = torch.zeros_like(batch.position)
        self.refused, self.stopped = (torch.zeros_like(batch.position, dtype=torch.bool) for _ in range(2))
        self.size = fitting(512 * max(1, *(len(case.variables) for case in self.shape.cases)), index.device)
        self.size = min(self.size, _CPU_ROWS) if index.device.type == "cpu" else self.size
        self.marks = self.stops_early = False
        self.allowed: dict[Variable, Tensor] = {}

    def answers(self, at_most: int | None = None) -> Tensor:
        """``[1 + k, M]``, sorted: rows of the batch and their answers. A query's work ends once it has ``at_most``."""
        select, query = self.shape.select, torch.arange(len(self.batch), device=self.index.device)
        found, pending = query.new_empty(1 + len(select), 0), []
        if at_most is not None:
            self.size, self.stops_early = min(self.size, max(1024, at_most * len(self.batch))), True
        for case in self.shape.cases:
            for table, todo in self._extended(*self.begin({"query": query}, case), select, select):
                table = take(table, self.complete(table, todo)[0]) if todo.links else table
                pending.append(torch.stack([table[name] for name in ("query", *select)]))
                if at_most is not None or sum(part.shape[1] for part in pending) > max(self.size, found.shape[1]):
                    found, pending = self._merged([found, *pending], at_most), []
        return self._merged([found, *pending], at_most)

    def _merged(self, parts: list[Tensor], at_most: int | None) -> Tensor:
        found = distinct_columns(torch.cat(parts, dim=1))
        count = torch.bincount(found[0], minlength=len(self.batch))
        self._refuse(count > MAX_ANSWERS, f"has over {MAX_ANSWERS:,} answers")
        if at_most is None:
            return found
        self.stopped |= count >= at_most
        return found[:, places(found[0]) < at_most]

    def witnesses(self, tuples: Tensor, case: Case) -> Table:
        """One grounding of a case for each of ``[1 + k, M]`` tuples that has any, with its number as ``"tuple"``."""
        table, todo = self.begin(self._table(tuples), case)
        found, values = self.complete(table, todo)
        return take(table | values, found)

    def groundings(self, tuples: Tensor, case: Case, kept: Collection[Variable] = ()) -> Iterator[Table]:
        """The groundings of a case for some tuples, as far as they differ in ``kept`` and in their missing links.

        A table has a column for each link's relation column. It is 0 for an observed link and 1 for a missing one or,
        if another of the query's links might be the same, 2 or more: a number for that link.
        """
        self.marks = True
        for table, _ in self._extended(*self.begin(self._table(tuples), case), case.variables, kept):
            yield table
        self.marks = False

    def _table(self, tuples: Tensor) -> Table:
        number = torch.arange(tuples.shape[1], device=tuples.device)
        return dict(zip(("tuple", "query", *self.shape.select), (number, *tuples), strict=True))

    def begin(self, table: Table, case: Case) -> tuple[Table, Todo]:
        """A table with the variables that a case fixes, and what is then left of the case."""
        for variable, entity in case.fixed:
            value = self.values(table, entity)
            table = take(table, table[variable] == value) if variable in table else table | {variable: value}
        return self._checked(table, Todo.of(case), None)

    def values(self, table: Table, term: Term) -> Tensor:
        """The entity of a term in each row."""
        return table[term] if isinstance(term, Variable) else self.batch.anchors[:, int(term.name)][table["query"]]

    def relation(self, table: Table, atom: Atom, source: Term) -> Tensor:
        """The relation of a link in each row, as seen from its end ``source``."""
        rel_type = self.rel_type[:, int(atom.relation)]
        return (rel_type if source == atom.head else self.index.invert(rel_type))[table["query"]]

    def _extended(
        self, table: Table, todo: Todo, wanted: Collection[Variable], kept: Collection[Variable]
    ) -> Iterator[tuple[Table, Todo]]:
        """Binds the ``wanted`` variables, depth first. One that is not ``kept`` goes once nothing more reads it."""
        if not (unbound := [own for own in variables_in(todo.links) if own in wanted and own not in table]):
            yield table, todo
            return
        for step in self._steps(table, todo, unbound):
            if not self.stops_early:
                self._charge(table["query"][step.rows], step.size)
            for part in pieces(step.size, self.size):
                query = table["query"][step.rows[part]]
                size = step.size[part] * ~self.stopped[query]
                if self.stops_early:
                    self._charge(query, size)
                grown, left = self._grown(table, todo, step, step.rows[part], step.start[part], size)
                read = left.variables.union(kept)
                alive = {name: ids for name, ids in grown.items() if name in read or not isinstance(name, Variable)}
                if len(grown["query"]):
                    alive = alive if len(alive) == len(grown) else take(alive, first_of_each(list(alive.values()))[0])
                    yield from self._extended(alive, left, wanted, kept)

    def complete(self, table: Table, todo: Todo) -> tuple[Tensor, Table]:
        """Whether each row can satisfy the rest, and the values of the further variables in one way that it does."""
        if not todo.links:
            return torch.ones_like(table["query"], dtype=torch.bool), {}
        read = {name: column for name, column in table.items() if name == "query" or name in todo.variables}
        if sum(isinstance(name, Variable) for name in table) >= len(read):  # Rows may now repeat.
            first, slot = first_of_each(list(read.values()))
            found, values = self.complete(take(read, first), todo)
            return found[slot], take(values, slot)

        table = read | {"origin": torch.arange(len(read["query"]), device=self.index.device)}
        unbound = [own for own in variables_in(todo.links) if own not in table]
        found = torch.zeros_like(table["query"], dtype=torch.bool)
        values = {own: torch.zeros_like(table["query"]) for own in unbound}
        for step in self._steps(table, todo, unbound):
            # One way is enough, so each row tries a few candidates, and four times as many only if those fail.
            rows, start, left, width = step.rows, step.start, step.size, 2
            while len(rows):
                self._charge(table["query"][rows], size := left.clamp(max=width))
                for part in pieces(size, self.size):
                    grown, rest = self._grown(table, todo, step, rows[part], start[part], size[part])
                    done, further = self.complete(grown, rest)
                    ways = take(grown | further, done)
                    ways = take(ways, places(ways["origin"]) == 0)
                    found[ways["origin"]] = True
                    for own in unbound:
                        values[own][ways["origin"]] = ways[own]
                more = (left > size) & ~found[rows] & ~self.stopped[table["query"][rows]]
                rows, start, left, width = rows[more], (start + size)[more], (left - size)[more], 4 * width
        return found, values

    def satisfying(self, table: Table, todo: Todo) -> Table:
        """The rows that can satisfy ``todo``."""
        table, left = self._checked(table, todo, None)
        return take(table, self.complete(table, left)[0])

    def _steps(self, table: Table, todo: Todo, unbound: list[Variable]) -> Iterator[_Step]:
        """The cheapest way towards some unbound variables. Rows differ in theirs where that saves much."""
        index, rows = self.index, torch.arange(len(table["query"]), device=self.index.device)
        open_links = [atom for atom in todo.links if not any(end in table for end in atom[::2])]
        steps = []
        for variable in reachable(unbound, open_links):
            ends = [(atom, atom.other(variable)) for atom in todo.links if variable in atom[::2]]
            ends = [(atom, end) for atom, end in ends if end in table or not isinstance(end, Variable)]
            if spans := [index.span(self.values(table, end), self.relation(table, atom, end)) for atom, end in ends]:
                start, size = map(torch.stack, zip(*spans, strict=True))
                size, least = size.min(0, keepdim=True)
                sure = ends[0][0] if len(ends) == 1 else None
                steps.append(_Step(rows, variable, index.tails, start.gather(0, least)[0], size[0], sure))
        if not steps:  # Nothing that is bound leads on, so a variable starts from all heads of one of its relations.
            starts, heads = (column.to(index.device) for column in index.heads_by_relation)
            for atom, variable in ((atom, own) for atom in todo.links for own in unbound if own in atom[::2]):
                rel = self.relation(table, atom, variable)
                steps.append(_Step(rows, variable, heads, starts[rel], starts[rel + 1] - starts[rel], None))
        sizes = torch.stack([step.size for step in steps])
        least, choice = sizes.min(0)
        total, best = (sizes * (least > 0)).sum(1).min(0)
        if total < max(_WORTH_SPLITTING, 2 * int(least.sum())):
            choice = best.expand_as(choice)
        for i, step in enumerate(steps):
            if len(own := ((choice == i) & (least > 0)).nonzero()[:, 0]):
                yield step._replace(rows=own, start=step.start[own], size=step.size[own])

    def _grown(
        self, table: Table, todo: Todo, step: _Step, rows: Tensor, start: Tensor, size: Tensor
    ) -> tuple[Table, Todo]:
        owner, position = expand(start, size)
        grown = take(table, rows.index_select(0, owner)) | {step.variable: step.pool.index_select(0, position)}
        return self._checked(grown, todo, step.sure)

    def _checked(self, table: Table, todo: Todo, sure: Atom | None) -> tuple[Table, Todo]:
        """The rows that satisfy all that has its variables bound, and what is left."""
        for variable in self.allowed.keys() & table.keys():
            table = take(table, self.allowed[variable][table[variable]])
        due = [atom for atom in todo.links if all(own in table for own in variables_in([atom]))]
        for atom in (atom for atom in due if atom != sure or self.observed_only or self.marks):
            link = self.values(table, atom.head), self.relation(table, atom, atom.head), self.values(table, atom.tail)
            position, found = self.index.locate(*link)
            missing = found.masked_scatter(found, self.index.held_out[position[found]])
            if self.marks:
                table = table | {atom.relation: missing * self._numbers(table["query"], atom, torch.stack(link))}
            table = take(table, found & ~missing if self.observed_only else found)
        marks, self.marks = self.marks, False
        for group, shared in (pair for pair in todo.negated if pair[1] <= table.keys()):
            own = {name: table[name] for name in ("query", *shared)}
            own["row"] = torch.arange(len(own["query"]), device=self.index.device)
            holds = self.satisfying(own, Todo(group))["row"]
            table = take(table, torch.ones_like(table["query"], dtype=torch.bool).index_fill_(0, holds, False))
        self.marks = marks
        negated = tuple(pair for pair in todo.negated if not pair[1] <= table.keys())
        return table, Todo(tuple(atom for atom in todo.links if atom not in due), negated)

    def _numbers(self, query: Tensor, atom: Atom, links: Tensor) -> Tensor:
        relations, sizes = self.batch.relations, (self.index.num_nodes, self.index.num_relations)
        twice = (relations == relations[:, int(atom.relation), None]).sum(1) > 1
        return torch.where(twice[query], 2 + triple_keys(turned_forward(links, sizes[1]), *sizes), 1)

    def _charge(self, query: Tensor, size: Tensor) -> None:
        over = self.steps.index_add_(0, query, size) > MAX_STEPS
        self._refuse(over, f"would try over {MAX_STEPS:,} partial groundings")

    def _refuse(self, over: Tensor, reason: str) -> None:
        if not self.lenient and over.any():
            raise InputError(
                f"a query of the type {self.batch.type} {reason}, which is the limit; "
                "name an entity in it, select fewer variables, or give the question a LIMIT"
            )
        self.refused |= over
        self.stopped |= over
