"""The hard answers of query graphs, and the easiest reasoning subgraph of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.sparse import columns_in, repeats_in_row
from torch_kgcr.query.graph import Case, Variable
from torch_kgcr.symbolic.join import Join, Table, take
from torch_kgcr.symbolic.residual import NO_ANSWER, TRIVIAL, Residual, residual_of

if TYPE_CHECKING:
    import networkx as nx

_NONE = 2**20


class Labels(NamedTuple):
    """For each of some tuples: the position in ``table`` of its easiest residual, and its fewest distinct links."""

    label: Tensor
    links: Tensor
    table: list[Residual]


def hard_and_easy(index: TripleIndex, batch: QueryBatch, at_most: int | None = None) -> tuple[Tensor, Tensor]:
    """The ``[1 + k, M]`` hard and easy answers, by row of the batch.

    With ``at_most``, a query that has more answers than that, or that passes a limit, has none here.
    """
    joins = [Join(index, batch, only, lenient=at_most is not None) for only in (False, True)]
    full = joins[0].answers(at_most and at_most + 1)
    joins[1].stopped |= joins[0].stopped
    easy = joins[1].answers(at_most and at_most + 1)
    full, easy = (tuples[:, ~joins[1].stopped[tuples[0]]] for tuples in (full, easy))
    return full[:, ~columns_in(full, easy)], easy


def labels_of(index: TripleIndex, batch: QueryBatch, tuples: Tensor, lenient: bool = False) -> Labels:
    """The labels of ``[1 + k, M]`` tuples that are no easy answers. One that is no answer at all has ``no-answer``."""
    join, table = Join(index, batch, lenient=lenient), [NO_ANSWER]
    label, links = torch.zeros_like(tuples[0]), torch.full_like(tuples[0], _NONE)
    for case in join.shape.cases:
        for found, residuals, own, distinct in _costs(join, tuples, case, ()):
            earlier, table = table, sorted({*table, *residuals})
            label, own = (
                ids.new_tensor(list(map(table.index, old)))[ids] for ids, old in ((label, earlier), (own, residuals))
            )
            label.scatter_reduce_(0, found["tuple"], own, "amin")
            links.scatter_reduce_(0, found["tuple"], distinct, "amin")
    return Labels(label.masked_fill(join.refused[tuples[0]], len(table) - 1), links % _NONE, table)


def _costs(
    join: Join, tuples: Tensor, case: Case, kept: Sequence[Variable]
) -> Iterator[tuple[Table, list[Residual], Tensor, Tensor]]:
    """Tables of groundings, each with some residuals, which of those each row has, and its distinct missing links."""
    columns = [int(atom.relation) for atom in case.links]
    for table in (table for table in join.groundings(tuples, case, kept) if len(table["tuple"])):
        marks = torch.stack([table[column] for column in columns], dim=1)
        bits = ((marks > 0) << torch.arange(len(columns), device=marks.device)).sum(1)
        patterns, own = bits.unique(return_inverse=True)
        sets = (frozenset(column for i, column in enumerate(columns) if bits >> i & 1) for bits in patterns.tolist())
        distinct = ((marks == 1) | ((marks > 1) & ~repeats_in_row(marks))).sum(1)
        yield table, [residual_of(join.shape.select, case, missing) for missing in sets], own, distinct


def reasoning_subgraph(index: TripleIndex, batch: QueryBatch, answer: Sequence[int]) -> nx.MultiDiGraph | None:
    """The easiest grounding of one query that gives ``answer``, if there is any."""
    import networkx as nx

    join, tuples, best = Join(index, batch), index.keys.new_tensor([0, *answer])[:, None], []
    for case in join.shape.cases:
        for table, residuals, own, distinct in _costs(join, tuples, case, case.variables):
            first = (own == residuals.index(min(residuals))).nonzero()[0]
            best.append((min(residuals), int(distinct.min()), case, take(table, first)))
    if not best:
        return None
    residual, _, case, row = min(best, key=lambda found: found[0])
    graph = nx.MultiDiGraph(reduces_to=residual.name, missing_links=min(found[1] for found in best))
    graph.graph["answers"] = list(range(len(answer)))
    terms = list(dict.fromkeys([*join.shape.select, *(end for atom in case.links for end in atom[::2])]))
    for node, term in enumerate(terms):
        graph.add_node(node, entity=int(join.values(row, term)))
    for head, column, tail in case.links:
        ends = [terms.index(end) for end in ((tail, head) if batch.inverse[0, int(column)] else (head, tail))]
        graph.add_edge(*ends, relation=int(batch.relations[0, int(column)]), observed=not row[column])
    return graph


def with_trivial(labels: Labels, hard: Tensor) -> Labels:
    """The labels of some tuples, from those of the ones under the mask ``hard``. The rest are easy answers."""
    label = torch.full_like(hard, len(labels.table), dtype=torch.long).masked_scatter(hard, labels.label)
    return Labels(label, torch.zeros_like(label).masked_scatter(hard, labels.links), [*labels.table, TRIVIAL])
