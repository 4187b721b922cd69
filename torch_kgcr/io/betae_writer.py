"""Writing BetaE folders."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from torch_kgcr.atomic import atomic
from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet, TripleIndex, triples_of
from torch_kgcr.graph.query_set import joined_pairs, pairs_of
from torch_kgcr.graph.sparse import columns_in, find
from torch_kgcr.io.betae import STEMS, answer_files, graphs_file, is_betae, order_file, query_files
from torch_kgcr.io.pickles import LazySets, dump
from torch_kgcr.io.query_graphs import write_query_graphs
from torch_kgcr.io.structures import to_tuples
from torch_kgcr.memory import chunks
from torch_kgcr.query import QUERY_TYPES
from torch_kgcr.symbolic.audit import audit_on
from torch_kgcr.symbolic.exact import batch_answers
from torch_kgcr.symbolic.plus_h import one_hop_queries

BETAE_TYPES = set(QUERY_TYPES) - {"4p", "4i"}
_DE_MORGAN_TYPES = ("2u", "up")  # BetaE evaluates these in both forms.


def check_destination(folder: str | Path, overwrite: bool) -> None:
    """Refuses to write where something would be lost."""
    folder = Path(folder)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    pickles = r"\w+-((extra-)?queries|order|(easy-|hard-)?answers)|id2\w+|\w+2id"
    ours = rf"((train|valid|test|stats)\.txt|\w+-query-graphs\.jsonl|({pickles})\.pkl)(\.gz)?"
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
    portable: bool = False,
) -> None:
    """Writes a graph and query sets as a BetaE folder, whole or not at all.

    :func:`read_queries` gives the queries back in the same order.
    True answers that a set does not list as hard go to the easy-answers file, as in the published +H sets.
    Validation and test queries of ``2u`` and ``up`` are also written in De Morgan's form, as BetaE's are.
    Query graphs, which BetaE's files cannot hold, go to ``test-query-graphs.jsonl`` and its like.

    Args:
        folder: The new folder.
        kg: The graph.
        queries: A set, or one for each split.
        overwrite: Whether a benchmark that is there may be replaced.
        compress: Whether to gzip the files. BetaE's own code reads plain ones only.
        portable: Whether to keep the types that BetaE lacks, such as ``4p`` and ``4i``, in files of their own.
            KGReasoning, GNN-QE and ULTRA fail on them. They also open training queries whatever the task, so a folder
            without any always gets every ``1p`` query of the training links.
    """
    sets = [queries] if isinstance(queries, QuerySet) else list(queries)
    if len({part.split for part in sets}) < len(sets):
        raise InputError("two of the query sets are for one split; join them with QuerySet.cat")
    if all(part.split != "train" for part in sets):
        sets.append(one_hop_queries(kg.index("train"), "train"))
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
            _write_set(scratch, kg, part.to(kg.device).check(kg.num_nodes, kg.num_relations), end, portable)


def _write_set(folder: Path, kg: KnowledgeGraph, queries: QuerySet, end: str, portable: bool) -> None:
    index, split = kg.index(queries.split), queries.split
    queries = QuerySet(
        queries.batches, audit_on(index, queries).tuples if queries.hard is None else queries.hard, split=split
    )
    is_tree = queries.places.new_tensor([batch.shape.is_tree for batch in queries.batches])[queries.places[0]].bool()
    if len(positions := (~is_tree).nonzero()[:, 0]):
        graphs = queries[positions]
        true = joined_pairs(
            [batch_answers(index, batch, or_observed=True) for batch in graphs.batches], len(graphs.hard) - 1
        )
        graphs = QuerySet(graphs.batches, graphs.hard, true[:, ~columns_in(true, graphs.hard)])
        write_query_graphs(folder / (graphs_file(split) + end), graphs, positions.tolist())
    if is_tree.any() or not len(queries):
        _write_trees(folder, index, queries[is_tree.nonzero()[:, 0]], end, portable)


def _write_trees(folder: Path, index: TripleIndex, queries: QuerySet, end: str, portable: bool) -> None:
    assert queries.hard is not None
    listed, size, split = queries.hard[:2], index.num_nodes, queries.split
    main, extra = (defaultdict(set) for _ in range(2))  # type: ignore[var-annotated]
    order: dict[int, object] = {}
    de_morgan: dict[object, object] = {}
    for batch in queries.batches:
        structure, tuples = to_tuples(batch)
        (extra if portable and batch.type not in BETAE_TYPES else main)[structure].update(tuples)
        order |= zip(batch.position.tolist(), tuples, strict=True)
        if split != "train" and batch.type in _DE_MORGAN_TYPES:
            structure, copies = to_tuples(batch, de_morgan=True)
            main[structure].update(copies)
            de_morgan |= zip(tuples, copies, strict=True)

    def answers(easy: bool) -> Iterator[tuple[object, set[int]]]:
        for part in (batch[rows] for batch in queries.batches for rows in chunks(len(batch), 1024)):
            query, answer = pairs_of(listed, part.position)
            keys = (query * size + answer).unique()
            if easy:
                query, answer = batch_answers(index, part.renumbered(), or_observed=True)
                keys = (true := query * size + answer)[~find(keys, true)[1]]
            ends = torch.bincount(keys // size, minlength=len(part)).cumsum(0).tolist()
            sets = (set(ids.tolist()) for ids in np.split((keys % size).cpu().numpy(), ends[:-1]))
            for key, found in zip(map(order.get, part.position.tolist()), sets, strict=True):
                yield key, found
                if key in de_morgan:
                    yield de_morgan[key], found

    dump(main, folder / (query_files(split)[0] + end))
    if extra:
        dump(extra, folder / (query_files(split)[1] + end))
    dump({"queries": [order[i] for i in range(len(order))]}, folder / (order_file(split) + end))
    for name, easy in zip(answer_files(split), [False] if split == "train" else [False, True], strict=False):
        dump(LazySets(answers(easy)), folder / (name + end))
