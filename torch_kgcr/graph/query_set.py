"""Queries as tensors, grouped by shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph.edges import check_all_ids
from torch_kgcr.graph.negatives import one_of_each, others
from torch_kgcr.graph.sparse import expand, span_of
from torch_kgcr.graph.syncs import upload
from torch_kgcr.query.graph import QueryGraph
from torch_kgcr.query.normal import disjuncts
from torch_kgcr.query.shapes import parse_shape, shape_name, split_shape, type_names, type_order
from torch_kgcr.query.tree import Query, check_query
from torch_kgcr.query.unrolling import unrolled


@dataclass(frozen=True, eq=False)
class QueryBatch:
    """Queries of one shape.

    Attributes:
        shape: A tree or a query graph whose anchors and relations are column numbers.
        anchors: ``[B, A]`` entity ids.
        relations: ``[B, L]`` forward relation ids.
        inverse: ``[B, L]``, whether each hop goes against its relation.
        position: ``[B]``, where each query stands in its :class:`QuerySet`.
    """

    shape: Query
    anchors: Tensor
    relations: Tensor
    inverse: Tensor
    position: Tensor

    @classmethod
    def directed(cls, shape: Query, anchors: Tensor, rel_type: Tensor, num_relations: int) -> QueryBatch:
        """A batch from relations whose inverses are ``r + num_relations``."""
        position = torch.arange(len(anchors), device=anchors.device)
        return cls(shape, anchors, rel_type % num_relations, rel_type >= num_relations, position)

    @property
    def type(self) -> str:
        """The name of the shape."""
        return shape_name(self.shape)

    def rel_type(self, num_relations: int) -> Tensor:
        """Returns the ``[B, L]`` relations of the hops, with inverses at ``r + num_relations``."""
        return self.relations + num_relations * self.inverse

    def trees(self) -> Iterator[Query]:
        """The queries, by id."""
        for anchors, relations, inverse in zip(*(column.tolist() for column in self._columns[:3]), strict=True):
            yield self.shape.rename(anchors.__getitem__, list(zip(relations, inverse, strict=True)).__getitem__)  # type: ignore[arg-type]

    def disjuncts(self) -> list[QueryBatch]:
        """Batches of trees without a union, whose answers together are those of these trees."""
        return [replace(self, shape=shape) for shape in disjuncts(self.shape)]

    def unrolled(self) -> list[QueryBatch]:
        """For each answer variable of query graphs, a batch of trees: all paths to it that visit no variable twice.

        Where a query graph has no cycle, that tree has the very values that the variable takes.
        """
        assert isinstance(self.shape, QueryGraph)
        batches = []
        for spelling, anchors, hops in (split_shape(unrolled(self.shape, own)) for own in self.shape.select):
            columns, flips = [column for column, _ in hops], self.inverse.new_tensor([flip for _, flip in hops])
            tables = self.anchors[:, list(anchors)], self.relations[:, columns], self.inverse[:, columns] ^ flips  # type: ignore[index]
            batches.append(QueryBatch(parse_shape(spelling), *tables, self.position))
        return batches

    def renumbered(self) -> QueryBatch:
        """These queries at positions 0, 1, 2, …"""
        return replace(self, position=torch.arange(len(self), device=self.position.device))

    def to(self, device: torch.device | str) -> QueryBatch:
        """A copy on ``device``."""
        return QueryBatch(self.shape, *(upload(column, torch.device(device)) for column in self._columns))

    @staticmethod
    def cat(batches: Sequence[QueryBatch]) -> QueryBatch:
        """Batches of one shape, end to end."""
        return QueryBatch(batches[0].shape, *map(torch.cat, zip(*(batch._columns for batch in batches), strict=True)))

    @property
    def _columns(self) -> tuple[Tensor, ...]:
        return self.anchors, self.relations, self.inverse, self.position

    def __getitem__(self, rows: slice | Tensor) -> QueryBatch:
        return QueryBatch(self.shape, *(column[rows] for column in self._columns))

    def __len__(self) -> int:
        return len(self.position)


class QuerySet:
    """A sequence of queries by id, held as one batch for each shape.

    ``queries[3]`` is a :class:`~torch_kgcr.Query`. A slice or a tensor of positions gives a smaller set.
    A ``DataLoader``, of torch or of PyG, gives it in :class:`QueryExamples`.

    Args:
        batches: Batches whose positions together cover ``range(len(self))``.
        hard: ``[2, M]`` query positions and entities: the answers to evaluate. If ``None``, all hard answers.
            With ``k`` answer variables it is ``[1 + k, M]``, and a query that has fewer has -1 for the rest.
        easy: Likewise, the other true answers that a file lists. Ranking takes those from the graph instead.
        split: The split whose links these queries miss.
        shortfall: For a sampled set, the pairs that each ``(type, stratum)`` came short by.
    """

    _negatives = 0, 1  # How many a loader draws for a query, and from how many entities.

    def __init__(
        self,
        batches: Iterable[QueryBatch],
        hard: Tensor | None = None,
        easy: Tensor | None = None,
        split: str = "test",
        shortfall: dict[tuple[str, str], int] | None = None,
    ) -> None:
        by_type = defaultdict(list)
        for batch in batches:
            if len(batch):
                by_type[batch.type].append(batch)
        self.batches = [QueryBatch.cat(by_type[name]) for name in sorted(by_type, key=type_order)]
        self.hard, self.easy = (
            None if pairs is None else pairs[:, pairs[0].argsort(stable=True)] for pairs in (hard, easy)
        )
        self.split = split
        self.shortfall = shortfall or {}

    @classmethod
    def of(cls, queries: Queries) -> QuerySet:
        """Returns the set of ``queries``, which are by id. For names, use :meth:`KnowledgeGraph.encode`."""
        if isinstance(queries, QuerySet):
            return queries
        rows = defaultdict(list)
        for position, query in enumerate([queries] if isinstance(queries, Query | str) else queries):
            check_query(query)
            spelling, anchors, hops = split_shape(query)
            row = [position, *anchors, *(part for hop in hops for part in hop)]
            if any(isinstance(name, str) for name in row):
                raise InputError(f"{query!r} holds names; turn them into ids with kg.encode([query])")
            rows[spelling, len(anchors)].append(row)
        batches = []
        for (spelling, width), table in rows.items():
            position_, anchors_, hops_ = torch.tensor(table, device="cpu").tensor_split([1, 1 + width], dim=1)
            batches.append(
                QueryBatch(parse_shape(spelling), anchors_, hops_[:, ::2], hops_[:, 1::2] > 0, position_[:, 0])
            )
        return cls(batches)

    @classmethod
    def cat(cls, sets: Sequence[QuerySet]) -> QuerySet:
        """Returns ``sets`` joined end to end. Answers are kept if every set has them."""
        starts = list(accumulate(map(len, sets), initial=0))
        shifted = list(zip(sets, starts, strict=False))

        def joined(name: str) -> Tensor | None:
            parts = [(getattr(part, name), start) for part, start in shifted]
            if any(pairs is None for pairs, _ in parts):
                return None
            return joined_pairs([torch.cat([pairs[:1] + start, pairs[1:]]) for pairs, start in parts])

        batches = [replace(batch, position=batch.position + start) for part, start in shifted for batch in part.batches]
        shortfall = {stratum: short for part in sets for stratum, short in part.shortfall.items()}
        return cls(batches, joined("hard"), joined("easy"), sets[0].split, shortfall)

    @property
    def types(self) -> list[str]:
        """The names of the shapes in the set."""
        return [batch.type for batch in self.batches]

    @property
    def arity(self) -> int:
        """The most answer variables that a query has."""
        return max((batch.shape.arity for batch in self.batches), default=1)

    def select(self, types: Iterable[str]) -> QuerySet:
        """Returns the set of the queries of these ``types``, in their order here."""
        positions = {batch.type: batch.position for batch in self.batches}
        names = dict.fromkeys(shape_name(parse_shape(name)) for name in type_names(types))
        if not names:
            raise InputError("no query types were given")
        if absent := [name for name in names if name not in positions]:
            raise InputError(f"the queries have no type {absent[0]}; they have {', '.join(positions)}")
        return self[torch.cat([positions[name] for name in names]).sort().values]

    def in_order(self, parts: Sequence[Tensor]) -> Tensor:
        """Returns ``parts``, which have a row for each query of each batch, as one tensor in the set's order."""
        return torch.cat(list(parts))[torch.cat([batch.position for batch in self.batches]).argsort()]

    def check(self, num_nodes: int, num_relations: int) -> QuerySet:
        """Returns this set, unless it has an id outside ``num_nodes`` entities and ``num_relations`` relations."""
        checks = []
        for batch in self.batches:
            checks.append((batch.anchors, num_nodes, f"in a {batch.type} query, entity"))
            checks.append((batch.relations, num_relations, f"in a {batch.type} query, relation"))
        for pairs in (self.hard, self.easy):
            if pairs is not None:
                answers = torch.cat([pairs[1:2], pairs[2:].masked_fill(pairs[2:] == -1, 0)])
                checks.append((answers, num_nodes, "among the answers, entity"))
        check_all_ids(checks)
        return self

    def to(self, device: torch.device | str) -> QuerySet:
        """Returns a copy on ``device``."""
        moved = QuerySet([batch.to(device) for batch in self.batches], split=self.split, shortfall=self.shortfall)
        moved.hard, moved.easy = (
            None if pairs is None else upload(pairs, torch.device(device)) for pairs in (self.hard, self.easy)
        )
        moved._negatives = self._negatives
        return moved

    @cached_property
    def places(self) -> Tensor:
        """``[2, len(self)]``: the batch of each query, and its row there."""
        device = self.batches[0].position.device if self.batches else "cpu" if self.hard is None else self.hard.device
        where = torch.empty(2, len(self), dtype=torch.long, device=device)
        for i, batch in enumerate(self.batches):
            where[0, batch.position], where[1, batch.position] = i, torch.arange(len(batch), device=device)
        return where

    def __getitem__(self, index: int | slice | Tensor | Sequence[int]) -> Any:
        wanted = torch.arange(len(self), device=self.places.device)[index]  # type: ignore[index]
        if wanted.dim() == 0:
            return next(iter(self[wanted[None]]))
        (owner, row), batches = self.places[:, wanted], []
        for i, batch in enumerate(self.batches):
            position = (owner == i).nonzero()[:, 0]
            batches.append(replace(batch[row[position]], position=position))
        height = 1 + max((batch.shape.arity for batch in batches if len(batch)), default=self.arity)
        hard, easy = (None if pairs is None else pairs_of(pairs[:height], wanted) for pairs in (self.hard, self.easy))
        some = QuerySet(batches, hard, easy, self.split)
        some._negatives = self._negatives
        return some

    def with_negatives(self, count: int, num_nodes: int) -> QuerySet:
        """This set, for a ``DataLoader`` that draws false answers too.

        Args:
            count: How many it draws for a query. They are uniform over its non-answers, and new each time.
            num_nodes: The number of entities.

        Returns:
            A copy.

        Example:
            >>> from torch.utils.data import DataLoader
            >>> from torch_kgcr import read_graph, sample_queries
            >>> kg = read_graph("umls")
            >>> queries = sample_queries(kg, ["2p", "2i"], split="train", num_queries=50)
            >>> batch = next(iter(DataLoader(queries.with_negatives(8, kg.num_nodes), batch_size=32, shuffle=True)))
            >>> batch.queries.types, batch.answer.shape, batch.negatives.shape
            (['2p', '2i'], torch.Size([32]), torch.Size([32, 8]))
        """
        require_positive(count=count, num_nodes=num_nodes)
        if self.hard is None or (self.easy is None and self.split != "train"):
            raise InputError(
                "negatives need all answers of each query; use sample_queries(kg, split='train'), or a BetaE folder's"
            )
        queries = copy(self.check(num_nodes, 2**62))
        queries._negatives = count, num_nodes
        return queries

    def __getitems__(self, positions: Sequence[int]) -> list[QueryExamples]:
        """What a ``DataLoader`` collates. Every draw is made for all of the queries at once."""
        if self.arity > 1:
            raise InputError("a DataLoader gives one entity as an answer, and these queries have tuples")
        some, (count, num_nodes), names = self[list(positions)], self._negatives, self.types
        none = some.batches[0].position.new_empty(2, 0)
        hard, easy = (none if pairs is None else pairs for pairs in (some.hard, some.easy))
        size, true = len(some), torch.cat([hard, easy], dim=1)
        keys = (true[0] * num_nodes + true[1]).unique() if count else none[0]
        negatives = others(keys // num_nodes, keys % num_nodes, (size, count), num_nodes)[0]
        tables = []
        for i in range(3):
            width = max(batch._columns[i].shape[1] for batch in self.batches)
            parts = [F.pad(part := batch._columns[i], (0, width - part.shape[1])) for batch in some.batches]
            tables.append(some.in_order(parts))
        types = [names[i] for i in self.places[0, list(positions)].tolist()]
        columns = none.new_tensor(positions), one_of_each(hard, size), negatives, hard[0].bincount(minlength=size)
        return list(map(QueryExamples, types, *tables, *columns))

    def __iter__(self) -> Iterator[Query]:
        trees = {
            i: tree for batch in self.batches for i, tree in zip(batch.position.tolist(), batch.trees(), strict=True)
        }
        return (trees[i] for i in range(len(self)))

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    def __repr__(self) -> str:
        counts = "".join(f"{batch.type}={len(batch)}, " for batch in self.batches)
        return f"QuerySet({counts}split={self.split!r})"


class QueryExamples(NamedTuple):
    """``B`` queries as a ``DataLoader`` gives them. Pass :attr:`queries` to a solver.

    Attributes:
        type: The type of each query.
        anchors: ``[B, A]``, as in a :class:`QueryBatch` and padded on the right.
        relations: ``[B, L]``, likewise.
        inverse: ``[B, L]``, likewise.
        position: ``[B]``: where each stands in its set, so that ``queries[position].hard`` has all their answers.
        answer: ``[B]``: one of its hard answers at random, or -1 if it lists none.
        negatives: ``[B, K]``: see :meth:`QuerySet.with_negatives`.
        num_answers: ``[B]``: how many hard answers it lists.
    """

    type: Sequence[str]
    anchors: Tensor
    relations: Tensor
    inverse: Tensor
    position: Tensor
    answer: Tensor
    negatives: Tensor
    num_answers: Tensor

    @property
    def queries(self) -> QuerySet:
        """The queries, without their answers."""
        names, kind = np.unique(self.type, return_inverse=True)
        batches = []
        for i, shape in enumerate(map(parse_shape, names.tolist())):
            rows, (_, anchors, hops) = self.position.new_tensor(np.flatnonzero(kind == i)), split_shape(shape)
            columns = (
                self.anchors[rows, : len(anchors)],
                self.relations[rows, : len(hops)],
                self.inverse[rows, : len(hops)],
            )
            batches.append(QueryBatch(shape, *columns, rows))
        return QuerySet(batches)


Queries = QuerySet | Query | Iterable[Query]


def pairs_of(pairs: Tensor, position: Tensor) -> Tensor:
    """From ``[1 + k, M]`` pairs sorted by query, those of the queries at ``position``, renumbered from 0."""
    owner, pair = expand(*span_of(pairs[0].contiguous(), position))
    return torch.cat([owner[None], pairs[1:, pair]])


def joined_pairs(parts: Sequence[Tensor], arity: int = 1) -> Tensor:
    """``[1 + k, M]`` pairs end to end, with -1 for the answer variables that some lack. ``k`` is at least ``arity``."""
    height = max(1 + arity, *map(len, parts))
    filled = [torch.cat([pairs, pairs.new_full((height - len(pairs), pairs.shape[1]), -1)]) for pairs in parts]
    return torch.cat(filled, dim=1)
