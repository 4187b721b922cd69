"""BetaE folders: a graph by id, its names, and queries with their answers."""

import io
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.graph.edges import check_ids
from torch_kgcr.io.files import File, as_text, locate, read_text
from torch_kgcr.io.layout import Format
from torch_kgcr.io.links import read_links
from torch_kgcr.io.pickles import load_dict
from torch_kgcr.io.query_graphs import read_query_graphs
from torch_kgcr.io.structures import is_de_morgan, to_batch
from torch_kgcr.io.tables import read_cells

STEMS = {"train": "train", "val": "valid", "test": "test"}


def _locate(folder: File, *names: str) -> File | None:
    return locate(folder, *names) or locate(folder / "KG_splits", *names)


def is_betae(folder: File) -> bool:
    """Whether a path is a BetaE folder."""
    return _locate(folder, "id2ent.pkl", "stats.txt") is not None


def has_graph(folder: File) -> bool:
    """Whether a BetaE folder holds links, and not only queries."""
    return is_betae(folder) and _locate(folder, "train.txt") is not None


def queries_file(folder: File, split: str) -> File | None:
    """The file of a split's queries, if there is one."""
    return locate(folder, query_files(split)[0], graphs_file(split))


def graphs_file(split: str) -> str:
    """The name of the file of a split's query graphs."""
    return f"{STEMS[split]}-query-graphs.jsonl"


def query_files(split: str) -> tuple[str, str]:
    """The names of a split's file of queries, and of ours for the types that other programs cannot load."""
    return f"{STEMS[split]}-queries.pkl", f"{STEMS[split]}-extra-queries.pkl"


def read_names(folder: File) -> tuple[list[str] | None, list[str] | None]:
    """The names of the entities and of the forward relations, where the folder has them."""
    entities, relations = (_names(folder, kind) for kind in ("ent", "rel"))
    if relations is not None:
        pairs = zip(relations[::2], relations[1::2], strict=False)
        relations = [name[1:] if (name[:1], inverse) == ("+", "-" + name[1:]) else name for name, inverse in pairs]
    return entities, relations


def _names(folder: File, kind: str) -> list[str] | None:
    if (path := _locate(folder, f"id2{kind}.pkl")) is None:
        return None
    names = load_dict(path)
    if names.keys() != set(range(len(names))):
        raise InputError(f"{path} does not number its {len(names):,} names from 0 without gaps")
    return [str(names[i]) for i in range(len(names))]


def read_graph(folder: File) -> KnowledgeGraph:
    """The graph of a BetaE folder, under its own ids."""
    if not has_graph(folder):
        raise InputError(f"{folder} has no train.txt")
    files = [_locate(folder, f"{stem}.txt") for stem in STEMS.values()]
    rows = [_read_ids(path) for path in files]
    entities, relations = read_names(folder)
    stats = dict(re.findall(r"(\w+):\s*(\d+)", read_text(path))) if (path := _locate(folder, "stats.txt")) else {}
    every = torch.cat(rows, dim=1)
    entities = entities or list(map(str, range(int(stats.get("numentity", every[::2].max() + 1)))))
    relations = relations or list(map(str, range(int(stats.get("numrelations", every[1].max() + 1)) // 2)))
    splits = []
    for file, (head, rel, tail) in zip(files, rows, strict=True):
        check_ids(torch.cat([head, tail]), len(entities), f"{file}: entity")
        check_ids(rel, 2 * len(relations), f"{file}: relation")
        if 2 * int((rel % 2).sum()) != len(rel):
            raise InputError(f"{file} is truncated or not BetaE's: each row 'h 2k t' needs its inverse 't 2k+1 h'")
        splits.append(torch.stack([head, rel // 2, tail])[:, rel % 2 == 0])
    return KnowledgeGraph.from_triples(splits, entities, relations)


def _read_ids(path: File | None) -> Tensor:
    with io.StringIO() if path is None else as_text(path) as stream:
        if path is None or not stream.read(1000).strip():
            return torch.empty(3, 0, dtype=torch.long, device="cpu")
    columns = []
    for _, column in read_links(read_cells(path, Format(header=0)), Format(missing_values=())).items():
        valid = np.asarray(column.cat.categories.str.fullmatch(r"\s*-?\d{1,18}\s*"))
        if not (fine := valid[column.cat.codes]).all():
            raise InputError(f"{path}, line {column.index[~fine][0]}: expected an id, found {column[~fine].iloc[0]!r}")
        columns.append(column.cat.categories.where(valid, "0").astype("int64").to_numpy()[column.cat.codes])
    return torch.from_numpy(np.stack(columns))


def read_queries(folder: File, split: str) -> QuerySet:
    """One split's queries, with their hard answers if that file is there.

    They come in the order that we wrote them in or, from any other folder, sorted within each structure.
    """
    if (path := locate(folder, graphs_file(split))) is None:
        return _read_trees(folder, split)
    graphs, positions = read_query_graphs(path, split)
    queries = QuerySet.cat([graphs, _read_trees(folder, split)]) if locate(folder, query_files(split)[0]) else graphs
    if not positions:
        return queries
    if len(rest := set(range(len(queries))).difference(positions)) != len(queries) - len(graphs):
        raise InputError(f"{path} must give each query its own position, from 0 to {len(queries) - 1}, or none any")
    return queries[torch.tensor([*positions, *sorted(rest)], device="cpu").argsort()]


def _read_trees(folder: File, split: str) -> QuerySet:
    path = locate(folder, query_files(split)[0])
    if path is None:
        raise InputError(f"{folder} has no {STEMS[split]}-queries.pkl")
    extra = {} if (more := locate(folder, query_files(split)[1])) is None else load_dict(more)
    try:
        groups = {structure: sorted(queries) for structure, queries in (load_dict(path) | extra).items() if queries}
        batches = {structure: to_batch(structure, queries) for structure, queries in groups.items()}
    except TypeError as error:
        raise InputError(f"{path} does not map structures to sets of queries") from error
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
    plain = {batch.type for structure, batch in batches.items() if not is_de_morgan(structure)}
    kept = [structure for structure, batch in batches.items() if not (is_de_morgan(structure) and batch.type in plain)]
    if not kept:
        raise InputError(f"{path} holds no queries")
    queries = QuerySet.cat([QuerySet([batches[structure]]) for structure in kept])
    keys = [key for structure in kept for key in groups[structure]]
    hard, easy = (locate(folder, name) for name in answer_files(split))
    queries = QuerySet(
        queries.batches,
        None if hard is None else answer_pairs(load_dict(hard), keys, hard, required=True),
        None if easy is None else answer_pairs(load_dict(easy), keys, easy, required=False),
        split,
    )
    order = [] if (path := locate(folder, order_file(split))) is None else load_dict(path).get("queries", [])
    position = {key: i for i, key in enumerate(keys)}
    return queries[[position[key] for key in order]] if set(order) == position.keys() else queries


def order_file(split: str) -> str:
    """The name of the file that lists a split's queries in order. BetaE's own files hold sets."""
    return f"{STEMS[split]}-order.pkl"


def answer_files(split: str) -> tuple[str, str]:
    """The names of a split's files of hard and of easy answers."""
    return (
        "train-answers.pkl" if split == "train" else f"{STEMS[split]}-hard-answers.pkl",
        f"{STEMS[split]}-easy-answers.pkl",
    )


def answer_pairs(answers: dict[Any, Any], keys: Sequence[Any], path: File, required: bool) -> Tensor:
    """The answer sets of these queries as ``[2, M]`` pairs."""
    if required and (absent := [key for key in keys if key not in answers]):
        raise InputError(f"{path} has no answers for the query {absent[0]}")
    try:
        sets = [answers.get(key, ()) for key in keys]
        count = torch.tensor(list(map(len, sets)), dtype=torch.long, device="cpu")
        entity = torch.from_numpy(np.fromiter(chain.from_iterable(sets), np.int64, int(count.sum())))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} does not map queries to sets of ids") from error
    return torch.stack([torch.repeat_interleave(count), entity])
