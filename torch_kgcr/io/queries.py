"""Reading queries from wherever they are."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, QuerySet, TripleIndex, Vocabulary, triples_of
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.io import betae, query2box
from torch_kgcr.io.files import File, read_text, unzipped
from torch_kgcr.query.sparql.parser import parse_text


def holds_queries(path: File, split: str) -> bool:
    """Whether a path is a folder with queries for a split."""
    return betae.queries_file(path, split) is not None or bool(query2box.files(path, split))


def read_queries(
    path: str | File, kg: KnowledgeGraph, split: str = "test", *, ids_of: str | File | None = None
) -> QuerySet:
    """Reads a BetaE folder, a Query2box folder, or a file of SPARQL queries.

    Args:
        path: The folder or the file.
        kg: The graph. A folder with names is matched to it by name. One without must share its ids.
        split: The split whose links the queries miss.
        ids_of: For a folder without names, the BetaE folder whose ids it shares, if ``kg`` has others.

    Returns:
        The queries by id, on the graph's device, with any answers that the folder lists.
    """
    path, split = _found(path), split_name(split)
    if path.is_file():
        return _read_sparql(path, kg, split)
    queries = (
        query2box if query2box.files(path, split) and not betae.queries_file(path, split) else betae
    ).read_queries(path, split)
    entities, relations = betae.read_names(_found(ids_of or path))
    own = Vocabulary(entities or kg.entities, "entity"), Vocabulary(relations or kg.relations, "relation")
    try:
        queries.check(*map(len, own))
        if own != (kg.entities, kg.relations):
            queries = _renumbered(
                queries,
                *(
                    torch.tensor(new.ids_of(old), device="cpu")
                    for new, old in zip((kg.entities, kg.relations), own, strict=True)
                ),
            )
    except InputError as error:
        raise InputError(f"{path} does not fit the graph: {error}") from None
    if entities and betae.has_graph(path):
        _check_split(betae.read_graph(path).renumber(kg.entities, kg.relations), kg, split, path)
    return queries.to(kg.device)


def _found(path: str | File) -> File:
    path = Path(path).expanduser() if isinstance(path, str | Path) else path
    if not (path.exists() or path.is_dir()):
        raise InputError(f"{path}: no such file or folder")
    return unzipped(path)


def _read_sparql(path: File, kg: KnowledgeGraph, split: str) -> QuerySet:
    queries = []
    for line, query in parse_text(read_text(path), str(path)):
        try:
            queries.append(kg.to_ids(query))
        except InputError as error:
            raise InputError(f"{path}, the query at line {line}: {error}") from None
    return QuerySet(QuerySet.of(queries).batches, split=split).to(kg.device)


def _renumbered(queries: QuerySet, entity: Tensor, relation: Tensor) -> QuerySet:
    batches = [
        replace(batch, anchors=entity[batch.anchors], relations=relation[batch.relations]) for batch in queries.batches
    ]
    hard, easy = (
        None if pairs is None else torch.cat([pairs[:1], entity[pairs[1:]].where(pairs[1:] >= 0, -1)])
        for pairs in (queries.hard, queries.easy)
    )
    return QuerySet(batches, hard, easy, queries.split)


def _check_split(theirs: KnowledgeGraph, kg: KnowledgeGraph, split: str, path: File) -> None:
    seen = TripleIndex(kg.observed(split)).contains(*triples_of(theirs.split(split)).to(kg.device))
    if seen.any():
        raise InputError(
            f"{path} was made from another split of the graph: {int(seen.sum()):,} of its {split} links are observed "
            "here; use the folder itself as the graph, or the --split-seed that it was made with"
        )
