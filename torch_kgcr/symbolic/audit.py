"""How much of a query benchmark is really link prediction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.distributed import shared_map
from torch_kgcr.graph import KnowledgeGraph, Queries, QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.query_set import pairs_of
from torch_kgcr.graph.sparse import find, repeats_in_row
from torch_kgcr.memory import chunks
from torch_kgcr.query.shapes import positive_hops, type_order
from torch_kgcr.symbolic.distinct import with_distinct_links
from torch_kgcr.symbolic.easiest import Easiest, classify
from torch_kgcr.symbolic.frontier import in_pieces, to_pairs
from torch_kgcr.symbolic.residual import NO_ANSWER, NO_TREE, NOT_STRATA, TRIVIAL, Residual

if TYPE_CHECKING:
    import pandas as pd

_QUERIES_PER_JOB = 4096


@dataclass(eq=False, repr=False)
class Audit:
    """The hardness of each query-answer pair. The tensors have one entry a pair, by query and then by answer.

    Attributes:
        queries: The queries.
        query: The position of the pair's query.
        answer: Its answer.
        label: The position in ``residuals`` of what it reduces to.
        missing_links: The fewest distinct links that must be predicted for it.
        residuals: What pairs reduce to, easiest first.
        easy_answers: For each query, how many answers the observed graph gives.
    """

    queries: QuerySet
    query: Tensor
    answer: Tensor
    label: Tensor
    missing_links: Tensor
    residuals: list[Residual]
    easy_answers: Tensor

    @property
    def reduces_to(self) -> list[str]:
        """The name of each pair's label."""
        return [self.residuals[label].name for label in self.label.tolist()]

    def only_hard(self) -> Audit:
        """Returns this audit without the listed pairs that the graph makes ``trivial`` or ``no-answer``."""
        stale = [i for i, residual in enumerate(self.residuals) if residual in (TRIVIAL, NO_ANSWER)]
        hard = ~torch.isin(self.label, self.label.new_tensor(stale))
        columns = ("query", "answer", "label", "missing_links")
        return replace(self, **{name: getattr(self, name)[hard] for name in columns})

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
                    counts["full" if residual.links == len(positive_hops(batch.shape)) else "partial"] += len(pairs)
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

        query, answer = self.query.cpu().numpy(), self.answer.cpu().numpy()
        columns = {
            "query": query,
            "type": pd.Index(self.queries.types)[self.queries.places[0].cpu().numpy()[query]],
            "answer": answer if kg is None else pd.Index(kg.entities.names)[answer],
            "reduces_to": pd.Index([residual.name for residual in self.residuals])[self.label.cpu().numpy()],
            "missing_links": self.missing_links.cpu().numpy(),
        }
        if kg is not None and kg.entities.display:
            columns["answer_name"] = pd.Index(list(kg.entities.labels.values()))[answer]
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
    """Labels each hard answer with what is left of its easiest reasoning tree.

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
            query, answer = pairs_of(query_set.hard, piece.position)
            hard = _listed((query * size + answer).unique(), hard, easy)
        hard = with_distinct_links(index, piece, hard)
        pairs = torch.cat([to_pairs(piece, hard.keys, size), hard.label[None], hard.links[None]])
        easy_counts = torch.stack([piece.position, torch.bincount(easy // size, minlength=len(piece))])
        return pairs.cpu(), hard.table, easy_counts.cpu()

    jobs = [batch[rows] for batch in query_set.batches for rows in chunks(len(batch), _QUERIES_PER_JOB)]
    done = shared_map(lambda job: [result for _, result in in_pieces(job, solve)], jobs, "Auditing", progress)
    pieces = [piece for job in done for piece in job]

    residuals = sorted({residual for _, table, _ in pieces for residual in table})
    easy_answers = torch.zeros(len(query_set), dtype=torch.long, device="cpu")
    for pairs, table, (position, count) in pieces:
        pairs[2] = pairs.new_tensor([residuals.index(residual) for residual in table])[pairs[2]]
        easy_answers[position] = count
    pairs = torch.cat([easy_answers.new_empty(4, 0), *(pairs for pairs, _, _ in pieces)], dim=1)
    query, answer, label, links = pairs[:, pairs[0].argsort(stable=True)].to(index.device)
    return Audit(query_set, query, answer, label, links, residuals, easy_answers.to(index.device))


def _listed(keys: Tensor, hard: Easiest, easy: Tensor) -> Easiest:
    """The labels of the pairs that a query set lists, whether or not they turn out to be hard."""
    position, found = find(hard.keys, keys)
    label, links = len(hard.table) + find(easy, keys)[1].long(), torch.zeros_like(keys)
    label[found], links[found] = hard.label[position[found]], hard.links[position[found]]
    return Easiest(keys, label, links, [*hard.table, NO_ANSWER, TRIVIAL])
