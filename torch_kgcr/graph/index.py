"""The index that every lookup of links goes through."""

from functools import cached_property

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.graph.edges import check_triples, sizes_of, to_data, triple_keys, triples_of, with_inverses
from torch_kgcr.graph.sparse import expand, find, offsets, random_below, run_starts
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import fitting


class TripleIndex(torch.nn.Module):
    """The distinct links of some graphs, in both directions, sorted by head, relation and tail.

    A *row* is a ``(head, relation)`` pair that has tails. The inverse of ``r`` is ``r + num_relations``.
    The index is a module so that it moves between devices with whatever holds it.

    Args:
        graphs: One or more graphs on the same entities.
        num_relations: The number of forward relations. By default, the graphs'.

    Attributes:
        keys: ``head * 2 * num_relations + relation`` of each row.
        offsets: Where each row starts in ``tails``, and where the last one ends.
        tails: The tail of each link.
        held_out: For each link, whether the first graph lacks it.
    """

    keys: Tensor
    offsets: Tensor
    tails: Tensor
    held_out: Tensor

    def __init__(self, *graphs: Data, num_relations: int | None = None) -> None:
        super().__init__()
        parts = [triples_of(graph) for graph in graphs]
        self.num_nodes, self.num_relations = sizes = sizes_of(*graphs, num_relations=num_relations)
        check_triples(torch.cat(parts, dim=1) if len(parts) > 1 else parts[0], *sizes)
        for i, part in enumerate(parts):
            links = triple_keys(with_inverses(part, self.num_relations), self.num_nodes, 2 * self.num_relations)
            parts[i] = 2 * links + (i > 0)  # The first graph's copy of a link sorts first, and is the one kept.
        links = torch.cat(parts).sort().values
        links = links[run_starts(links >> 1)]
        keys, count = torch.unique_consecutive((links >> 1) // self.num_nodes, return_counts=True)
        self.register_buffer("keys", keys, persistent=False)
        self.register_buffer("offsets", offsets(count), persistent=False)
        self.register_buffer("tails", (links >> 1) % self.num_nodes, persistent=False)
        self.register_buffer("held_out", (links & 1).bool(), persistent=False)

    @property
    def device(self) -> torch.device:
        """Where the index lives."""
        return self.keys.device

    def key(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """The key of each row."""
        return head_index * (2 * self.num_relations) + rel_type

    def split_key(self, key: Tensor) -> tuple[Tensor, Tensor]:
        """The head and the relation of each key."""
        return key // (2 * self.num_relations), key % (2 * self.num_relations)

    def invert(self, rel_type: Tensor) -> Tensor:
        """Each relation, turned around."""
        return (rel_type + self.num_relations) % (2 * self.num_relations)

    def span(self, head_index: Tensor, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """Returns where each row of ``head_index`` and ``rel_type`` starts in ``tails``, and how many tails it has."""
        cells = 2 * self.num_relations * self.num_nodes
        if head_index.numel() > min(cells // 256, 4096) and cells <= fitting(8 * 4, self.device):
            # For a large frontier, one read of a table beats a binary search. A query reads one relation's stretch.
            row = self._row_table.to(self.device).take(rel_type * self.num_nodes + head_index).long()
            row, found = row.clamp(min=0), row >= 0
        else:
            row, found = find(self.keys, self.key(head_index, rel_type))
        start = self.offsets.take(row)
        return start, self.offsets.take(row + found) - start

    @cached_property
    def _row_table(self) -> Tensor:
        head, rel = self.split_key(self.keys)
        table = self.keys.new_full((2 * self.num_relations * self.num_nodes,), -1, dtype=torch.int32)
        return table.index_copy_(0, rel * self.num_nodes + head, torch.arange(len(head), device=self.device).int())

    def lookup(self, head_index: Tensor, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """Lists the links of some rows.

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations, which may be inverses.

        Returns:
            For each of the ``[M]`` links, its row's position in ``head_index``, and its tail.
        """
        position, link = expand(*self.span(head_index, rel_type))
        return position, self.tails.index_select(0, link)

    def contains(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns whether each triple of ``head_index``, ``rel_type`` and ``tail_index``, all ``[B]``, is a link."""
        return self.locate(head_index, rel_type, tail_index)[1]

    def locate(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> tuple[Tensor, Tensor]:
        """The position in ``tails`` of each triple that is a link, and whether it is one."""
        return find(self._links.to(self.device), self.key(head_index, rel_type) * self.num_nodes + tail_index)

    @cached_property
    def _links(self) -> Tensor:
        return self.link_keys() * self.num_nodes + self.tails

    def rows_of(self, head_index: Tensor) -> tuple[Tensor, Tensor]:
        """The first row of each head, and the row after its last."""
        first = self.first_rows.to(self.device)
        return first.take(head_index), first.take(head_index + 1)

    @cached_property
    def first_rows(self) -> Tensor:
        """``[num_nodes + 1]``: the first row of each head."""
        return offsets(tally(self.split_key(self.keys)[0], self.num_nodes))

    def links_of(self, head_index: Tensor) -> tuple[Tensor, Tensor]:
        """Where each head's links start in ``tails``, and how many it has under all relations."""
        start, end = (self.offsets.take(row) for row in self.rows_of(head_index))
        return start, end - start

    def relation_of(self, link: Tensor) -> Tensor:
        """The relation of the links at these positions of ``tails``."""
        return self.split_key(self.keys[torch.searchsorted(self.offsets, link, right=True) - 1])[1]

    def heads(self, rel_type: int) -> Tensor:
        """Returns the sorted heads of the relation ``rel_type``: KG(r) of Cui and Zhang (2024)."""
        head, rel = self.split_key(self.keys)
        return head[rel == rel_type]

    @cached_property
    def heads_by_relation(self) -> tuple[Tensor, Tensor]:
        """Where each relation's heads start, and the distinct heads of one relation after another."""
        head, rel = self.split_key(self.keys)
        return offsets(tally(rel, 2 * self.num_relations)), head[rel.argsort(stable=True)]

    def link_keys(self) -> Tensor:
        """The key of each link's row."""
        return self.keys.repeat_interleave(self.offsets.diff(), output_size=len(self.tails))

    def triples(self) -> Tensor:
        """Returns the ``[3, 2E]`` heads, relations and tails of all links and their inverses, sorted."""
        return torch.stack([*self.split_key(self.link_keys()), self.tails])

    def data(self) -> Data:
        """Returns the graph of the links, as forward edges."""
        triples = self.triples()
        return to_data(triples[:, triples[1] < self.num_relations], self.num_nodes, self.num_relations)

    def sample(self, head_index: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """One link of each head, uniform over its relations and then over tails: relation, tail, and if it has any."""
        first, end = self.rows_of(head_index)
        if len(self.keys) == 0:
            return first, first, end > first
        row = (first + random_below(end - first, generator)).clamp_(max=len(self.keys) - 1)
        start = self.offsets.take(row)
        link = start + random_below(self.offsets.take(row + 1) - start, generator)
        return self.split_key(self.keys.take(row))[1], self.tails.take(link), end > first

    def extra_repr(self) -> str:
        return f"{self.num_nodes} entities, {self.num_relations} relations, {len(self.tails) // 2} links"


class RelationIndex(torch.nn.Module):
    """The links of a :class:`TripleIndex`, sorted by relation, for work that takes all links of one.

    Attributes:
        heads: The head of each link.
        tails: Its tail.
    """

    starts: Tensor
    heads: Tensor
    tails: Tensor

    def __init__(self, index: TripleIndex) -> None:
        super().__init__()
        triples = index.triples()
        head, rel, tail = triples[:, triples[1].argsort(stable=True)]
        buffers = {
            "starts": offsets(tally(rel, 2 * index.num_relations)),
            "heads": head.clone(),
            "tails": tail.clone(),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def relations(self) -> Tensor:
        """The relation of each link."""
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.tails))

    def span(self, rel_type: Tensor) -> tuple[Tensor, Tensor]:
        """Where each relation's links start, and how many it has."""
        return self.starts[rel_type], self.starts[rel_type + 1] - self.starts[rel_type]
