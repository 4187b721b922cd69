"""Beam search over the groundings of a query graph."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch
from torch_kgcr.graph.sparse import expand, first_of_each, places, running_sum
from torch_kgcr.memory import fitting
from torch_kgcr.nn.solvers.protocol import Link
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.nn.solvers.search.explanation import Account
from torch_kgcr.nn.solvers.search.fuzzy import T_NORMS, UNDER_ONE, Hop, Search, link_rows
from torch_kgcr.nn.solvers.search.repeats import Formula
from torch_kgcr.query import Entity
from torch_kgcr.query.graph import Atom, Case, Term, Variable, reachable, variables_in
from torch_kgcr.symbolic.join import Join, Table, Todo, take

# For each entity of the beam: the groundings that are kept, the tails of a scored row, and the observed links followed.
KEPT, TAILS, FOLLOWED = 64, 16, 4096
_UNSUPPORTED = 0.3  # What scoring a grounding may add where no observed link helps, as a share of its value.
_LACKING = 0.05  # The factor on a grounding's priority for each of its next links that nothing observed could be.


def searches_at_once(beam: int, num_nodes: int, device: torch.device) -> int:
    """How many searches fit the memory budget together."""
    return fitting(64 * num_nodes + 128 * min(beam, num_nodes) * (FOLLOWED + min(TAILS * beam, num_nodes)), device)


class GroundingSearch:
    """Binds a query graph's variables one at a time, and keeps the best partial groundings of each query.

    The ``beam`` best have their rows scored by the model. From all that are kept, observed links are followed. Those
    that differ only in variables that nothing reads any more are merged. So no table of all tuples is ever held.

    A table has a grounding's ``"value"``, with all that was merged into it. Its other columns are those of the best
    of them: its own ``"worth"``, its variables, and the truth of each link under that link's relation column.

    With ``rules_out``, an observed link under a negation is certain, even to a solver that otherwise ignores those.
    """

    def __init__(self, solver: Search, batch: QueryBatch, beam: int, rules_out: bool) -> None:
        self.rules_out = rules_out or solver.observed_truth(Hop(batch.position, "", 0, True)) > 0
        self.solver, self.index, self.beam, self.join = solver, solver.observed, beam, Join(solver.observed, batch)
        self.select, self.sums = self.join.shape.select, solver.sums_groundings
        self.t_norm = torch.mul if self.sums else T_NORMS[solver.t_norm]
        self.root = {"query": torch.arange(len(batch), device=self.index.device)}
        self.tables = [self._search(case) for case in self.join.shape.cases]
        solver.at_anchors = True

    def tuples(self) -> Table:
        """The distinct tuples that were found, with the number of the ``"case"`` and the ``"row"`` of the best."""
        names = "query", "value", "worth", "ways", *self.select
        table = {name: torch.cat([part[name] for part in self.tables]) for name in names}
        sizes = table["query"].new_tensor([len(part["query"]) for part in self.tables])
        table["case"], table["row"] = expand(torch.zeros_like(sizes), sizes)
        return table if len(sizes) == 1 else self._merged(table, self.select, self.sums or self.t_norm is torch.mul)

    def marginals(self) -> Tensor:
        """``[B, k, N]``: for each answer variable, each entity's score over all tuples that have it."""
        found = self.tuples()
        scores = found["value"].new_zeros(len(self.root["query"]), len(self.select), self.index.num_nodes)
        for i, variable in enumerate(self.select):
            own = self._merged(found, [variable], self.sums) if len(self.select) > 1 else found
            scores[own["query"], i, own[variable]] = own["value"]
        return scores

    def unknown(self, found: Table) -> Table:
        """Those of some :meth:`tuples` that the observed links alone do not give."""
        tuples, known = torch.stack([found[name] for name in ("query", *self.select)]), found["query"] < 0
        for case in self.join.shape.cases:
            known[self.join.witnesses(tuples, case)["tuple"]] = True
        return take(found, ~known)

    def account(self, found: Table) -> Account:
        """The best grounding of a table of :meth:`tuples` that has one row."""
        case, row = self.join.shape.cases[int(found["case"])], take(self.tables[int(found["case"])], found["row"])
        links, unnegated = [], found["value"].new_ones(1)
        for atom in (atom for atom in case.atoms if atom.relation in row):
            head, tail = (self.join.values(row, end) for end in atom[::2])
            rel, truth, negated = self.join.relation(row, atom, atom.head), row[atom.relation], atom not in case.links
            known, (turned, forward) = self.index.contains(head, rel, tail), divmod(int(rel), self.index.num_relations)
            ends = (int(tail), forward, int(head)) if turned else (int(head), forward, int(tail))
            links.append(Link(*ends, float(truth), bool(known), negated))
            unnegated = self.t_norm(unnegated, self.solver.negate(truth)) if negated else unnegated
        formula = Formula([float(unnegated), *(link for link in links if not link.negated)])
        account = Account(links, float(unnegated), float(found["worth"]), int(found["ways"] - 1) * self.sums)
        return account.with_repeats(formula) if self.sums else account

    def _search(self, case: Case) -> Table:
        # The model scores single links between two terms. The rest is checked on the observed links.
        todo = case.single_links
        loops = Todo.of(case._replace(negated=tuple(g for g in case.negated if g[0] not in todo)))
        loops = loops._replace(links=tuple(atom for atom in case.links if atom not in todo))
        ones = torch.ones_like(self.root["query"], dtype=torch.float32)
        table: Table = self.root | {"value": ones, "worth": ones, "ways": ones.double()}
        for atom in [atom for atom in todo if not variables_in([atom])]:
            truth = self._rows(table, atom, atom.head, case).gather(1, self.join.values(table, atom.tail)[:, None])
            table = self._with_links(table, case, {atom: truth[:, 0]})
            todo.remove(atom)
        for variable in (order := _order(case, self.select)):
            own = [atom for atom in todo if variable in atom[::2]]
            between = [atom for atom in own if atom.other(variable) in table]
            anchors = (atom for atom in own if isinstance(atom.other(variable), Entity))
            anchored = {atom: self._rows(self.root, atom, atom.other(variable), case) for atom in anchors}
            todo = [atom for atom in todo if atom not in (*between, *anchored)]
            table = self._extended(table, case, variable, between, anchored)
            if (is_last := variable == order[-1]) and any(loops):
                table = self.join.satisfying(table, loops)
            read = {*self.select, *variables_in(todo), *(() if is_last else loops.variables)}
            live = [name for name in order if name in read and name in table]
            # Rows that agree on the variable share its links from anchors, so those count once, after they are merged.
            table = self._merged(table, [*live, variable], self.sums)
            truths = {atom: rows[table["query"], table[variable]] for atom, rows in anchored.items()}
            table = self._with_links(table, case, truths)
            table = table if variable in live else self._merged(table, live, self.sums)
            table = table if is_last else self._best(table, [atom for atom in todo if atom in case.links])
        return table

    def _extended(
        self, table: Table, case: Case, variable: Variable, between: list[Atom], anchored: dict[Atom, Tensor]
    ) -> Table:
        """Groundings with one more variable, and its links ``between`` variables. Rows come by query and priority."""
        base = torch.ones(len(self.root["query"]), self.index.num_nodes, device=self.index.device)
        for fixed in (self.join.values(self.root, entity) for own, entity in case.fixed if own == variable):
            base = base * torch.zeros_like(base).scatter_(1, fixed[:, None], 1)
        base = reduce(self.t_norm, (self._factor(case, *pair) for pair in anchored.items()), base)
        leading = [atom for atom in between if atom in case.links]
        width = self.beam * (TAILS if any(isinstance(name, Variable) for name in table) else KEPT)
        if len(leading) > 1:
            table = self._by_gain(table, leading, variable, base)
        scored, parts = places(table["query"]) < self.beam, []

        for rows in scored.nonzero()[:, 0].split(self.solver.block_height):
            own = take(table, rows)
            dense = {atom: self._rows(own, atom, atom.other(variable), case) for atom in between}
            value = reduce(self.t_norm, (self._factor(case, *pair) for pair in dense.items()), base[own["query"]])
            # Observed links are all taken, so that they leave room for predicted ones.
            known = self._observed(own, leading or [atom for atom in anchored if atom in case.links], variable)
            best = Beam.best(value.detach().index_put_(known, value.new_zeros(())), width)
            row, entity = torch.cat([known[0], best.query]), torch.cat([known[1], best.entity])
            truths = {atom: values[row, entity] for atom, values in dense.items()}
            parts.append(self._with_links(take(own, row) | {variable: entity}, case, truths))

        if leading and (weight := self.solver.observed_truth(Hop(table["query"], "", 0, False))) > 0:
            own = take(table, ~scored)
            size = torch.stack([self._span(own, atom, variable)[1] for atom in leading]).amin(0)
            own = take(own, running_sum(own["query"], size) - size < FOLLOWED * self.beam)
            row, entity = self._observed(own, leading, variable)
            own = take(own, row) | {variable: entity}
            truths = {atom: self._holds(own, atom) * (weight if atom in leading else 1.0) for atom in between}
            parts.append(self._with_links(own, case, truths))
        table = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return take(table, (table["value"] > 0) & (base[table["query"], table[variable]] > 0))

    def _by_gain(self, table: Table, leading: list[Atom], variable: Variable, base: Tensor) -> Table:
        """Groundings in the order of what scoring their rows could add, where several links lead to a variable.

        That is most where all but one of the links to an entity are observed, and observed links do not reach it yet.
        The groundings that come so close to one entity share its gain.
        """
        spans = torch.stack([self._span(table, atom, variable)[1] for atom in leading])
        size = spans.topk(2, dim=0, largest=False).values.sum(0)
        table = take(table, running_sum(table["query"], size) - size < FOLLOWED * self.beam)
        value, base = table["value"].detach(), base.detach().flatten()

        def cells(atoms: list[Atom]) -> tuple[Tensor, Tensor]:
            row, entity = self._observed(table, atoms, variable)
            return row, table["query"][row] * self.index.num_nodes + entity

        (row, cell), gain = cells(leading), _UNSUPPORTED * value
        reached = torch.zeros_like(base).scatter_reduce_(0, cell, value[row], "amax")
        for row, cell in (cells([other for other in leading if other != atom]) for atom in leading):
            sharing = torch.zeros_like(base).index_add_(0, cell, value[row]).clamp_(min=1)
            gain.index_add_(0, row, (value[row] - reached[cell]).clamp(min=0) * base[cell] / sharing[cell])
        return _by_query(table, gain)

    def _rows(self, table: Table, atom: Atom, source: Term, case: Case) -> Tensor:
        head, rel = self.join.values(table, source), self.join.relation(table, atom, source)
        truth = link_rows(self.solver, head, rel, negated := atom not in case.links, isinstance(source, Entity))
        return (
            truth.index_put(self.index.lookup(head, rel), truth.new_ones(())) if negated and self.rules_out else truth
        )

    def _factor(self, case: Case, atom: Atom, truth: Tensor) -> Tensor:
        return truth if atom in case.links else self.solver.negate(truth)

    def _with_links(self, table: Table, case: Case, truths: dict[Atom, Tensor]) -> Table:
        factors = [self._factor(case, *pair) for pair in truths.items()]
        values = {name: reduce(self.t_norm, factors, table[name]) for name in ("value", "worth")}
        return table | values | {atom.relation: truth for atom, truth in truths.items()}

    def _span(self, table: Table, atom: Atom, towards: Term) -> tuple[Tensor, Tensor]:
        source = atom.other(towards)
        return self.index.span(self.join.values(table, source), self.join.relation(table, atom, source))

    def _holds(self, table: Table, atom: Atom) -> Tensor:
        head, tail = (self.join.values(table, end) for end in atom[::2])
        return self.index.contains(head, self.join.relation(table, atom, atom.head), tail)

    def _observed(self, table: Table, atoms: list[Atom], variable: Variable) -> tuple[Tensor, Tensor]:
        """The rows and the values of a variable under which all of some links are observed."""
        if not atoms:
            return table["query"][:0], table["query"][:0]
        start, size = map(torch.stack, zip(*(self._span(table, atom, variable) for atom in atoms), strict=True))
        size, least = size.min(0, keepdim=True)
        row, link = expand(start.gather(0, least)[0], size[0])
        found = {name: table[name][row] for name in table if name == "query" or isinstance(name, Variable)}
        found[variable] = self.index.tails[link]
        kept = reduce(torch.logical_and, (self._holds(found, atom) for atom in atoms))
        return row[kept], found[variable][kept]

    def _merged(self, table: Table, variables: Sequence[Variable], sums: bool) -> Table:
        """One row for each query and value of some variables: the best, with the noisy-or or the maximum of all."""
        table = take(table, table["worth"].argsort(descending=True, stable=True))
        first, slot = first_of_each([table[name] for name in ("query", *variables)])
        merged, value = take(table, first), table["value"]
        merged["ways"] = torch.zeros_like(merged["ways"]).index_add(0, slot, table["ways"])
        if sums:
            evidence = torch.zeros_like(merged["value"]).index_add(0, slot, (-value.clamp(max=UNDER_ONE)).log1p())
            return merged | {"value": -evidence.expm1()}
        return merged | {"value": torch.zeros_like(merged["value"]).scatter_reduce(0, slot, value, "amax")}

    def _best(self, table: Table, todo: list[Atom]) -> Table:
        """Each query's best rows, in order. A row comes sooner if observed links could take it further."""
        priority = table["value"].detach()
        for atom, end in [(link, own) for link in todo for own in link[::2] if own in table]:
            priority = priority * torch.where(self._span(table, atom, atom.other(end))[1] > 0, 1, _LACKING)
        table = _by_query(table, priority)
        return take(table, places(table["query"]) < KEPT * self.beam)


def _by_query(table: Table, priority: Tensor) -> Table:
    order = priority.argsort(descending=True, stable=True)
    return take(table, order[table["query"][order].argsort(stable=True)])


def _order(case: Case, select: Sequence[Variable]) -> list[Variable]:
    """Each next variable has the most links to what is bound. A lone answer variable is last."""
    outwards, order = dict.fromkeys([*reachable(select, case.atoms), *case.variables]), list[Variable]()
    rest = [own for own in reversed(outwards) if own in case.variables]  # Of equals, the furthest from the answer.

    def merit(variable: Variable) -> Any:
        others = [atom.other(variable) for atom in case.links if variable in atom[::2]]
        bound = sum(other in order for other in others), sum(not isinstance(other, Variable) for other in others)
        is_fixed = any(own == variable for own, _ in case.fixed)
        return (variable,) != tuple(select), is_fixed, sum(bound) > 0, bound

    while len(order) < len(rest):
        order.append(max((own for own in rest if own not in order), key=merit))
    return order
