"""Ranking the hard answers of queries."""

import hashlib
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr import distributed
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.links import check_model
from torch_kgcr.evaluation.ranks import filtered_ranks
from torch_kgcr.evaluation.results import QueryResults
from torch_kgcr.graph import KnowledgeGraph, Queries, QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.edges import triples_of
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.graph.query_set import pairs_of
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import Solver
from torch_kgcr.nn.kge.scorer import evaluating
from torch_kgcr.nn.solvers.base import similar_together
from torch_kgcr.progress import track
from torch_kgcr.storage import read_tensors, write_tensors
from torch_kgcr.symbolic.audit import Audit, audit_on
from torch_kgcr.symbolic.exact import batch_answers

Scores = Callable[[QuerySet], Any] | Tensor | np.ndarray
CHECKPOINT_SECONDS = 20.0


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
        queries: The queries. Answers that the set lists are trusted, and others are computed.
        kg: The graph.
        split: The split whose links are missing. By default the set's own.
        seed: Decides the bootstrap.
        checkpoint: A file that holds the ranks so far. The same evaluation of one of our solvers resumes from it.
        progress: Whether to show a bar.
    """
    kg = KnowledgeGraph.of(kg, getattr(solver, "num_relations", None))
    queries = kg.encode(queries)
    split = split_name(split or queries.split)
    if queries.hard is not None and split != queries.split:
        raise InputError(f"the queries list their answers for the {queries.split} split, not for {split}")
    if isinstance(solver, Solver):
        _check_solver(solver, kg, split)
    elif checkpoint is not None:
        raise InputError("only our own solvers can be checkpointed: nothing tells whether other scores have changed")
    if not callable(solver) and tuple(solver.shape) != (len(queries), kg.num_nodes):
        raise InputError(
            f"the scores have shape {list(solver.shape)}, for {len(queries)} queries and {kg.num_nodes} entities"
        )
    index = kg.index(split)
    ranker = Ranker(index, audit_on(index, queries))
    if len(ranker.audit) == 0:
        raise InputError(f"none of the queries has a hard answer: the {split} links add nothing to what is known")
    return QueryResults(
        ranker.audit, ranker.ranks(solver, None if checkpoint is None else Path(checkpoint), progress), seed
    )


def _check_solver(solver: Solver, kg: KnowledgeGraph, split: str) -> None:
    check_model(solver.model, kg)
    leaked = int(solver.observed.contains(*triples_of(kg.split(split)).to(solver.observed.device)).sum())
    if leaked:
        raise InputError(f"the solver observes {leaked:,} of the {split} links; build it on kg.observed({split!r})")


class Ranker:
    """Ranks the pairs of an audit, under as many solvers as it is asked to."""

    def __init__(self, index: TripleIndex, audit: Audit) -> None:
        self.index, self.audit = index, audit
        self.pair_ids = torch.stack([audit.query, torch.arange(len(audit), device=index.device)])

    def pairs(self, batch: QueryBatch) -> tuple[Tensor, tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """For some queries: their pairs' positions in the audit, those pairs by row, and all true answers by row."""
        queries, size = self.audit.queries, self.index.num_nodes
        row, pair = pairs_of(self.pair_ids, batch.position)
        if queries.hard is not None and queries.easy is not None:
            others = pairs_of(queries.easy, batch.position)
        else:
            others = batch_answers(self.index, batch.renumbered(), or_observed=True)
        true = torch.cat([row * size + self.audit.answer[pair], others[0] * size + others[1]]).unique()
        return pair, (row, self.audit.answer[pair]), (true // size, true % size)

    def ranks(self, solver: Scores, checkpoint: Path | None = None, progress: bool = False) -> Tensor:
        """The filtered rank of every pair."""
        audit, processes = self.audit, distributed.world_size()
        ranks = torch.full((len(audit),), torch.nan, dtype=torch.float64)
        digest = None if checkpoint is None else self._digest(solver)
        if checkpoint is not None and checkpoint.exists():
            saved, about = read_tensors(checkpoint, "evaluation")
            ranks = saved["ranks"] if about["digest"] == digest else ranks

        jobs = []
        for batch in audit.queries.batches:
            batch = batch[torch.isin(batch.position, audit.query)]
            batch = batch[similar_together(batch)]
            jobs += [batch[rows] for rows in chunks(len(batch), min(4096, fitting(4 * 8 * self.index.num_nodes)))]
        jobs = [job for job in jobs if ranks[pairs_of(self.pair_ids, job.position)[1].cpu()].isnan().any()]

        saved_at = time.monotonic()
        with evaluating(solver), getattr(solver, "caching", nullcontext)():
            for wave in track(chunks(len(jobs), processes), "Answering queries", progress and distributed.rank() == 0):
                for pair, rank in distributed.shared_map(lambda job: self.rank(solver, job), jobs[wave], "", False):
                    ranks[pair] = rank
                if (
                    checkpoint is not None
                    and distributed.rank() == 0
                    and time.monotonic() - saved_at >= CHECKPOINT_SECONDS
                ):
                    write_tensors(checkpoint, "evaluation", {"ranks": ranks}, {"digest": digest})
                    saved_at = time.monotonic()
        return ranks

    def rank(self, solver: Scores, batch: QueryBatch) -> tuple[Tensor, Tensor]:
        """For some queries: the positions of their pairs in the audit, and the ranks of those."""
        if callable(solver):
            scores = solver(QuerySet([batch.renumbered()], split=self.audit.queries.split))
        else:
            scores = solver[batch.position.cpu().numpy()]
        scores = torch.as_tensor(scores)
        if scores.shape != (len(batch), self.index.num_nodes):
            raise InputError(f"the solver gave shape {list(scores.shape)}, not [{len(batch)}, {self.index.num_nodes}]")
        dtype = torch.float32 if scores.is_floating_point() and scores.element_size() <= 4 else torch.float64
        scores = scores.to(self.index.device, dtype, copy=not isinstance(solver, Solver))
        pair, targets, true = self.pairs(batch)
        return pair.cpu(), filtered_ranks(scores, targets, true).cpu()

    def _digest(self, solver: Any) -> str:
        """What tells one evaluation from another: the solver with its model, the graph and the pairs."""
        assert isinstance(solver, Module)
        digest = hashlib.sha256(repr(solver).encode())
        tensors = [
            *solver.parameters(),
            *solver.buffers(),
            *getattr(solver, "adapters", {}).values(),
            *self.index.buffers(),
        ]
        for batch in self.audit.queries.batches:
            digest.update(batch.type.encode())
            tensors += [batch.anchors, batch.rel_type(self.index.num_relations), batch.position]
        for tensor in (*tensors, self.audit.query, self.audit.answer):
            digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()
