"""The FIT solver."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import QueryBatch
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.protocol import Predictor
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.nn.solvers.search.fuzzy import Hop, after_hop, either, link_rows
from torch_kgcr.nn.solvers.search.qto import QTO
from torch_kgcr.query.graph import Atom, Case, QueryGraph, Term, Variable, variables_in

Sets = dict[Variable, Tensor]


@register("fit")
class FIT(QTO):
    r"""Fuzzy inference with truth values (`Yin et al. 2024 <https://arxiv.org/abs/2304.07063>`_).

    An observed link is worth 1. Any other is worth its softmax, scaled so that the row's observed tails sum to their
    number, and at most 0.999. Each variable has a fuzzy set. A leaf :math:`u` is folded into its neighbour by

    .. math:: C_v(y) \leftarrow C_v(y) \max_x C_u(x) \, M(x, y)

    where :math:`M` is the product of the links between the two, with :math:`1 - P` for a negated one. Where there is no
    leaf, one variable is fixed to each of its certain entities and its next best in turn. Unions are multiplied out,
    and combine as a noisy-or. With several answer variables, each is solved for by itself.

    Rows are computed on demand, from the side that is folded. A free leaf needs the row of every entity. A negated
    group of links and a link from a variable to itself are refused. FIT finds no groundings, so :meth:`best` and
    :meth:`explain` search for those with its truth values.
    See :class:`BeamSearch` for the other arguments.

    Args:
        threshold: A link worth less than this is worth 0. The authors have 0.0002 for NELL995.
        tries: How many uncertain entities a fixed variable tries.

    Example:
        >>> from torch_kgcr import parse_query, read_graph
        >>> from torch_kgcr.nn import ComplEx
        >>> kg = read_graph([("a", "r", "b"), ("b", "r", "c"), ("a", "s", "c"), ("c", "r", "d")], split=False)
        >>> triangle = kg.encode([parse_query("SELECT ?z { ?x :r ?y . ?y :r ?z . ?x :s ?z }")])
        >>> (FIT(ComplEx(4, 2, 8), kg.train)(triangle) == 1).tolist()
        [[False, False, True, False]]
    """

    grid = {"threshold": (2e-4, 5e-3, 5e-2)}
    ceiling = 0.999

    def __init__(
        self,
        model: Predictor,
        observed: Data,
        threshold: float = 5e-3,
        tries: int = 10,
        *,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, threshold=threshold, negation_scale=1.0, num_relations=num_relations)
        if tries < 0:
            raise InputError(f"tries must be 0 or more, got {tries}")
        self.tries = tries

    @staticmethod
    def takes(case: Case) -> bool:
        """Returns whether it can answer one conjunction, ``case``, of a query graph."""
        return case.single_links == case.atoms

    def scale(self, softmax: Tensor, head_index: Tensor, rel_type: Tensor) -> Tensor:
        row, tail = self.observed.lookup(head_index, rel_type)
        count, mass = row.bincount(minlength=len(softmax)), softmax.new_zeros(len(softmax))
        return (count / mass.index_add(0, row, softmax[row, tail]).clamp(min=1e-30)).where(count > 0, 1)

    def score_batches(self, batches: Sequence[QueryBatch]) -> list[Tensor]:
        cases = [batch.disjuncts() for batch in batches]
        values = iter(super().score_batches([case for own in cases for case in own]))
        return [reduce(either, [next(values) for _ in own]) for own in cases]

    def score_batch(self, batch: QueryBatch) -> Tensor:
        return FIT.score_batches(self, [batch])[0]

    def score_graphs(self, batch: QueryBatch) -> Tensor:
        shape, parts = batch.shape, []
        assert isinstance(shape, QueryGraph)
        for rows in chunks(len(batch), fitting(4 * 64 * self.num_nodes, self.observed.device)):
            foldings = [_Folding(self, batch[rows], case) for case in shape.cases]
            values = [reduce(either, (folding.answers(own) for folding in foldings)) for own in shape.select]
            parts.append(torch.stack(values, dim=1))
        self.check_scores()
        return torch.cat(parts)

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}, tries={self.tries}"


class _Folding:
    """One conjunction of a batch. ``query`` says which of its queries each row of some fuzzy sets is for."""

    def __init__(self, solver: FIT, batch: QueryBatch, case: Case) -> None:
        if not solver.takes(case):
            raise InputError(f"FIT takes single links between two different terms; use calibrated for {batch.type}")
        self.solver, self.case, self.rel_type = solver, case, batch.rel_type(solver.num_relations)
        self.query = torch.arange(len(batch), device=self.rel_type.device)
        self.sets = {own: torch.ones(len(batch), solver.num_nodes, device=self.query.device) for own in case.variables}
        self.between = [atom for atom in case.atoms if len(variables_in([atom])) == 2]
        for variable, entity in case.fixed:
            only = torch.zeros_like(self.sets[variable]).scatter_(1, batch.anchors[:, int(entity.name), None], 1)
            self.sets[variable] = self.sets[variable] * only
        for atom in (atom for atom in case.atoms if atom not in self.between):
            anchor, other = atom[::-2] if isinstance(atom.head, Variable) else atom[::2]
            values = self._rows(self.query, batch.anchors[:, int(anchor.name)], anchor, [atom])
            if not isinstance(other, Variable):
                values, other = values.gather(1, batch.anchors[:, int(other.name), None]), case.variables[0]
            self.sets[other] = self.sets[other] * values

    def answers(self, variable: Variable) -> Tensor:
        return self._solved(self.query, self.sets, self.between, variable)

    def _solved(self, query: Tensor, sets: Sets, atoms: list[Atom], root: Variable) -> Tensor:
        near = {own: list(dict.fromkeys(a.other(own) for a in atoms if own in a[::2])) for own in sets}
        node = min(sets, key=lambda own: (max(1, len(near[own])), own == root))
        if len(sets) == 1:
            return sets[root]
        rest, own = (
            {name: values for name, values in sets.items() if name != node},
            [a for a in atoms if node in a[::2]],
        )
        others = [atom for atom in atoms if atom not in own]
        if len(near[node]) > 1:
            return self._tried(query, sets, atoms, root, near)
        other = near[node][0] if near[node] else next(iter(rest))
        assert isinstance(other, Variable)
        if node == root:
            return sets[root] * self._folded(query, self._solved(query, rest, others, other), other, own)
        return self._solved(
            query, rest | {other: rest[other] * self._folded(query, sets[node], node, own)}, others, root
        )

    def _tried(
        self, query: Tensor, sets: Sets, atoms: list[Atom], root: Variable, near: dict[Variable, list[Term]]
    ) -> Tensor:
        fewest = min(len(near[own]) for own in sets if own != root)
        nodes, out = [own for own in sets if own != root and len(near[own]) == fewest], torch.zeros_like(sets[root])
        choice = torch.stack([(sets[own] > 0).sum(1) for own in nodes]).argmin(0)
        for i, node in enumerate(nodes):
            values = sets[node] * (choice == i)[:, None]
            tries = Beam.where(values == 1, values)
            tries = tries.join(Beam.best(values * (values < 1), self.solver.tries)) if self.solver.tries else tries
            others = [atom for atom in atoms if node not in atom[::2]]
            for row, entity, value in map(tries.take, chunks(len(tries.query), self.solver.block_height)):
                rest = {name: fuzzy[row] for name, fuzzy in sets.items() if name != node}
                for other in near[node]:
                    links = [atom for atom in atoms if {node, other} == {*atom[::2]}]
                    rest[other] = rest[other] * self._rows(query[row], entity, node, links)  # type: ignore[index]
                out = _raised(out, row, value[:, None] * self._solved(query[row], rest, others, root))
        return out

    def _folded(self, query: Tensor, values: Tensor, source: Variable, atoms: list[Atom]) -> Tensor:
        if not atoms:
            return values.amax(1, keepdim=True)
        if len(atoms) == 1 and atoms[0] in self.case.links:  # Its rows can stay sparse.
            return after_hop(self.solver, values, Hop(self._relation(query, atoms[0], source), "", 0, False))
        out, pairs = torch.zeros_like(values), Beam.where(values > 0, values)
        for row, entity, value in map(pairs.take, chunks(len(pairs.query), self.solver.block_height)):
            out = _raised(out, row, value[:, None] * self._rows(query[row], entity, source, atoms))
        return out

    def _relation(self, query: Tensor, atom: Atom, source: Term) -> Tensor:
        rel_type = self.rel_type[query, int(atom.relation)]
        return rel_type if source == atom.head else self.solver.observed.invert(rel_type)

    def _rows(self, query: Tensor, entity: Tensor, source: Term, atoms: list[Atom]) -> Tensor:
        """``[M, N]``: the product of some links from the entities of ``source`` to their other end."""
        anchors = not isinstance(source, Variable)
        rows = ((a, link_rows(self.solver, entity, self._relation(query, a, source), False, anchors)) for a in atoms)
        return reduce(torch.mul, (truth if atom in self.case.links else 1 - truth for atom, truth in rows))


def _raised(out: Tensor, row: Tensor, values: Tensor) -> Tensor:
    reduction = out.scatter_reduce if torch.is_grad_enabled() else out.scatter_reduce_
    return reduction(0, row[:, None].expand_as(values), values, "amax")
