"""Binding a module to links, and the one check that none of them is held out."""

import warnings
from collections.abc import Iterator
from copy import copy
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, PartialModelWarning
from torch_kgcr.graph import KnowledgeGraph, TripleIndex, triples_of
from torch_kgcr.graph.edges import triple_keys
from torch_kgcr.graph.knowledge_graph import SPLITS, split_name
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.predictors.pykeen import check_numbering
from torch_kgcr.nn.record import Record

M = TypeVar("M", bound=Module)


def sharing_parameters(module: M) -> M:
    """A copy of a module with the very same parameters and children, which can be given others without changing it."""
    twin = copy(module)
    twin.__dict__.update({name: copy(value) for name, value in vars(module).items() if isinstance(value, dict | set)})
    return twin


def parts_of(method: object) -> Iterator[object]:
    """A solver or a model, and every module that it is made of."""
    yield from method.modules() if isinstance(method, Module) else [method]


def on_device_of(model: object, kg: KnowledgeGraph) -> KnowledgeGraph:
    """A graph on a model's device. Work runs there, since a user's model is never moved."""
    device = device_of(model, kg.device)
    return kg if device == kg.device else kg.to(device)


def check_no_leak(method: object, kg: KnowledgeGraph, split: str) -> None:
    """Refuses a model or a solver that has seen links of ``split``, or whose ids are not the graph's.

    Whatever it is made of can have seen links in two ways: by training, which leaves a ``record``, or by being bound
    to them, which leaves them in ``observed``.
    """
    split = split_name(split)
    hidden = {name: triples_of(kg.split(name)) for name in SPLITS[max(1, SPLITS.index(split)) :]}
    for part in parts_of(method):
        if isinstance(record := getattr(part, "record", None), Record):
            record.check(kg, split)
            if record.interrupted:
                warnings.warn(record.partial_note(), PartialModelWarning, stacklevel=3)
        observed = getattr(part, "observed", None) if _has_ids_of(part, kg) else None
        if isinstance(observed, TripleIndex) or (isinstance(observed, Data) and not hasattr(part, "bind")):
            index = observed if isinstance(observed, TripleIndex) else TripleIndex(observed)
            _check_unobserved(
                index, hidden, part, f"kg.observed({split!r})" if hasattr(part, "score_batch") else "kg.train"
            )
        check_numbering(part, kg)


def _has_ids_of(part: object, kg: KnowledgeGraph) -> bool:
    """False for an inductive model of another graph, which is bound anew. Its record knows its links by name."""
    if not getattr(part, "inductive", None) or hasattr(part, "score_batch") and part.num_nodes == kg.num_nodes:  # type: ignore[attr-defined]
        return True
    if isinstance(record := getattr(part, "record", None), Record):
        return record.entities == kg.entities
    return getattr(getattr(part, "observed", None), "num_nodes", None) == kg.num_nodes


def check_not_fitted(method: object, kg: KnowledgeGraph, split: str) -> None:
    """Refuses to report on links that a fusion was fitted on. Settings may still be chosen on them."""
    if fitted := fitted_links(method, kg, split):
        reason = "the split has changed" if split == "test" else "it is measured on test links only"
        raise InputError(f"the fusion was fitted on {fitted:,} of the {split} links, so {reason}")


def fitted_links(method: object, kg: KnowledgeGraph, split: str) -> int:
    """How many links of a split some fusion inside a model or a solver was fitted on."""
    links = kg.train.edge_index.new_empty(3, 0)
    for part in parts_of(method):
        if (fitted := getattr(part, "fitted_on", None)) is not None:
            if isinstance(record := getattr(part, "record", None), Record):
                links = torch.cat([links, record.by_ids_of(kg, fitted).to(kg.device)], dim=1)
            elif _has_ids_of(part, kg):
                links = torch.cat([links, fitted.to(kg.device)], dim=1)
    keys = (triple_keys(part, kg.num_nodes, kg.num_relations) for part in (triples_of(kg.split(split)), links))
    return int(torch.isin(*keys).sum())


def _check_unobserved(index: TripleIndex, hidden: dict[str, Tensor], part: object, allowed: str) -> None:
    for name, links in hidden.items():
        links = links.to(index.device)
        if leaked := int(torch.count_nonzero(index.contains(*links) & (links[1] < index.num_relations))):
            kind = "the solver" if hasattr(part, "score_batch") else "the model"
            raise InputError(f"{kind} observes {leaked:,} of the {name} links; build it on {allowed}")
