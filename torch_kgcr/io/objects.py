"""Graphs that are already in memory."""

from collections.abc import Iterable
from copy import copy
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import Data, Dataset, HeteroData, InMemoryDataset

from torch_kgcr.errors import InputError
from torch_kgcr.graph import KnowledgeGraph, to_data
from torch_kgcr.graph.edges import check_splits_known, edge_masks
from torch_kgcr.graph.knowledge_graph import SPELLINGS, SPLITS
from torch_kgcr.graph.pyg_splits import has_splits, label_key
from torch_kgcr.io.layout import RELATIONS, ROLES, word

_RELATION_ATTRIBUTES = ("relation", "predicate", "rel", "edge_type", "type", "label")
_TAKEN = {*ROLES, *RELATIONS, "subject", "target"}  # Columns of these names would rival the edge's own ends.


def has_ids(source: Any) -> bool:
    """Whether a source numbers its own entities: PyG's graphs and PyKEEN's triples factories do."""
    return isinstance(source, Data | HeteroData) or hasattr(source, "mapped_triples")


def from_dataset(source: Any) -> Any:
    """The one graph of a PyG dataset. Any other source is returned as it is."""
    if not isinstance(source, Dataset):
        return source
    if len(source) != 1:
        raise InputError(f"the dataset holds {len(source):,} graphs; pass one of them, such as dataset[0]")
    return getattr(source, "kg", source[0])


def stored_splits(source: Any) -> Any:
    """The graph of each split, of a PyG dataset that stores three and loads one, as ``FB15k_237`` does.

    Any other source is returned as it is.
    """
    if not isinstance(source, InMemoryDataset) or source.root is None or not source.has_process or len(source) != 1:
        return source
    paths = {SPELLINGS.get(Path(path).stem.removesuffix("_data")): path for path in source.processed_paths}
    if paths.keys() != set(SPLITS):
        return source
    graphs = {}
    for split, path in paths.items():
        part = copy(source)
        part.load(path)
        graphs[split] = part[0]
    return graphs


def from_ids(sources: list[Any]) -> KnowledgeGraph:
    """The graph of a source or ``None`` for each split, under the sources' own ids."""
    if isinstance(sources[0], HeteroData) and any(map(label_key, sources[0].edge_stores)):
        sources = _without_labels(sources)
    train, val, test = (None if source is None else _with_names(source) for source in sources)
    assert train is not None
    if any(part and part[1:] != train[1:] for part in (val, test)):
        raise InputError("the splits number their entities or relations differently; build them on one vocabulary")
    kg = KnowledgeGraph(train[0], val[0] if val else None, test[0] if test else None, *train[1:])
    typed = isinstance(sources[0], HeteroData)
    return kg.described(types={name: name.rpartition(":")[0] for name in kg.entities}) if typed else kg


def is_split(source: Any) -> bool:
    """Whether one source says which edges are held out."""
    if isinstance(source, HeteroData):
        return any(map(edge_masks, source.edge_stores))
    return isinstance(source, Data) and has_splits(source)


def _with_names(source: Any) -> tuple[Data, list[str] | None, list[str] | None]:
    if isinstance(source, Data):
        _check_all_true(source)
        return _with_relations(source), None, None
    if isinstance(source, HeteroData):
        for store in source.edge_stores:
            check_splits_known(store)
            _check_all_true(store)
        return _from_hetero(source)
    sizes = source.num_entities, source.real_num_relations
    entities, relations = (
        [labels[i] for i in range(size)] if (labels := getattr(source, f"{kind}_id_to_label", None)) else None
        for kind, size in zip(("entity", "relation"), sizes, strict=True)
    )
    return to_data(source.mapped_triples.T, *sizes), entities, relations


def _check_all_true(store: Any) -> None:
    """Refuses edges that have an ``edge_label`` of 1 and of 0 or -1, unless those are their relations."""
    label = store["edge_label"] if "edge_label" in store and not label_key(store) else None
    if label is None or ("edge_type" in store and torch.equal(label, store.edge_type)):
        return
    if label.unique().tolist() in ([0, 1], [-1, 1]):
        raise InputError(
            "the graph's edge_label may say that some edges are false; keep the true ones with edge_subgraph, "
            "or delete edge_label if every edge is a link"
        )


def _with_relations(data: Data) -> Data:
    """A graph whose edges carry nothing that could be a relation has only one."""
    if data.edge_index is None or "edge_type" in data:
        return data
    if any(not key.endswith(("_index", "_mask")) and f"{key}_index" not in data for key in data.edge_attrs()):
        return data
    data = copy(data)
    data.edge_type = torch.zeros_like(data.edge_index[0])
    return data


def _without_labels(outputs: list[Any]) -> list[Any]:
    """The outputs of ``RandomLinkSplit`` as graphs of each split's true links, less the reversed copies of a type."""
    if outputs[1] is None or outputs[2] is None:
        raise InputError("RandomLinkSplit has three outputs; pass them all: read_graph((train, val, test))")
    train, val, test = outputs
    graphs = [HeteroData({kind: {"num_nodes": train[kind].num_nodes} for kind in train.node_types}) for _ in outputs]
    for kind in train.edge_types:
        key, edges = label_key(val[kind]), val[kind].edge_index  # Those of val are all the training links.
        if key is None and test[kind].num_edges != val[kind].num_edges:  # One of rev_edge_types.
            continue
        graphs[0][kind].edge_index = edges
        for graph, store in zip(graphs[1:], (val[kind], test[kind]), strict=True):
            if key is None:
                graph[kind].edge_index = edges[:, :0]
            else:  # False links have the label 0, and are no edges of the next output.
                pairs = val[kind][f"{key}_index"]
                has_false = pairs.shape[1] > test[kind].num_edges - edges.shape[1] or not pairs.shape[1]
                graph[kind].edge_index = store[f"{key}_index"][:, (store[key] != 0) | (not has_false)]
    return graphs


def _from_hetero(graph: HeteroData) -> tuple[Data, list[str], list[str]]:
    """Node 3 of type ``paper`` is ``paper:3``. A relation name that several edge types share gets their ends too."""
    entities = [f"{kind}:{i}" for kind in graph.node_types for i in range(graph[kind].num_nodes)]
    middles = [middle for _, middle, _ in graph.edge_types]
    relations = [kind[1] if middles.count(kind[1]) == 1 else ":".join(kind) for kind in graph.edge_types]
    data = graph.to_homogeneous(node_attrs=[], edge_attrs=[])
    data = Data(edge_index=data.edge_index, edge_type=data.edge_type, num_nodes=len(entities))
    parts = []
    for store in graph.edge_stores if is_split(graph) else ():
        none = store.edge_index.new_zeros(store.num_edges, dtype=torch.bool)
        masks = edge_masks(store)
        val, test = masks.get("val", none), masks.get("test", none)
        parts.append(torch.stack([masks.get("train", ~(val | test)), val, test]))
    if parts:
        data.train_mask, data.val_mask, data.test_mask = torch.cat(parts, dim=1)
    return data, entities, relations


def as_frame(source: Any) -> pd.DataFrame:
    """A DataFrame, a networkx graph or a list of triples, as a DataFrame."""
    if isinstance(source, pd.DataFrame):
        return source
    if hasattr(source, "is_multigraph"):
        return _from_networkx(source)
    if not isinstance(source, Iterable):
        raise InputError(f"cannot read a graph from {type(source).__name__}")
    rows = source.tolist() if hasattr(source, "tolist") else list(source)
    if any(map(_is_graph, rows[:1])):
        raise InputError(
            f"expected (head, relation, tail) triples, got a list of {len(rows):,} graphs or tables; join them into "
            'one, as pandas.concat does, or say which split each is: {"train": …, "val": …, "test": …}'
        )
    if any(isinstance(row, str) or not isinstance(row, Iterable) for row in rows[:1]):
        raise InputError(f"expected (head, relation, tail) triples, got {rows[0]!r}")
    return pd.DataFrame(rows, dtype=object)


def _is_graph(item: Any) -> bool:
    """Whether an item of a list is a whole source of links, and not one link."""
    if isinstance(item, list | tuple):
        return bool(item) and all(isinstance(row, list | tuple) for row in item)
    return has_ids(item) or hasattr(item, "is_multigraph") or getattr(item, "ndim", 1) > 1


def _from_networkx(graph: Any) -> pd.DataFrame:
    """The other attributes become columns, since they may be a time, a split or a label."""
    rows = []
    for head, tail, *key, data in graph.edges(data=True, **({"keys": True} if graph.is_multigraph() else {})):
        names = (name for name in _RELATION_ATTRIBUTES if name in data)
        name = next((name for name in names if name != "label" or data[name] not in (-1, 0, 1)), None)
        if name is None and not (key and isinstance(key[0], str)):
            raise InputError(f"the edge from {head!r} to {tail!r} has no 'relation' attribute")
        relation = key[0] if name is None else data[name]
        rows.append(data | {name: None, "head": head, "relation": relation, "tail": tail})
        if not graph.is_directed() and head != tail:
            rows.append(rows[-1] | {"head": tail, "tail": head})
    frame = pd.DataFrame(rows, dtype=object)
    extras = [name for name in frame if name is not None and word(str(name)) not in _TAKEN]
    return frame.reindex(columns=[*ROLES, *extras])
