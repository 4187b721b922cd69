"""How much of a query benchmark is really link prediction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.distributed import sendable, shared_map
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, Queries, QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.query_set import joined_pairs, pairs_of
from torch_kgcr.graph.sparse import columns_in, distinct_columns, find, repeats_in_row
from torch_kgcr.graph.syncs import tally, upload
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.query.shapes import most_links, type_order
from torch_kgcr.symbolic.distinct import with_distinct_links
from torch_kgcr.symbolic.easiest import Easiest, classify
from torch_kgcr.symbolic.frontier import in_pieces
from torch_kgcr.symbolic.join import Join
from torch_kgcr.symbolic.residual import NO_ANSWER, NO_TREE, NOT_STRATA, TRIVIAL, Residual
from torch_kgcr.symbolic.subgraphs import Labels, hard_and_easy, labels_of, with_trivial

if TYPE_CHECKING:
    import pandas as pd

_CPU_QUERIES = 4096
_QUERY_BYTES = 2**14  # A first guess. A job whose frontier passes the budget is split.


@dataclass(eq=False, repr=False)
class Audit:
    """The hardness of each query-answer pair. The tensors have one entry a pair, by query and then by answer.

    Attributes:
        queries: The queries.
        query: The position of the pair's query.
        answer: Its answer or, with several answer variables, the first of them.
        label: The position in ``residuals`` of what it reduces to.
        missing_links: The fewest distinct links that must be predicted for it.
        residuals: What pairs reduce to, easiest first.
        easy_answers: For each query, how many answers the observed graph gives.
        further: ``[k - 1, M]``: the other answer variables, with -1 where a query has fewer than ``k``.
    """

    queries: QuerySet
    query: Tensor
    answer: Tensor
    label: Tensor
    missing_links: Tensor
    residuals: list[Residual]
    easy_answers: Tensor
    further: Tensor

    @property
    def tuples(self) -> Tensor:
        """``[1 + k, M]``: the query and the whole answer of each pair."""
        return torch.cat([self.query[None], self.answer[None], self.further])

    @property
    def reduces_to(self) -> list[str]:
        """The name of each pair's label."""
        return [self.residuals[label].name for label in self.label.tolist()]

    def only_hard(self) -> Audit:
        """Returns this audit without the listed pairs that the graph makes ``trivial`` or ``no-answer``."""
        stale = [i for i, residual in enumerate(self.residuals) if residual in (TRIVIAL, NO_ANSWER)]
        hard = ~torch.isin(self.label, self.label.new_tensor(stale))
        columns = ("query", "answer", "label", "missing_links", "further")
        return replace(self, **{name: getattr(self, name)[..., hard] for name in columns})

    def groups(self) -> Iterator[tuple[QueryBatch, dict[Residual, Tensor]]]:
        """Yields the batch of each type, with the positions of its pairs under each label."""
        for i, batch in enumerate(self.queries.batches):
            pairs = (self.queries.places[0, self.query] == i).nonzero()[:, 0]
            label = self.label[pairs]
            yield batch, {self.residuals[value]: pairs[label == value] for value in label.unique().tolist()}

    def rows(self) -> list[dict[str, Any]]:
        """Returns the ``pairs`` of each ``type``, ``reduces_to`` and ``missing_links``, and their ``share``."""
        rows = []
        for batch, groups in self.groups():
            total = sum(map(len, groups.values()))
            for residual, pairs in groups.items():
                links, counts = self.missing_links[pairs].unique(return_counts=True)
                key = {"type": batch.type, "reduces_to": residual.name}
                rows += [
                    key | {"missing_links": link, "pairs": count, "share": count / total}
                    for link, count in zip(links.tolist(), counts.tolist(), strict=True)
                ]
        return rows

    def summary(self) -> list[dict[str, Any]]:
        """Returns each type's ``trivial`` pairs, and its hard ``pairs`` as ``partial``, ``full`` and ``no_tree``."""
        rows = []
        for batch, groups in self.groups():
            counts = {"partial": 0, "full": 0, "no_tree": len(groups.get(NO_TREE, ()))}
            for residual, pairs in groups.items():
                if residual.name not in NOT_STRATA:
                    counts["full" if residual.links == most_links(batch.shape) else "partial"] += len(pairs)
            trivial, total = int(self.easy_answers[batch.position].sum()), sum(map(len, groups.values()))
            rows.append({"type": batch.type, "queries": len(batch), "trivial": trivial, "pairs": total} | counts)
        return rows

    def concentration(self, kg: KnowledgeGraph) -> list[dict[str, Any]]:
        """Returns each stratum's commonest ``anchor`` and ``relation``, as ``kg`` names them, and their shares."""
        rows = []
        for batch, groups in self.groups():
            for residual, pairs in groups.items():
                row: dict[str, Any] = {"type": batch.type, "reduces_to": residual.name, "pairs": len(pairs)}
                members = batch[self.queries.places[1, self.query[pairs]]]
                for kind, ids, names in (
                    ("anchor", members.anchors, kg.entities),
                    ("relation", members.relations, kg.relations),
                ):
                    counts = torch.bincount(ids[~repeats_in_row(ids)], minlength=1)
                    row[kind] = names[int(counts.argmax())] if ids.numel() else ""
                    row[f"{kind}_share"] = int(counts.max()) / len(pairs)
                rows.append(row)
        return rows

    def to_frame(self) -> pd.DataFrame:
        """Returns :meth:`rows` as a table."""
        import pandas as pd

        return pd.DataFrame(self.rows(), columns=["type", "reduces_to", "missing_links", "pairs", "share"])

    def matrix(self, shares: bool = False) -> pd.DataFrame:
        """Returns the reduction matrix: types down, what they reduce to across, in pairs or in ``shares``."""
        values = "share" if shares else "pairs"
        table = self.to_frame().pivot_table(values, "type", "reduces_to", aggfunc="sum", fill_value=0, sort=False)
        return table[sorted(table, key=type_order)]

    def pairs(self, kg: KnowledgeGraph | None = None) -> pd.DataFrame:
        """Returns a table with one row for each pair and its labels. With ``kg``, answers are names."""
        import pandas as pd

        query, *answers = self.tuples.cpu().numpy()
        ends = ["", *(f"_{i + 2}" for i in range(len(self.further)))]

        def named(column: str, names: Sequence[Any] | None) -> dict[str, Any]:
            values = answers if names is None else [pd.Index([*names, ""])[ids] for ids in answers]
            return {column + end: own for end, own in zip(ends, values, strict=True)}

        columns = {
            "query": query,
            "type": pd.Index(self.queries.types)[self.queries.places[0].cpu().numpy()[query]],
            **named("answer", None if kg is None else kg.entities.names),
            "reduces_to": pd.Index([residual.name for residual in self.residuals])[self.label.cpu().numpy()],
            "missing_links": self.missing_links.cpu().numpy(),
        }
        if kg is not None and kg.entities.display:
            columns |= named("answer_name", list(kg.entities.labels.values()))
        return pd.DataFrame(columns)

    def __len__(self) -> int:
        return len(self.query)

    def __repr__(self) -> str:
        return self.matrix().to_string() if len(self) else "Audit(no hard answers)"

    def _repr_html_(self) -> str:
        return self.matrix().to_html()


def hardness(
    queries: Queries, observed: Data, missing: Data, *, num_relations: int | None = None, progress: bool = False
) -> Audit:
    """Labels each hard answer with what is left of its easiest reasoning tree or, of a query graph, subgraph.

    That is the hardness of `Gregucci et al. 2025 <https://arxiv.org/abs/2410.12537>`_.

    If ``queries`` lists its hard answers, as a sampled set does, those pairs are labelled. Otherwise all are.

    Args:
        queries: The queries, by id.
        observed: The links that a solver may know.
        missing: The held-out links. One that is in both graphs is observed.
        num_relations: The number of relations. By default, the graphs'.
        progress: Whether to show a bar.

    Returns:
        The labels of every pair.

    Example:
        >>> from torch_kgcr import Entity, read_graph
        >>> kg = read_graph({"train": [("a", "r", "b")], "test": [("b", "s", "c")]})
        >>> hardness(kg.encode([Entity("a").follow("r").follow("s")]), kg.observed("test"), kg.test).reduces_to
        ['1p']
    """
    return audit_on(TripleIndex(observed, missing, num_relations=num_relations), queries, progress)


def audit_on(index: TripleIndex, queries: Queries, progress: bool = False) -> Audit:
    """:func:`hardness` on an index of the observed and the missing links."""
    size = index.num_nodes
    query_set = QuerySet.of(queries).to(index.device).check(size, index.num_relations)

    def solve(piece: QueryBatch) -> tuple[Tensor, list[Residual], Tensor]:
        hard, easy = classify(index, piece)
        if query_set.hard is not None:
            query, answer = pairs_of(query_set.hard[:2], piece.position)
            hard = _listed((query * size + answer).unique(), hard, easy)
        hard = with_distinct_links(index, piece, hard)
        return result(piece, torch.stack([hard.keys // size, hard.keys % size]), Labels(*hard[1:]), easy // size)

    def join(piece: QueryBatch) -> tuple[Tensor, list[Residual], Tensor]:
        if query_set.hard is None:
            hard, easy = hard_and_easy(index, piece)
            return result(piece, hard, labels_of(index, piece, hard), easy[0])
        listed = distinct_columns(pairs_of(query_set.hard, piece.position)[: 1 + piece.shape.arity])
        if len(listed) <= piece.shape.arity or (listed < 0).any():
            raise InputError(f"each answer of a {piece.type} query has {piece.shape.arity} entities")
        hard = ~columns_in(listed, easy := Join(index, piece, observed_only=True).answers())
        return result(piece, listed, with_trivial(labels_of(index, piece, listed[:, hard]), hard), easy[0])

    def result(
        piece: QueryBatch, tuples: Tensor, labels: Labels, easy: Tensor
    ) -> tuple[Tensor, list[Residual], Tensor]:
        pairs = torch.stack([labels.label, labels.links, piece.position[tuples[0]], *tuples[1:]])
        counts = torch.stack([piece.position, tally(easy, len(piece))])
        return sendable(pairs), labels.table, sendable(counts)

    def solved(job: QueryBatch) -> list[tuple[Tensor, list[Residual], Tensor]]:
        return [found for _, found in in_pieces(job, solve)] if job.shape.is_tree else [join(job)]

    per_job = fitting(_QUERY_BYTES, index.device, on_cpu=_CPU_QUERIES)
    jobs = [batch[rows] for batch in query_set.batches for rows in chunks(len(batch), per_job)]
    done = shared_map(solved, jobs, "Auditing", progress)
    pieces = [piece for job in done for piece in job]

    residuals = sorted({residual for _, table, _ in pieces for residual in table})
    easy_answers = index.keys.new_zeros(len(query_set))
    parts = [easy_answers.new_empty(4, 0)]
    for pairs, table, counts in pieces:
        pairs, (position, count) = upload(pairs, index.device), upload(counts, index.device)
        pairs[0] = upload([residuals.index(residual) for residual in table], index.device).long()[pairs[0]]
        easy_answers[position] = count
        parts.append(pairs)
    pairs = joined_pairs(parts)
    pairs = pairs[:, pairs[2].argsort(stable=True)]
    label, links, query, answer = pairs[:4]
    return Audit(query_set, query, answer, label, links, residuals, easy_answers, pairs[4:])


def _listed(keys: Tensor, hard: Easiest, easy: Tensor) -> Easiest:
    """The labels of the pairs that a query set lists, whether or not they turn out to be hard."""
    position, found = find(hard.keys, keys)
    label, links = len(hard.table) + find(easy, keys)[1].long(), torch.zeros_like(keys)
    if len(hard.keys):
        label, links = hard.label[position].where(found, label), hard.links[position] * found
    return Easiest(keys, label, links, [*hard.table, NO_ANSWER, TRIVIAL])
