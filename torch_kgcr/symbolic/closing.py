"""Candidate query graphs, drawn by walks that must close their cycles."""

from itertools import combinations

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.sparse import random_below, span_of
from torch_kgcr.query import Entity
from torch_kgcr.query.graph import Atom, Case, QueryGraph, Variable
from torch_kgcr.symbolic.join import Table, take


class Pool:
    """Links to draw from, by their head or by both ends."""

    def __init__(self, index: TripleIndex) -> None:
        head, rel, tail = index.triples()
        self.pairs, order = (head * index.num_nodes + tail).sort(stable=True)
        self.index, self.relations, self.linked = index, rel[order], head.unique_consecutive()

    def between(self, head: Tensor, tail: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """One of the relations that join each pair, and whether any does."""
        start, count = span_of(self.pairs, head * self.index.num_nodes + tail)
        chosen = (start + random_below(count, generator))[count > 0]
        return torch.zeros_like(head).masked_scatter(count > 0, self.relations[chosen]), count > 0


def draw_graphs(
    pools: tuple[Pool, Pool, Pool], shape: QueryGraph, missing: Tensor | None, size: int, generator: torch.Generator
) -> QueryBatch:
    """The well-formed queries that ``size`` walks arrive at.

    A negated link is drawn as a true one, so that it rules that walk's grounding out.

    Args:
        pools: All links, the observed ones, and the missing ones.
        shape: The shape.
        missing: ``[size, L]``: which positive links of each walk are to be missing. With ``None``, any link will do.
        size: The number of walks.
        generator: A CPU generator.
    """
    full = pools[0].index
    table: Table = {"walk": torch.arange(size, device=full.device)}

    def ground(atom: Atom, positive: bool) -> Table:
        kind = torch.zeros_like(table["walk"])
        if positive and missing is not None:
            kind = 1 + missing[table["walk"], int(atom.relation)]
        source, target = atom[::2] if atom.head in table else atom[::-2]
        parts = []
        for i, pool in enumerate(pools):
            own = take(table, (kind == i) & (len(pool.linked) > 0))
            if source not in own:
                own[source] = pool.linked[random_below(torch.full_like(own["walk"], len(pool.linked)), generator)]
            if target in own:
                rel, found = pool.between(own[source], own[target], generator)
            else:
                rel, own[target], found = pool.index.sample(own[source], generator)
            parts.append(take(own | {atom.relation: rel if source == atom.head else full.invert(rel)}, found))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    for case in shape.cases:
        todo = case.atoms
        while todo:  # Cycles close as early as they can, and the answer's links come before the others.
            atom = max(todo, key=lambda a: (sum(end in table for end in a[::2]), shape.select[0] in a[::2]))
            todo.remove(atom)
            table = ground(atom, atom in case.links)
        for variable, entity in case.fixed:
            table[entity] = table.setdefault(variable, random_below(0 * table["walk"] + full.num_nodes, generator))
        table = take(table, _well_formed(table, case, full))
        table = {name: ids for name, ids in table.items() if name in shape.select or not isinstance(name, Variable)}
    table, none = take(table, table["walk"].argsort()), table["walk"][:, None][:, :0]
    anchors = [table[Entity(i)][:, None] for i in range(sum(isinstance(name, Entity) for name in table))]
    rel_type = [table[i][:, None] for i in range(sum(isinstance(name, int) for name in table))]
    return QueryBatch.directed(shape, torch.cat([none, *anchors], 1), torch.cat(rel_type, 1), full.num_relations)


def _well_formed(table: Table, case: Case, index: TripleIndex) -> Tensor:
    """As in a tree, no two links leave a variable by one relation, unless they end in two different anchors."""
    sound = torch.ones_like(table["walk"], dtype=torch.bool)
    for pair in combinations(case.links, 2):
        for variable in (own for own in pair[0][::2] if isinstance(own, Variable) and own in pair[1][::2]):
            one, other = (table[a.relation] if a.head == variable else index.invert(table[a.relation]) for a in pair)
            ends = [atom.other(variable) for atom in pair]
            apart = table[ends[0]] != table[ends[1]] if all(isinstance(end, Entity) for end in ends) else False
            sound &= (one != other) | apart
    return sound
