"""Writing BetaE folders."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_kgcr.atomic import atomic
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QueryBatch, QuerySet, triples_of
from torch_kgcr.graph.query_set import pairs_of
from torch_kgcr.graph.sparse import find
from torch_kgcr.io.betae import STEMS, answer_files, is_betae, order_file
from torch_kgcr.io.pickles import dump
from torch_kgcr.io.structures import to_tuples
from torch_kgcr.memory import chunks
from torch_kgcr.symbolic.audit import audit_on
from torch_kgcr.symbolic.exact import batch_answers


def check_destination(folder: str | Path, overwrite: bool) -> None:
    """Refuses to write where something would be lost."""
    folder = Path(folder)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    ours = r"((train|valid|test|stats)\.txt|(\w+-(queries|order|(easy-|hard-)?answers)|id2\w+|\w+2id)\.pkl)(\.gz)?"
    if not overwrite:
        raise InputError(f"{folder} exists already; choose another folder, or pass --overwrite to replace it")
    if not is_betae(folder) or any(not re.fullmatch(ours, path.name) for path in folder.iterdir()):
        raise InputError(f"{folder} holds more than a benchmark, so it is not replaced; choose another folder")


def write_queries(
    folder: str | Path,
    kg: KnowledgeGraph,
    queries: QuerySet | Iterable[QuerySet],
    *,
    overwrite: bool = False,
    compress: bool = False,
) -> None:
    """Writes a graph and query sets as a BetaE folder, whole or not at all.

    :func:`read_queries` gives the queries back in the same order.
    True answers that a set does not list as hard go to the easy-answers file, as in the published +H sets.

    Args:
        folder: The new folder.
        kg: The graph.
        queries: A set, or one for each split.
        overwrite: Whether a benchmark that is there may be replaced.
        compress: Whether to gzip the files. BetaE's own code reads plain ones only.
    """
    sets = [queries] if isinstance(queries, QuerySet) else list(queries)
    if len({part.split for part in sets}) < len(sets):
        raise InputError("two of the query sets are for one split; join them with QuerySet.cat")
    end = ".gz" if compress else ""
    with atomic(folder) as scratch:
        check_destination(folder, overwrite)
        scratch.mkdir()
        (scratch / "stats.txt").write_text(f"numentity: {kg.num_nodes}\nnumrelations: {2 * kg.num_relations}")
        for kind, names in (
            ("ent", kg.entities.names),
            ("rel", [sign + name for name in kg.relations for sign in "+-"]),
        ):
            dump(dict(enumerate(names)), scratch / f"id2{kind}.pkl{end}")
            dump({name: i for i, name in enumerate(names)}, scratch / f"{kind}2id.pkl{end}")
        for split, stem in STEMS.items():
            head, rel, tail = triples_of(kg.split(split)).cpu()
            rows = torch.stack([head, 2 * rel, tail, tail, 2 * rel + 1, head], dim=1).view(-1, 3)
            pd.DataFrame(rows.numpy()).to_csv(
                scratch / f"{stem}.txt{end}", sep="\t", header=False, index=False, lineterminator="\n"
            )
        for part in sets:
            _write_set(scratch, kg, part.to(kg.device).check(kg.num_nodes, kg.num_relations), end)


def _write_set(folder: Path, kg: KnowledgeGraph, queries: QuerySet, end: str) -> None:
    index, size = kg.index(queries.split), kg.num_nodes
    listed = queries.hard
    if listed is None:
        audit = audit_on(index, queries)
        listed = torch.stack([audit.query, audit.answer])
    ids = np.arange(size).astype(object)  # All sets share one Python integer for each entity.
    structures, hard, easy = (defaultdict(set) for _ in range(3))  # type: ignore[var-annotated]
    order: dict[int, object] = {}

    def sets(part: QueryBatch, keys: Tensor) -> Iterable[set[int]]:
        ends = torch.bincount(keys // size, minlength=len(part)).cumsum(0).tolist()
        return map(set, np.split(ids[(keys % size).cpu().numpy()], ends[:-1]))

    for batch in queries.batches:
        for part in (batch[rows] for rows in chunks(len(batch), 4096)):
            structure, tuples = to_tuples(part)
            true = (
                batch_answers(index, part.renumbered(), or_observed=True) if queries.split != "train" else listed[:, :0]
            )
            drawn, rest = (
                (query * size + answer).unique() for query, answer in (pairs_of(listed, part.position), true)
            )
            structures[structure].update(tuples)
            order |= zip(part.position.tolist(), tuples, strict=True)
            hard.update(zip(tuples, sets(part, drawn), strict=True))
            easy.update(zip(tuples, sets(part, rest[~find(drawn, rest)[1]]), strict=True))
    dump(structures, folder / f"{STEMS[queries.split]}-queries.pkl{end}")
    dump({"queries": [order[i] for i in range(len(order))]}, folder / (order_file(queries.split) + end))
    for name, answers in zip(
        answer_files(queries.split), [hard] if queries.split == "train" else [hard, easy], strict=False
    ):
        dump(answers, folder / (name + end))
