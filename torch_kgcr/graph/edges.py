"""Converting between PyG ``Data`` and ``[3, E]`` tensors of head, relation and tail."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, unknown

_STEMS = {"train": "train_", "val": "valid_", "test": "test_"}
_MASKS = {"train_mask": "train", "val_mask": "val", "valid_mask": "val", "test_mask": "test"}
_SPLIT_WORD = re.compile(r"(^|_)(train|val|valid|test|split)(_|$)")


def to_data(triples: Tensor, num_nodes: int, num_relations: int) -> Data:
    """The graph of ``[3, E]`` triples."""
    return Data(
        edge_index=triples[::2].clone(memory_format=torch.contiguous_format),
        edge_type=triples[1].clone(),
        num_nodes=num_nodes,
        num_relations=num_relations,
    )


def triples_of(data: Data, split: str = "train") -> Tensor:
    """The ``[3, E]`` triples of a graph or, if it holds several splits, of one of them.

    Splits are edge-level masks such as ``train_mask``, or ``RelLinkPredDataset``'s ``train_edge_index`` and the like.
    """
    head, rel, tail, chosen = _columns(data, split)
    return torch.stack([head, rel, tail]).long()[:, chosen]


def ends_of(data: Data) -> tuple[Tensor, Tensor]:
    """The heads and the tails of :func:`triples_of`, without a copy where the graph holds nothing else."""
    head, _, tail, chosen = _columns(data, "train")
    return head.long()[chosen], tail.long()[chosen]


def _columns(data: Data, split: str) -> tuple[Tensor, Tensor, Tensor, Tensor | slice]:
    """The heads, relations and tails that a graph holds, and which of them are in a split."""
    if not isinstance(data, Data) or data.edge_index is None or "edge_type" not in data:
        raise InputError(f"expected a Data with edge_index and edge_type, such as kg.train; got {data!r}")
    if split not in _STEMS:
        raise unknown("split", split, _STEMS)
    check_splits_known(data)
    stem = _STEMS[split] if "train_edge_index" in data else ""
    (head, tail), rel = data[f"{stem}edge_index"], data[f"{stem}edge_type"]
    if rel.shape != head.shape:
        raise InputError(f"edge_type has shape {list(rel.shape)} for {len(head)} edges")
    masks = edge_masks(data)
    if stem or not masks:
        return head, rel, tail, slice(None)
    if split in masks:
        return head, rel, tail, masks[split]
    rest = ~torch.stack(list(masks.values())).any(0)
    return head, rel, tail, rest if split == "train" else slice(0)


def edge_masks(store: Any) -> dict[str, Tensor]:
    """The masks of a ``Data`` or an edge store that have one entry an edge, by their split."""
    shape = store.edge_index.shape[1:]
    return {split: store[key].bool() for key, split in _MASKS.items() if key in store and store[key].shape == shape}


def check_splits_known(store: Any) -> None:
    """Refuses a ``Data`` or an edge store that may hold links out in a way of its own."""
    for key in filter(_SPLIT_WORD.search, store.keys()):
        if key in _MASKS or (
            "train_edge_index" in store and re.fullmatch(r"(train|valid|test)_edge_(index|type)", key)
        ):
            continue
        of_edges = "edge" in key or getattr(store[key], "shape", ())[:1] == (store.num_edges,) != (store.num_nodes,)
        if of_edges or (key.endswith(("_idx", "_index")) and not {"y", "train_y"} & set(store.keys())):
            raise InputError(
                f"the graph's {key} may hold links out; give its splits as train_mask, val_mask and test_mask, "
                "with one entry an edge, or delete it if it does not"
            )


def sizes_of(*graphs: Data, num_relations: int | None = None) -> tuple[int, int]:
    """The numbers of entities and relations. The latter is counted only if neither the caller nor a graph knows it."""

    def relations(data: Data) -> int:
        if "num_relations" in data:
            return int(data.num_relations)
        # The edge_type of RelLinkPredDataset has inverse relations too.
        types = [data[f"{stem}edge_type"] for stem in (_STEMS.values() if "train_edge_index" in data else [""])]
        return max((int(part.max()) + 1 for part in types if len(part)), default=0)

    num_nodes = max(int(data.num_nodes or 0) for data in graphs)
    return num_nodes, max(map(relations, graphs)) if num_relations is None else num_relations


def check_ids(ids: Tensor, size: int, kind: str) -> None:
    """Refuses ids outside ``range(size)``."""
    check_all_ids([(ids, size, kind)])


def check_all_ids(checks: Sequence[tuple[Tensor, int, str]]) -> None:
    """:func:`check_ids` of several tensors, for one host sync."""
    checks = [check for check in checks if check[0].numel()]
    ends = [end.long() for ids, _, _ in checks for end in ids.aminmax()]
    ranges = torch.stack(ends).view(-1, 2).tolist() if ends else []
    for (ids, size, kind), (low, high) in zip(checks, ranges, strict=True):
        if low < 0 or high >= size:
            raise InputError(
                f"{kind} id {int(ids[(ids < 0) | (ids >= size)][0])} is out of range: ids run from 0 to {size - 1}"
            )


def check_triples(triples: Tensor, num_nodes: int, num_relations: int) -> None:
    """Refuses ids outside the graph, and a graph whose triples do not fit one 64-bit key."""
    if 4 * num_nodes**2 * num_relations >= 2**63:
        raise InputError(
            f"{num_nodes:,} entities and {num_relations:,} relations: entities² × relations must be < 2^61"
        )
    check_all_ids([(triples[::2], num_nodes, "entity"), (triples[1], num_relations, "relation")])


def with_inverses(triples: Tensor, num_relations: int) -> Tensor:
    """``triples``, followed by each one turned around under the relation ``r + num_relations``."""
    head, rel, tail = triples
    return torch.cat([triples, torch.stack([tail, rel + num_relations, head])], dim=1)


def turned_forward(triples: Tensor, num_relations: int) -> Tensor:
    """``triples``, with each that has an inverse relation turned around under the relation itself."""
    head, rel, tail = triples
    return triples.where(rel < num_relations, torch.stack([tail, rel - num_relations, head]))


def triple_keys(triples: Tensor, num_nodes: int, num_relations: int) -> Tensor:
    """One integer a triple, ordered as the triples are."""
    return (triples[0] * num_relations + triples[1]) * num_nodes + triples[2]


def pair_keys(triples: Tensor, num_nodes: int) -> Tensor:
    """One integer a triple for the two entities that it joins, in either direction."""
    return triples[0].minimum(triples[2]) * num_nodes + triples[0].maximum(triples[2])


def no_links(num_nodes: int, num_relations: int, device: torch.device | str) -> Data:
    """A graph of this size without any link, for a module that is bound to its links later."""
    return to_data(torch.empty(3, 0, dtype=torch.long, device=device), num_nodes, num_relations)
