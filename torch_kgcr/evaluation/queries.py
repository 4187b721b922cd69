"""Ranking the hard answers of queries."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.ranks import filtered_ranks
from torch_kgcr.evaluation.results import MRRS, QueryResults
from torch_kgcr.evaluation.tuples import tuple_ranks
from torch_kgcr.graph import KnowledgeGraph, Queries, QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.edges import to_data, triples_of
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.graph.query_set import joined_pairs, pairs_of
from torch_kgcr.graph.sparse import columns_in, distinct_columns
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import BeamSearch, Solver
from torch_kgcr.nn.binding import check_no_leak, check_not_fitted
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.solvers.protocol import similar_groups
from torch_kgcr.progress import track
from torch_kgcr.storage import digest, read_tensors, write_tensors
from torch_kgcr.symbolic.audit import Audit, audit_on
from torch_kgcr.symbolic.exact import batch_answers
from torch_kgcr.symbolic.gaps import gaps
from torch_kgcr.symbolic.join import Join

Scores = Callable[[QuerySet], Any] | Tensor | np.ndarray
CHECKPOINT_SECONDS = 20.0
_ROUNDING = 1e-4  # Of the largest score.


def evaluate_queries(
    solver: Scores,
    queries: Queries,
    kg: KnowledgeGraph | Data,
    split: str | None = None,
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: bool = False,
) -> QueryResults:
    """Ranks each hard answer among its query's non-answers, and reports by type and by what each pair reduces to.

    Args:
        solver: A solver; any callable from a :class:`~torch_kgcr.QuerySet` to ``[B, num_nodes]`` scores, which is
            called on chunks without their answers; or scores made elsewhere, with one row for each of ``queries``.
            With ``k`` answer variables, scores are ``[B, k, num_nodes]``.
            If it has a ``bind`` method and no links yet, it is bound to the observed ones.
        queries: The queries. If the set lists hard answers, those of them that are hard on this graph are ranked.
            The answers that ranking skips always come from the graph.
        kg: The graph.
        split: The split whose links are missing. By default the set's own.
        seed: The random seed of the bootstrap.
        checkpoint: A file that holds the ranks so far. The same evaluation of one of our solvers resumes from it.
        progress: Whether to show a bar.

    Returns:
        The rank and the matched rank of each pair, with metrics by stratum.

    Example:
        >>> import torch
        >>> from torch_kgcr import read_graph, sample_queries
        >>> kg = read_graph("umls")
        >>> queries = sample_queries(kg, ["2p"], pairs=20)
        >>> results = evaluate_queries(torch.zeros(len(queries), kg.num_nodes), queries, kg)
        >>> [(row["reduces_to"], row["pairs"]) for row in results.rows()]
        [('1p', 20), ('2p', 20), ('all', 40), ('balanced', 40)]
    """
    kg = KnowledgeGraph.of(kg, getattr(solver, "num_relations", None))
    queries = kg.encode(queries)
    split = split_name(split or queries.split)
    if queries.hard is not None and split != queries.split:
        raise InputError(f"the queries list their answers for the {queries.split} split, not for {split}")
    if isinstance(solver, Solver) and solver.inductive and not solver.is_bound:
        solver = solver.bind(kg.observed(split))
    if isinstance(solver, Solver) and (solver.num_nodes, solver.num_relations) != (kg.num_nodes, kg.num_relations):
        raise InputError(
            f"the solver is from another graph: it has {solver.num_nodes:,} entities and {solver.num_relations:,} "
            f"relations, and this graph has {kg.num_nodes:,} and {kg.num_relations:,}"
        )
    check_no_leak(solver, kg, split)
    check_not_fitted(solver, kg, split)
    if hasattr(solver, "bind") and not getattr(solver, "is_bound", False):
        with evaluating(solver):
            solver = solver.bind(kg.observed(split))
    if checkpoint is not None and not isinstance(solver, Solver):
        raise InputError("only our own solvers can be checkpointed: nothing tells whether other scores have changed")
    check_scores(solver, queries, kg)
    index = kg.index(split)
    audit = audit_on(index, queries)
    ranker = Ranker(index, audit)
    if len(ranker.audit) == 0:
        raise InputError(f"none of the queries has a hard answer: the {split} links add nothing to what is known")
    ranks = ranker.ranks(solver, None if checkpoint is None else Path(checkpoint), progress)
    mirrored = _given_away(ranker, kg, split)
    return QueryResults(ranker.audit, ranks[:, 0], seed, mirrored, len(audit) - len(ranks), ranks[:, 1], ranks[:, 2:])


def check_scores(solver: Scores, queries: QuerySet, kg: KnowledgeGraph, name: str = "the scores") -> None:
    """Refuses scores that do not have a row for each query and a column for each entity."""
    if not callable(solver) and list(solver.shape) != (wanted := _shape(len(queries), queries.arity, kg.num_nodes)):
        variables = f", {queries.arity} answer variables" * (queries.arity > 1)
        raise InputError(
            f"{name} have shape {list(solver.shape)}, and need {wanted}, "
            f"for {len(queries)} queries{variables} and {kg.num_nodes} entities"
        )


def _shape(queries: int, arity: int, num_nodes: int) -> list[int]:
    return [queries, *[arity] * (arity > 1), num_nodes]


def _given_away(ranker: "Ranker", kg: KnowledgeGraph, split: str) -> Tensor | None:
    """Which pairs need only such missing links as have an observed mirror, if the split has any of those."""
    if not (mirrored := kg.mirrored(split)).any():
        return None
    given = to_data(triples_of(kg.split(split))[:, mirrored], kg.num_nodes, kg.num_relations)
    index, audit = TripleIndex(kg.observed(split), given), ranker.audit
    tuples, found = audit.tuples, torch.zeros_like(audit.query, dtype=torch.bool)
    for batch in audit.queries.batches:
        for rows in chunks(len(batch), fitting(64 * kg.num_nodes, kg.device)):
            pair = pairs_of(ranker.pair_ids, batch.position[rows])[1]
            found[pair] = columns_in(
                tuples[:, pair], joined_pairs([batch_answers(index, batch[rows])], len(tuples) - 1)
            )
    return found.cpu()


def _close(saved: Tensor, scores: Tensor) -> bool:
    """Whether two runs gave the same scores, up to rounding. A GPU adds in another order each time."""
    if saved.shape != scores.shape or scores.numel() == 0:
        return saved.shape == scores.shape
    scale = float(scores.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(saved.to(scores.dtype), scores, rtol=0, atol=_ROUNDING * scale)


class Ranker:
    """Ranks the hard pairs of an audit, under as many solvers as it is asked to."""

    def __init__(self, index: TripleIndex, audit: Audit) -> None:
        self.index, self.audit = index, audit.only_hard()
        self.arity = audit.queries.arity
        self.columns = 2 + 2 * self.arity * (self.arity > 1)
        self.pair_ids = torch.stack([self.audit.query, torch.arange(len(self.audit), device=index.device)])

    def pairs(self, batch: QueryBatch) -> tuple[Tensor, tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """For some queries: their pairs' positions in the audit, those pairs by row, and all true answers by row."""
        size = self.index.num_nodes
        row, pair = pairs_of(self.pair_ids, batch.position)
        others = batch_answers(self.index, batch.renumbered(), or_observed=True)
        true = torch.cat([row * size + self.audit.answer[pair], others[0] * size + others[1]]).unique()
        return pair, (row, self.audit.answer[pair]), (true // size, true % size)

    def ranks(self, solver: Scores, checkpoint: Path | None = None, progress: bool = False) -> Tensor:
        """``[M, 2]``: the rank and the matched rank of every pair. With tuples, the columns of :func:`tuple_ranks`."""
        audit, processes = self.audit, distributed.world_size()
        ranks = torch.full((len(audit), self.columns), torch.nan, dtype=torch.float64, device="cpu")
        if checkpoint is not None and isinstance(solver, Solver):
            identity, probe = self._digest(solver), self._probe(solver)
            if checkpoint.exists():
                saved, about = read_tensors(checkpoint, "evaluation")
                if "probe" in saved:
                    same = about["digest"] == identity and _close(saved["probe"], probe)
                else:  # A checkpoint from 0.2.0 has the probe in its digest.
                    same = about["digest"] == self._digest(solver, probe)
                ranks = saved["ranks"] if same else ranks

        batches = [batch[torch.isin(batch.position, audit.query)] for batch in audit.queries.batches]
        most = min(4096, fitting(4 * 8 * self.index.num_nodes * self.arity, self.index.device))
        # Our solvers share work between the types. Any other function is given one type at a time.
        together = [batches] if isinstance(solver, Solver) else [[batch] for batch in batches]
        jobs = [job for part in together for job in similar_groups(part, lambda _: most)]
        jobs = [
            job for job in jobs if any(ranks[pairs_of(self.pair_ids, b.position)[1].cpu()].isnan().any() for b in job)
        ]

        saved_at = time.monotonic()
        with evaluating(solver), getattr(solver, "caching", nullcontext)():
            for wave in track(chunks(len(jobs), processes), "Answering queries", progress and distributed.rank() == 0):
                for pair, rank in distributed.shared_map(lambda job: self.rank(solver, *job), jobs[wave], "", False):
                    ranks[pair] = rank
                if (
                    checkpoint is not None
                    and distributed.rank() == 0
                    and time.monotonic() - saved_at >= CHECKPOINT_SECONDS
                ):
                    write_tensors(checkpoint, "evaluation", {"ranks": ranks, "probe": probe}, {"digest": identity})
                    saved_at = time.monotonic()
        return ranks

    def rank(self, solver: Scores, *batches: QueryBatch) -> tuple[Tensor, Tensor]:
        """For some queries: the positions of their pairs in the audit, and both ranks of those."""
        position = torch.cat([batch.position for batch in batches])
        if callable(solver):
            scores = solver(QuerySet.cat([QuerySet([b.renumbered()], split=self.audit.queries.split) for b in batches]))
        else:
            scores = solver[position.cpu().numpy()]
        scores = torch.as_tensor(scores, device=self.index.device)
        arity = batches[0].shape.arity
        if callable(solver) and list(scores.shape) != (wanted := _shape(len(position), arity, self.index.num_nodes)):
            raise InputError(f"the solver gave shape {list(scores.shape)}, not {wanted}")
        dtype = torch.float32 if scores.is_floating_point() and scores.element_size() <= 4 else torch.float64
        scores = scores.to(self.index.device, dtype, copy=not isinstance(solver, Solver))
        parts = scores.reshape(len(position), -1, self.index.num_nodes)[:, :arity].split(list(map(len, batches)))
        pair, ranks = map(torch.cat, zip(*map(self._ranked, batches, parts), strict=True))
        return pair.cpu(), ranks

    def _ranked(self, batch: QueryBatch, scores: Tensor) -> tuple[Tensor, Tensor]:
        index, arity = self.index, batch.shape.arity
        if arity == 1:
            pair, own, others = self.pairs(batch)
            tree = batch if batch.shape.is_tree else batch.unrolled()[0]
            ranks = filtered_ranks(scores[:, 0], own, others, gaps(index, tree))
        else:
            row, pair = pairs_of(self.pair_ids, batch.position)
            targets = torch.cat([row[None], self.audit.answer[None, pair], self.audit.further[: arity - 1, pair]])
            full, easy = (Join(index, batch, observed_only).answers() for observed_only in (False, True))
            ranks = tuple_ranks(scores, targets, distinct_columns(torch.cat([full, easy], dim=1)), easy)
        return pair, F.pad(ranks, (0, self.columns - ranks.shape[1]))

    def _probe(self, solver: Solver) -> Tensor:
        """A few rows of a search's link scores. A model of the user's may keep its weights anywhere."""
        if not isinstance(solver, BeamSearch):
            return torch.empty(0, device="cpu")
        with evaluating(solver):
            rows = self.index.keys[:: max(1, len(self.index.keys) // 8)].to(solver.observed.device)
            return solver.scorer.score_tails(*self.index.split_key(rows)).cpu()

    def _digest(self, solver: Solver, *more: Tensor) -> str:
        """What tells one evaluation from another: the solver with its model, the graph and the pairs."""
        tensors = [*solver.parameters(), *solver.buffers(), *self.index.buffers(), self.audit.tuples, *more]
        for batch in self.audit.queries.batches:
            tensors += [batch.anchors, batch.rel_type(self.index.num_relations), batch.position]
        plain = {name: value for name, value in vars(solver).items() if isinstance(value, bool | int | float | str)}
        about = [type(solver).__name__, plain | {"rows_scored": 0, "training": 0}, self.audit.queries.types, MRRS]
        return digest(about, tensors)
