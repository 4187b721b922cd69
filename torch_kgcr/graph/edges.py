"""The door between PyG ``Data`` and ``[3, E]`` tensors of head, relation and tail."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError


def to_data(triples: Tensor, num_nodes: int, num_relations: int) -> Data:
    """The graph of ``[3, E]`` triples."""
    return Data(
        edge_index=triples[[0, 2]], edge_type=triples[1].clone(), num_nodes=num_nodes, num_relations=num_relations
    )


def triples_of(data: Data, mask: str = "train_mask") -> Tensor:
    """The ``[3, E]`` triples of a graph. With an edge-level ``train_mask``, held-out edges are left out."""
    if not isinstance(data, Data) or data.edge_index is None or "edge_type" not in data:
        raise InputError(f"expected a Data with edge_index and edge_type, such as kg.train; got {data!r}")
    if data.edge_type.shape != data.edge_index.shape[1:]:
        raise InputError(f"edge_type has shape {list(data.edge_type.shape)} for {data.edge_index.shape[1]} edges")
    triples = torch.stack([data.edge_index[0], data.edge_type, data.edge_index[1]]).long()
    return triples[:, data[mask].bool()] if has_edge_mask(data, mask) else triples


def has_edge_mask(data: Data, mask: str = "train_mask") -> bool:
    """Whether ``data`` has this mask, with one entry an edge."""
    return mask in data and data[mask].shape == data.edge_type.shape


def sizes_of(*graphs: Data, num_relations: int | None = None) -> tuple[int, int]:
    """The numbers of entities and relations. The latter is counted only if neither the caller nor a graph knows it."""
    if num_relations is None:
        num_relations = max(
            int(data.num_relations if "num_relations" in data else data.edge_type.max() + 1 if data.num_edges else 0)
            for data in graphs
        )
    return max(int(data.num_nodes or 0) for data in graphs), num_relations


def check_ids(ids: Tensor, size: int, kind: str) -> None:
    """Refuses ids outside ``range(size)``."""
    outside = (ids < 0) | (ids >= size)
    if outside.any():
        raise InputError(f"{kind} id {int(ids[outside][0])} is out of range: ids run from 0 to {size - 1}")


def check_triples(triples: Tensor, num_nodes: int, num_relations: int) -> None:
    """Refuses ids outside the graph, and a graph whose triples do not fit one 64-bit key."""
    if 4 * num_nodes**2 * num_relations >= 2**63:
        raise InputError(
            f"{num_nodes:,} entities and {num_relations:,} relations: entities² × relations must be < 2^61"
        )
    check_ids(triples[::2], num_nodes, "entity")
    check_ids(triples[1], num_relations, "relation")


def with_inverses(triples: Tensor, num_relations: int) -> Tensor:
    """``triples``, followed by each one turned around under the relation ``r + num_relations``."""
    head, rel, tail = triples
    return torch.cat([triples, torch.stack([tail, rel + num_relations, head])], dim=1)


def triple_keys(triples: Tensor, num_nodes: int, num_relations: int) -> Tensor:
    """One integer a triple, ordered as the triples are."""
    return (triples[0] * num_relations + triples[1]) * num_nodes + triples[2]
