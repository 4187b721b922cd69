"""Balanced, classic and +H query sets."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, islice, pairwise

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.distributed import shared_map
from torch_kgcr.errors import InputError, require_positive, unknown
from torch_kgcr.graph import KnowledgeGraph, QueryBatch, QuerySet
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.graph.query_set import joined_pairs, pairs_of
from torch_kgcr.graph.sparse import distinct_columns, first_occurrences
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import chunks
from torch_kgcr.query import QUERY_TYPES, Query, parse_shape, shape_name
from torch_kgcr.query.shapes import type_names
from torch_kgcr.query.tree import check_query
from torch_kgcr.symbolic.distinct import with_distinct_links
from torch_kgcr.symbolic.easiest import classify
from torch_kgcr.symbolic.fingerprint import distinct_queries, fingerprint
from torch_kgcr.symbolic.frontier import in_pieces, to_pairs
from torch_kgcr.symbolic.grounding import Grounder, negations_remove_answers
from torch_kgcr.symbolic.plus_h import plus_h
from torch_kgcr.symbolic.quota import CLASSIC_HARD_ANSWERS, Quota, at_random
from torch_kgcr.symbolic.residual import Residual, patterns
from torch_kgcr.symbolic.subgraphs import hard_and_easy, labels_of

SAMPLINGS = ("balanced", "classic", "plus-h")
_ROUNDS_AHEAD = 3
_PATIENCE = 4  # The search ends when this many rounds together add under 1% of the target.


def sample_queries(
    kg: KnowledgeGraph | Data,
    types: Iterable[str | Query] | str | Query | None = None,
    pairs: int = 1000,
    *,
    sampling: str = "balanced",
    split: str = "test",
    seed: int = 0,
    weights: Mapping[str, float] | None = None,
    max_answers: int = 1000,
    num_queries: int | None = None,
    progress: bool = False,
) -> QuerySet:
    """Draws queries with hard answers. A seed gives the same set on every device, budget and number of processes.

    A stratum that the graph cannot fill comes back short, and is listed in the set's ``shortfall``.

    Args:
        kg: The graph.
        types: Names such as ``"2p"``, spellings such as ``"a>&b>"``, or queries whose shapes to copy.
            They may be query graphs, and ``"fit"`` is FIT's ten types. By default, the paper's 16 types.
        pairs: The query-answer pairs of each stratum or, in classic sampling, at least of each type.
        sampling: ``"balanced"`` fills each stratum alike, with many narrow queries. ``"plus-h"`` does so by the
            procedure of `Gregucci et al. 2025 <https://arxiv.org/abs/2410.12537>`_, and takes every ``1p`` query.
            ``"classic"`` grounds queries at random and keeps those with 1 to 100 hard answers, as BetaE did.
        split: The split whose links are missing. Queries for ``"train"`` see its links only, are always classic,
            and have all their answers as hard ones.
        seed: The random seed.
        weights: Factors on ``pairs``: ``{"1p": 0.5}`` for one label in all types, ``{"3p/3p": 2}`` in one type.
        max_answers: The most answers that a balanced or a training query has in all.
        num_queries: In classic sampling, the queries of each type, in place of ``pairs``.
        progress: Whether to show a bar.

    Returns:
        The queries by id, on the graph's device, with the drawn pairs as their ``hard`` answers.

    Example:
        >>> from torch_kgcr import read_graph
        >>> queries = sample_queries(read_graph("umls"), ["2p"], pairs=10)  # Two strata: 1p and 2p.
        >>> queries.types, queries.hard.shape
        (['2p'], torch.Size([2, 20]))
    """
    kg, split = KnowledgeGraph.of(kg), split_name(split)
    if sampling not in SAMPLINGS:
        raise unknown("sampling", sampling, SAMPLINGS)
    require_positive(pairs=pairs, max_answers=max_answers, num_queries=num_queries)
    if kg.split(split).num_edges == 0:
        raise InputError(f"the graph has no {split} links to sample queries from")
    shapes = _shapes(types)
    for shape in (shape for shape in shapes if sampling == "plus-h" and not shape.is_tree):
        raise InputError(f"plus-h is defined for trees, and {shape_name(shape)} is none; sample it balanced or classic")
    if sampling != "classic" and split != "train":
        if num_queries is not None:
            raise InputError(f"num_queries is for classic sampling; a {sampling} set is sized by pairs")
        plans = _balanced_plans(shapes, pairs, weights or {}, max_answers)
    elif weights:
        raise InputError("weights size the strata of a balanced set; classic sampling has none")
    else:
        limits = (max_answers, max_answers) if split == "train" else (CLASSIC_HARD_ANSWERS, kg.num_nodes)
        plans = [_Plan(shape, None, num_queries or pairs, *limits, num_queries is not None) for shape in shapes]

    grounder = Grounder(kg.observed(split), kg.split(split))

    def generator(name: object) -> torch.Generator:
        return torch.Generator().manual_seed(zlib.crc32(f"{seed} {split} {name}".encode()))

    def whole_type(strata: list[_Plan]) -> QuerySet:
        targets = {plan.stratum: plan.target for plan in strata if plan.stratum is not None}
        return plus_h(grounder, strata[0].shape, targets, generator(f"{strata[0].name[0]}+H"))

    by_type = [list(strata) for _, strata in groupby(plans, key=lambda plan: plan.shape)]
    if sampling == "plus-h" and split != "train":
        queries = QuerySet.cat(shared_map(whole_type, by_type, "Sampling", progress))
    else:
        grounder.walk_on_host()
        drawn = iter(shared_map(lambda p: _Search(grounder, p, generator(p.name)).run(), plans, "Sampling", progress))
        queries = QuerySet.cat([_merge([next(drawn) for _ in strata]) for strata in by_type])
    queries.split = split
    return queries.to(kg.device)


@dataclass(frozen=True)
class _Plan:
    """What one search is after: ``target`` pairs of one stratum or, with none, whole queries."""

    shape: Query
    stratum: Residual | None
    target: int
    max_hard: int
    max_answers: int
    counts_queries: bool = False

    @property
    def name(self) -> tuple[str, str]:
        return shape_name(self.shape), "all" if self.stratum is None else self.stratum.name


def _shapes(types: Iterable[str | Query] | str | Query | None) -> list[Query]:
    shapes = []
    types = [types] if isinstance(types, Query) else types
    for kind in type_names(QUERY_TYPES if types is None else types.split(",") if isinstance(types, str) else types):
        if not isinstance(kind, str):
            check_query(kind)
        shape = parse_shape(kind if isinstance(kind, str) else shape_name(kind))
        if not patterns(shape):
            raise InputError(f"the query type {shape_name(shape)} has no link to predict")
        shapes.append(shape)
    if not shapes:
        raise InputError("no query types were given")
    return list(dict.fromkeys(shapes))


def _balanced_plans(shapes: list[Query], pairs: int, weights: Mapping[str, float], max_answers: int) -> list[_Plan]:
    plans = [_Plan(shape, stratum, pairs, max_answers, max_answers) for shape in shapes for stratum in patterns(shape)]
    names = sorted({name for plan in plans for name in ("/".join(plan.name), plan.name[1])})
    for name, weight in weights.items():
        if name not in names:
            raise unknown("stratum", name, names)
        if not 0 <= weight < math.inf:
            raise InputError(f"the weight of {name} must be 0 or more, got {weight}")
    sizes = [round(pairs * weights.get("/".join(plan.name), weights.get(plan.name[1], 1))) for plan in plans]
    if not any(sizes):
        raise InputError("the weights leave no stratum to sample")
    return [replace(plan, target=size) for plan, size in zip(plans, sizes, strict=True) if size]


class _Search:
    """Draws candidates in rounds and keeps what the audit confirms, until the plan is met or the yield dries up.

    The audit is nearly all of the work, and runs on the graph's device. Its findings are chosen from on the CPU.
    """

    def __init__(self, grounder: Grounder, plan: _Plan, generator: torch.Generator) -> None:
        self.grounder, self.plan, self.index, self.generator = grounder, plan, grounder.audited, generator

    def run(self) -> QuerySet:
        plan, index = self.plan, self.index
        quota = Quota(plan.target, index.num_nodes, index.num_relations, self.grounder.full.device)
        found, totals = [], [0]
        for part in self._confirmed_rounds():
            found.append(part)
            if plan.stratum is None:
                totals.append(totals[-1] + (len(part) if plan.counts_queries else len(_hard(part)[0])))
            else:
                if len(part):
                    quota.offer(part.batches[0], torch.bincount(_hard(part)[0]))
                totals.append(quota.total)
            stalled = len(totals) > _PATIENCE + 2 and totals[-1] - totals[-1 - _PATIENCE] < plan.target / 100
            if totals[-1] >= plan.target or stalled:
                break

        pool = QuerySet.cat(found)
        query = _hard(pool)[0]
        if plan.stratum is None:  # Whole queries, up to the one that meets the target.
            size = torch.bincount(query)
            weight = torch.ones_like(size) if plan.counts_queries else size
            taken = size * (weight.cumsum(0) - weight < plan.target)
        else:
            quota.relax()
            taken, totals[-1] = quota.taken, quota.total
        pool.hard = _hard(pool)[:, at_random(query, taken, self.generator)]
        result = pool[taken.nonzero()[:, 0]]
        result.shortfall = {plan.name: plan.target - totals[-1]} if totals[-1] < plan.target else {}
        return result

    def _confirmed_rounds(self) -> Iterator[QuerySet]:
        """The candidates of each round that keep the rules, with their answers in the stratum.

        A GPU audits several rounds at once. The generator is put back for each, as if no later one had been drawn.
        """
        rounds, ahead = self._rounds(), 1 if self.index.device.type == "cpu" else _ROUNDS_AHEAD
        while True:
            batches, states = zip(
                *((batch, self.generator.get_state()) for batch in islice(rounds, ahead)), strict=True
            )
            candidates = QueryBatch.cat(batches).renumbered()
            rows, pairs = self._confirm(candidates)
            for state, (start, end) in zip(states, pairwise(accumulate(map(len, batches), initial=0)), strict=True):
                self.generator.set_state(state)
                own = rows[(rows >= start) & (rows < end)]
                yield QuerySet([candidates[own].renumbered()], pairs_of(pairs, own))

    def _rounds(self) -> Iterator[QueryBatch]:
        """Batches of queries not seen before. They grow, so that an easy stratum is cheap and a rare one is found."""
        plan, seen = self.plan, self.grounder.full.keys[:0]
        hops = None if plan.stratum is None else patterns(plan.shape)[plan.stratum]
        most = max(4096, plan.target)
        size = walks = max(256, plan.target // 4)
        while True:
            batch = self.grounder.draw(plan.shape, hops, walks, self.generator)
            prints = fingerprint(batch)
            fresh = first_occurrences(torch.cat([seen, prints]))[len(seen) :].nonzero()[:, 0]
            seen = torch.cat([seen, prints[fresh[:size]]])
            yield batch[fresh[:size]]
            size = min(most, 2 * size)
            walks = min(size * walks // max(1, len(fresh)) + 1, 16 * most)

    def _confirm(self, batch: QueryBatch) -> tuple[Tensor, Tensor]:
        """The positions of the candidates that keep the rules, and the pairs of all candidates in the stratum."""
        plan, size = self.plan, self.index.num_nodes

        def solve(piece: QueryBatch) -> Tensor:
            hard, easy = classify(self.index, piece)
            hard_count, easy_count = (tally(keys // size, len(piece)) for keys in (hard.keys, easy))
            keep = ((hard_count <= plan.max_hard) & (hard_count + easy_count <= plan.max_answers))[hard.keys // size]
            if plan.stratum is not None:
                label = hard.table.index(plan.stratum) if plan.stratum in hard.table else -1
                keep &= hard.label == label
                hard = with_distinct_links(self.index, piece, hard._replace(links=hard.links * keep))
                keep &= hard.links == plan.stratum.implied
            return to_pairs(piece, hard.keys[keep], size)

        audited = batch.to(self.index.device)
        if batch.shape.is_tree:
            pairs = torch.cat([pairs for _, pairs in in_pieces(audited, solve)], dim=1).cpu()
        else:
            pairs = joined_pairs([self._tuples(audited[rows]) for rows in chunks(max(1, len(batch)), 1024)]).cpu()
        rows = pairs[0].unique_consecutive()
        return rows[negations_remove_answers(self.index, batch[rows])], pairs

    def _tuples(self, batch: QueryBatch) -> Tensor:
        """The same for query graphs, as positions and answers."""
        plan, (hard, _) = self.plan, hard_and_easy(self.index, batch, self.plan.max_answers)
        hard = hard[:, hard[0].bincount(minlength=len(batch))[hard[0]] <= plan.max_hard]
        if plan.stratum is not None:
            label, links, table = labels_of(self.index, batch, hard, lenient=True)
            hard = hard[
                :,
                (label == (table.index(plan.stratum) if plan.stratum in table else -1))
                & (links == plan.stratum.implied),
            ]
        return torch.cat([batch.position[hard[:1]], hard[1:]])


def _merge(strata: list[QuerySet]) -> QuerySet:
    """One type's strata as one set. A query that several of them drew stands once, with the answers of all."""
    joined = QuerySet.cat(strata)
    if len(joined) == 0:
        return joined
    distinct, row = distinct_queries(joined.batches[0])
    hard = torch.cat([row[_hard(joined)[:1]], _hard(joined)[1:]])
    return QuerySet([distinct.renumbered()], distinct_columns(hard), shortfall=joined.shortfall)


def _hard(queries: QuerySet) -> Tensor:
    assert queries.hard is not None
    return queries.hard
