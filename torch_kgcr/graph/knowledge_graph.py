"""A graph's three splits and its names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph.edges import check_triples, sizes_of, to_data, triple_keys, triples_of
from torch_kgcr.graph.index import TripleIndex
from torch_kgcr.graph.mirrors import mirror_pairs, spread_least
from torch_kgcr.graph.pyg_splits import label_key, split_triples
from torch_kgcr.graph.query_set import QuerySet
from torch_kgcr.graph.sparse import first_occurrences, run_starts
from torch_kgcr.graph.vocabulary import Vocabulary
from torch_kgcr.query.tree import Query, check_query

if TYPE_CHECKING:
    import zipfile
    from pathlib import Path

    import networkx as nx
    import pandas as pd

SPLITS = ("train", "val", "test")
SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
SPELLINGS |= {split: split for split in SPLITS}


def split_name(split: str) -> str:
    """One of ``SPLITS``, for any of its usual spellings."""
    if split not in SPELLINGS:
        raise unknown("split", split, SPLITS)
    return SPELLINGS[split]


class KnowledgeGraph:
    """Train, validation and test links on one vocabulary.

    Each split is a ``Data(edge_index, edge_type, num_nodes, num_relations)`` of forward edges. A link is kept once,
    in the first split that has it, so that no held-out link is also observed.

    Args:
        train: The training links. With edge-level ``train_mask``, ``val_mask`` and ``test_mask``, or as
            ``RelLinkPredDataset`` gives it, all splits. The three may also be the outputs of ``RandomLinkSplit``.
        val: The validation links.
        test: The test links.
        entities: The names of the entities. By default, their ids as text.
        relations: The names of the relations, likewise.
        num_relations: Without names, the number of relations. By default, the splits'.

    Attributes:
        dropped: The number of input rows left out, by reason.
        notes: What else reading the graph left out, in sentences.
        source: The file or folder that it was read from, if any.
        descriptive: The relations whose links give types or display names. A split of ours holds none of those links
            out, and :func:`~torch_kgcr.predict` does not list them unless it is asked to.
        imitate_split: Whether a fusion is to learn how the held-out links were cut, as a benchmark rewards. Otherwise
            it learns that any link can be missing. A split of ours turns it off, and so does ``all_links``.

    Example:
        >>> edges = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_type=torch.tensor([0, 0]), num_nodes=3)
        >>> kg = KnowledgeGraph(edges, entities=["a", "b", "c"], relations=["next"])
        >>> kg.to_frame().to_numpy().tolist()
        [['a', 'next', 'b', 'train'], ['b', 'next', 'c', 'train']]
    """

    def __init__(
        self,
        train: Data,
        val: Data | None = None,
        test: Data | None = None,
        entities: Iterable[str] | None = None,
        relations: Iterable[str] | None = None,
        *,
        num_relations: int | None = None,
    ) -> None:
        parts = split_triples(train, val, test)
        graphs = [data for data in (train, val, test) if data is not None]
        if label_key(train) and num_relations is None:  # Their edge_type lacks the held-out links.
            num_relations = getattr(train, "num_relations", None) or int(torch.cat(parts, dim=1)[1].max()) + 1
        num_nodes, num_relations = sizes_of(*graphs, num_relations=num_relations)
        self.notes: list[str] = []
        self.descriptive: tuple[str, ...] = ()
        self.imitate_split = True
        self.source: Path | zipfile.Path | None = None
        self.entities = Vocabulary(map(str, range(num_nodes)) if entities is None else entities, "entity")
        self.relations = Vocabulary(map(str, range(num_relations)) if relations is None else relations, "relation")

        triples = torch.cat(parts, dim=1)
        check_triples(triples, self.num_nodes, self.num_relations)
        lengths = torch.tensor([part.shape[1] for part in parts], device=triples.device)
        keys, order = triple_keys(triples, self.num_nodes, self.num_relations).sort(stable=True)
        new_link = run_starts(keys)
        new_in_split = new_link | run_starts(torch.repeat_interleave(lengths)[order])
        self.dropped = {
            "duplicate_rows": int((~new_in_split).sum()),
            "links_in_two_splits": int((new_in_split & ~new_link).sum()),
        }
        keep = torch.empty_like(new_link).scatter_(0, order, new_link).split(lengths.tolist())
        self.train, self.val, self.test = (self._data(part[:, mask]) for part, mask in zip(parts, keep, strict=True))

    @classmethod
    def from_triples(
        cls, splits: Iterable[Tensor], entities: Iterable[str], relations: Iterable[str]
    ) -> KnowledgeGraph:
        """A graph from tensors.

        Args:
            splits: The ``[3, E]`` heads, relations and tails of train, validation and test.
            entities: The names of the entity ids.
            relations: The names of the relation ids.

        Returns:
            The graph.
        """
        train, val, test = (to_data(triples, 0, 0) for triples in splits)
        return cls(train, val, test, entities, relations)

    @classmethod
    def of(cls, graph: KnowledgeGraph | Data, num_relations: int | None = None) -> KnowledgeGraph:
        """A knowledge graph from either kind of argument.

        Args:
            graph: A knowledge graph, or a ``Data`` that holds its own splits.
            num_relations: The number of relations, if the ``Data`` does not have it.

        Returns:
            The graph itself, or that of the ``Data``.
        """
        if isinstance(graph, KnowledgeGraph):
            return graph
        kg = cls(graph, num_relations=getattr(graph, "num_relations", num_relations))
        if kg.val.num_edges + kg.test.num_edges == 0:
            raise InputError("this Data holds no links out; pass KnowledgeGraph(train, val, test) or read_graph(data)")
        return kg

    def _data(self, triples: Tensor) -> Data:
        return to_data(triples, self.num_nodes, self.num_relations)

    @property
    def num_nodes(self) -> int:
        """The number of entities."""
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        """The number of relations, without inverses."""
        return len(self.relations)

    @property
    def device(self) -> torch.device:
        """Where the splits live."""
        return self.train.edge_index.device

    def split(self, split: str) -> Data:
        """Returns the links of ``split``: ``"train"``, ``"val"`` or ``"test"``."""
        return getattr(self, split_name(split))

    def observed(self, split: str = "test") -> Data:
        """Returns the links that are known when ``split`` is predicted: those of the splits before it."""
        return self._merged(SPLITS[: SPLITS.index(split_name(split))])

    def index(self, split: str = "test") -> TripleIndex:
        """Returns the index of the observed links, with those of ``split`` marked as held out."""
        return TripleIndex(self.observed(split), self.split(split))

    def mirrored(self, split: str = "test", train_only: bool = False) -> Tensor:
        """Finds the held-out links that an observed link gives away.

        A *mirror* of ``(h, r, t)`` is the reverse link ``(t, r, h)``, or a link between ``h`` and ``t`` under a
        relation that nearly duplicates or inverts ``r``: each of the two has 60% of its links in common with the other,
        or one has 90% and at least 20.

        Args:
            split: ``"val"`` or ``"test"``.
            train_only: Whether only training links count as observed, as in link prediction.

        Returns:
            ``[E]``: for each link of the split, whether it has a mirror in an earlier split.
        """
        sizes = [self.split(name).num_edges for name in SPLITS]
        part = torch.repeat_interleave(torch.tensor(sizes, device=self.device))
        earliest = spread_least(part, mirror_pairs(triples_of(self.full), self.num_nodes, self.num_relations))
        return (earliest < part.clamp(max=1 if train_only else 2)).split(sizes)[SPLITS.index(split_name(split))]

    @property
    def full(self) -> Data:
        """Every link."""
        return self._merged(SPLITS)

    def _merged(self, splits: tuple[str, ...]) -> Data:
        empty = torch.empty(3, 0, dtype=torch.long, device=self.device)
        return self._data(torch.cat([empty, *(triples_of(self.split(split)) for split in splits)], dim=1))

    def encode(self, queries: Query | Iterable[Query]) -> QuerySet:
        """Returns ``queries``, which are trees by name, as a :class:`QuerySet` of ids on the graph's device."""
        if isinstance(queries, QuerySet):
            return queries.to(self.device)
        return QuerySet.of(map(self.to_ids, [queries] if isinstance(queries, Query | str) else queries)).to(self.device)

    def to_ids(self, query: Query) -> Query:
        """Returns ``query``, which is by name, with ids."""
        check_query(query)
        return query.rename(self.entities.index, lambda name: (self.relations.index(name), False))

    def decode(self, query: Query) -> Query:
        """Returns ``query``, which is by id, with names."""
        return query.rename(lambda i: self.entities.term(int(i)), lambda i: (self.relations[int(i)], False))

    def to(self, device: torch.device | str) -> KnowledgeGraph:
        """Returns a copy on ``device``. This graph stays where it is."""
        return self.with_splits([triples_of(self.split(split)).to(device) for split in SPLITS])

    def renumber(self, entities: Vocabulary, relations: Vocabulary, drop: bool = False) -> KnowledgeGraph:
        """The same links under other ids.

        Args:
            entities: The new vocabulary of entities.
            relations: The new vocabulary of relations.
            drop: Whether to leave out links with a name that those lack. Otherwise such a name is an error.

        Returns:
            A new graph, or this one if its ids are those already.
        """
        if (entities, relations) == (self.entities, self.relations):
            return self
        entity, relation = (
            torch.tensor(new.ids_of(old, -1 if drop else None), dtype=torch.long, device=self.device)
            for old, new in ((self.entities, entities), (self.relations, relations))
        )
        graph = copy(self)
        graph.entities = entities.described(self.entities.display, self.entities.types)
        if entities.strings is None:  # A saved model's vocabulary does not say which names are literals.
            graph.entities.strings = self.entities.strings
        graph.relations = relations.described(self.relations.display)
        splits = (triples_of(self.split(split)) for split in SPLITS)
        splits = (torch.stack([entity[head], relation[rel], entity[tail]]) for head, rel, tail in splits)
        return graph.with_splits(triples[:, (triples >= 0).all(0)] for triples in splits)

    def described(
        self,
        names: Mapping[str, str] | None = None,
        types: Mapping[str, str | Sequence[str]] | None = None,
        relation_names: Mapping[str, str] | None = None,
    ) -> KnowledgeGraph:
        """The same links, with display names and types.

        Args:
            names: The display name of any entities. Output shows it, and a question may use it.
            types: The type or the types of any entities. They narrow predictions and answers.
            relation_names: The display name of any relations.

        Returns:
            A new graph.
        """
        graph = copy(self)
        lists = {name: (own,) if isinstance(own, str) else tuple(own) for name, own in (types or {}).items()}
        graph.entities, graph.relations = (
            self.entities.described(names, lists),
            self.relations.described(relation_names),
        )
        return graph

    def pooled(self) -> KnowledgeGraph:
        """Returns a copy in which every link is a training link."""
        links = triples_of(self.full)
        return self.with_splits([links, links[:, :0], links[:, :0]])

    def sort_names(self) -> KnowledgeGraph:
        """Returns the same links with the names numbered in sorted order, as PyKEEN numbers them."""
        entities = Vocabulary(sorted(self.entities), "entity", self.entities.strings)
        return self.renumber(entities, Vocabulary(sorted(self.relations), "relation"))

    def with_splits(self, splits: Iterable[Tensor]) -> KnowledgeGraph:
        """Returns a copy with these ``[3, E]`` ``splits``, which must be distinct links of this vocabulary."""
        graph = copy(self)
        graph.dropped, graph.notes = dict(self.dropped), list(self.notes)
        graph.train, graph.val, graph.test = map(graph._data, splits)
        return graph

    def check_held_out(self, trained_on: Tensor) -> None:
        """Refuses a model whose ``[3, E]`` training triples, ``trained_on``, include a held-out link."""
        held_out = triples_of(self._merged(SPLITS[1:]))
        both = torch.cat([trained_on.to(held_out), held_out], dim=1)
        fresh = first_occurrences(triple_keys(both, self.num_nodes, self.num_relations))[trained_on.shape[1] :]
        if not fresh.all():
            raise InputError(
                f"the model was trained on {int((~fresh).sum()):,} of this graph's held-out links, so the split has "
                "changed; use the files, --split-seed and other options that it was trained with, or train it again"
            )

    def to_frame(self) -> pd.DataFrame:
        """Returns a table with one row for each link, by name: ``head``, ``relation``, ``tail`` and ``split``."""
        import pandas as pd

        entities, relations = pd.Index(self.entities.names), pd.Index(self.relations.names)
        head, rel, tail = triples_of(self.full).cpu().numpy()
        split = pd.Index(SPLITS).repeat([self.split(name).num_edges for name in SPLITS])
        return pd.DataFrame(
            {"head": entities[head], "relation": relations[rel], "tail": entities[tail], "split": split}
        )

    def to_networkx(self) -> nx.MultiDiGraph:
        """Returns the graph by name, with ``relation`` and ``split`` on each edge."""
        import networkx as nx

        return nx.from_pandas_edgelist(self.to_frame(), "head", "tail", True, nx.MultiDiGraph)

    def __repr__(self) -> str:
        edges = ", ".join(f"{split}={self.split(split).num_edges}" for split in SPLITS)
        return f"KnowledgeGraph(entities={self.num_nodes}, relations={self.num_relations}, {edges})"
