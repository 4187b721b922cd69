"""Where PyG keeps held-out links: in masks, in attributes of their own, or in ``edge_label_index``."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph.edges import edge_masks, sizes_of, triple_keys, triples_of


def label_key(data: Data) -> str | None:
    """The attribute under which ``RandomLinkSplit`` left its labels, if ``data`` is one of its outputs."""
    keys = (key for key in sorted(data.keys()) if f"{key}_index" in data and not key.startswith("neg_"))
    return next((key for key in keys if data[f"{key}_index"].shape[:-1] == (2,)), None)


def has_splits(data: Data) -> bool:
    """Whether one ``Data`` says which of its links are held out."""
    return data.edge_index is not None and bool(edge_masks(data)) or "train_edge_index" in data


def split_triples(train: Data, val: Data | None, test: Data | None) -> list[Tensor]:
    """The ``[3, E]`` true links of the three splits, from one ``Data`` that holds them all or from one for each."""
    graphs = {"train": train, "val": val, "test": test}
    if any(isinstance(data, Data) and label_key(data) for data in graphs.values()):
        if val is None and test is None:
            raise InputError(
                "this Data is one output of RandomLinkSplit; pass all three: read_graph((train, val, test))"
            )
        return _from_labels(train, val, test)
    none = triples_of(train)[:, :0]
    return [
        triples_of(data, split) if data is not None else triples_of(train, split) if has_splits(train) else none
        for split, data in graphs.items()
    ]


def _from_labels(train: Data, val: Data | None, test: Data | None) -> list[Tensor]:
    """``RandomLinkSplit`` drops ``edge_type`` from the links that it holds out. Their labels may carry it instead."""
    later = test if val is None else val
    assert later is not None
    key = label_key(later)
    if key is None or any(data is not None and label_key(data) != key for data in (train, val, test)):
        raise InputError("some of these splits are outputs of RandomLinkSplit, and some are not; pass its three")
    size = sizes_of(train, num_relations=1)[0]

    def has_false_links(data: Data, following: Data | None) -> bool:
        """False links come with the label 0, and raise every other label by 1. No graph has them as edges."""
        if key.startswith("pos_"):
            return f"neg_{key[4:]}" in data
        if following is None or not data[key].numel():
            return bool(((zero := data[key] == 0).int().diff() >= 0).all() and zero.any() and not zero.all())
        labelled, edges = (ends[0] * size + ends[1] for ends in (data[f"{key}_index"], following.edge_index))
        return not torch.isin(labelled, edges).all()

    def true_links(data: Data | None, shifted: bool) -> Tensor:
        if data is None:
            return train.edge_index.new_empty(3, 0)
        (head, tail), rel = data[f"{key}_index"], data[key].long() - int(shifted)
        return torch.stack([head, rel, tail])[:, rel >= 0]

    judged = val is not None and val[key].numel() > 0 or test is None
    shifted = has_false_links(later, test) if judged else has_false_links(test, None)
    parts = [true_links(train, has_false_links(train, later)), true_links(val, shifted), true_links(test, shifted)]
    if key.endswith("edge_type"):  # The labels replaced the relations of the other edges.
        return parts
    known = triples_of(later)  # All training links, those that a disjoint_train_ratio sets aside too.
    if not known[1].any():
        return [known, *(part * part.new_tensor([[1], [0], [1]]) for part in parts[1:])]
    width = int(known[1].max()) + 2
    if not torch.isin(triple_keys(parts[0], size, width), triple_keys(known, size, width)).all():
        raise InputError(
            "RandomLinkSplit has dropped the relations of the held-out links; "
            "set data.edge_label = data.edge_type before the split, so that their labels keep them"
        )
    return [known, *parts[1:]]
