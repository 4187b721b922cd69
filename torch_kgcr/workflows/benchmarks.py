"""Auditing a query benchmark, and building one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.io.betae_writer import BETAE_TYPES, check_destination, write_queries
from torch_kgcr.query import QUERY_TYPES, parse_shape, shape_name
from torch_kgcr.query.shapes import type_names
from torch_kgcr.symbolic import Audit, hardness
from torch_kgcr.symbolic.plus_h import one_hop_queries
from torch_kgcr.workflows import common
from torch_kgcr.workflows.common import Clock, Graph, PathLike, Result

_UNSEEN_TYPES = {"ip", "pi", "2u", "up"}  # BetaE evaluates on these, to measure how a method generalises.


def audit_summary(labels: Audit) -> dict[str, Any]:
    """An audit for a summary."""
    return {"rows": labels.rows(), "types": labels.summary()}


def audit(
    graph: Graph,
    queries: QuerySet | PathLike | None = None,
    *,
    types: Sequence[str] | None = None,
    split: str = "test",
    pairs: int = 1000,
    sampling: str = "classic",
    seed: int = 0,
    out: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Finds how much of a query benchmark is really link prediction: ``kgcr audit``.

    Args:
        graph: The graph, or its source.
        queries: The queries, or their file or folder. By default those of the graph's own folder, or else a sample.
        types: The query types to keep or to sample. By default, all.
        split: The split whose links are missing.
        pairs: The size of a sample, as in :func:`~torch_kgcr.sample_queries`.
        sampling: How a sample is drawn.
        seed: The random seed of a sample.
        out: A folder to write the report to.
        progress: Whether to show bars.

    Returns:
        A summary with the ``rows`` of the :class:`~torch_kgcr.symbolic.Audit`, and the totals of its ``types``.

    Example:
        >>> result = audit("umls", types=["2p"], pairs=200)
        >>> result.report.audit.matrix(shares=True).loc["2p", "1p"].item() > 0.9
        True
    """
    clock, kg = Clock(), common.graph_of(graph)
    report = common.new_report(kg)
    with common.reporting(out, report):
        chosen = common.published(kg, queries, types, split) or common.sample(
            kg, types, pairs, split=split, sampling=sampling, seed=seed, progress=progress
        )
        report.audit = hardness(chosen, kg.observed(split), kg.split(split), progress=progress)
    return clock.result(audit_summary(report.audit), report)


def generate(
    graph: Graph,
    out: PathLike,
    *,
    types: Sequence[str] | None = None,
    pairs: int = 1000,
    weights: Mapping[str, float] | None = None,
    train_queries: int = 0,
    compress: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **sampling: Any,
) -> Result:
    """Builds a benchmark of validation and test queries, as a BetaE folder: ``kgcr generate``.

    Args:
        graph: The graph, or its source.
        out: The folder to write.
        types: The query types. By default the 16 named ones, in a folder that is ``portable`` as
            :func:`~torch_kgcr.write_queries` says.
        pairs: The pairs of each stratum or, in classic sampling, of each type.
        weights: Factors on ``pairs``, by stratum.
        train_queries: The training queries of each type, beside every ``1p`` query of the training links. As in
            BetaE's protocol, there are none of ``ip``, ``pi``, ``2u`` and ``up``.
        compress: Whether to gzip the files.
        overwrite: Whether a benchmark that is there may be replaced.
        progress: Whether to show bars.
        sampling: ``sampling``, ``seed`` and ``max_answers`` of :func:`~torch_kgcr.sample_queries`.

    Returns:
        The summary of :func:`audit` for the test queries, with their ``strata`` and those that came ``short``.
    """
    clock, out, sampling = Clock(), Path(out), sampling | {"progress": progress}
    with common.writing(out):
        if common.leads():
            check_destination(out, overwrite)
        kg = common.graph_of(graph)
        splits = ["test", "val"] if kg.val.num_edges else ["test"]
        sets = [common.sample(kg, types, pairs, split=split, weights=weights, **sampling) for split in splits]
        if len(sets[0]) == 0:
            raise InputError("the graph has no test query of these types; try simpler --types")
        if train_queries:
            sets.append(_sample_training_queries(kg, types, train_queries, sampling))
        labels = hardness(sets[0], kg.observed("test"), kg.test, progress=progress)
        if common.leads():
            write_queries(out, kg, sets, overwrite=overwrite, compress=compress, portable=types is None)
            common.log.info("Wrote %s", out)
            if types is not None and (
                new := [b.type for b in sets[0].batches if b.shape.is_tree and b.type not in BETAE_TYPES]
            ):
                common.log.info("KGReasoning, GNN-QE and ULTRA cannot load a folder with %s.", ", ".join(new))
    short = [
        {"split": part.split, "type": kind, "reduces_to": label, "short_by": count}
        for part in sets
        for (kind, label), count in part.shortfall.items()
    ]
    summary = audit_summary(labels) | {"strata": labels.concentration(kg), "short": short}
    return clock.result(summary, common.new_report(kg, audit=labels))


def _sample_training_queries(
    kg: KnowledgeGraph, types: Sequence[str] | None, count: int, sampling: Mapping[str, Any]
) -> QuerySet:
    """Every ``1p`` query, and ``count`` of each other type that may be trained on: by default, BetaE's ten in all."""
    if types is None:
        types = [name for name in QUERY_TYPES if name in BETAE_TYPES]
    drawn = [name for name in type_names(types) if shape_name(parse_shape(name)) not in {"1p", *_UNSEEN_TYPES}]
    one_hop = one_hop_queries(kg.index("train"), "train")
    if not drawn:
        return one_hop
    return QuerySet.cat([one_hop, common.sample(kg, drawn, count, split="train", num_queries=count, **sampling)])
