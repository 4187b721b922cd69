"""Which entities a relation can join."""

from collections import Counter

import torch
from torch import Tensor

from torch_kgcr.graph.index import TripleIndex
from torch_kgcr.graph.knowledge_graph import KnowledgeGraph
from torch_kgcr.graph.sparse import expand, offsets


class Domains:
    """The entities that can be the head of each relation, or of its inverse.

    An entity can if it has no types, or if some head of the relation has one of its types. Where no head has a type,
    every entity can. A general type, such as ``owl:NamedIndividual``, counts only for a head that has no other.
    An RDF literal can stand only where some literal does. So no observed link is ever ruled out.

    Args:
        kg: The graph, for its entities' types.
        index: The observed links.
        absent: Entities that are not to be predicted for at all.
    """

    def __init__(self, kg: KnowledgeGraph, index: TripleIndex, absent: Tensor | None = None) -> None:
        self.kg, self.index, new = kg, index, index.keys.new_tensor
        own = [kg.entities.types.get(name, ()) for name in kg.entities] if kg.entities.types else []
        number = {name: i for i, name in enumerate(dict.fromkeys(name for names in own for name in names))}
        self.count = new(list(map(len, own))) if own else index.keys.new_zeros(kg.num_nodes)
        self.owner, self.kind = torch.repeat_interleave(self.count), new([number[t] for names in own for t in names])
        head, rel = index.split_key(index.keys)
        row, entry = expand(offsets(self.count)[head], self.count[head])
        typed_heads = torch.bincount(rel[self.count[head] > 0], minlength=2 * index.num_relations)
        heads_by_type = index.keys.new_zeros(2 * index.num_relations, len(number))
        heads_by_type.index_put_((rel[row], self.kind[entry]), torch.ones_like(row), accumulate=True)
        is_specific = ~_general_types(heads_by_type, typed_heads)[self.kind]
        has_specific = torch.bincount(self.owner[is_specific], minlength=kg.num_nodes) > 0
        is_evidence = (is_specific | ~has_specific[self.owner])[entry]
        self.seen = torch.zeros_like(heads_by_type, dtype=torch.bool)
        self.seen[rel[row[is_evidence]], self.kind[entry[is_evidence]]] = True
        self.is_literal = torch.zeros_like(self.count, dtype=torch.bool)
        self.is_literal[new(kg.entities.literal_ids())] = True
        self.takes_literals = torch.bincount(rel[self.is_literal[head]], minlength=2 * index.num_relations) > 0
        self.present = torch.ones_like(self.count, dtype=torch.bool)
        if absent is not None:
            self.present[absent] = False
        head, rel, tail = index.triples()
        self.loops = torch.bincount(rel[head == tail], minlength=2 * index.num_relations) > 0

    def heads(self, rel_type: Tensor) -> Tensor:
        """Returns ``[B, N]``: whether each entity can be a head of each of ``rel_type``."""
        relations, row = rel_type.unique(return_inverse=True)
        seen = self.seen[relations]
        fits = self.count.new_zeros(len(seen), len(self.count)).index_add_(1, self.owner, seen[:, self.kind].long()) > 0
        fits |= (self.count == 0) | ~seen.any(1, keepdim=True)
        fits &= self.takes_literals[relations, None] | ~self.is_literal
        return (fits & self.present)[row]

    def tails(self, rel_type: Tensor) -> Tensor:
        """Returns the same for the tails of ``rel_type``."""
        return self.heads(self.index.invert(rel_type))

    def allow(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns ``[B, N]``: whether each row of ``head_index`` and ``rel_type`` can have each tail.

        It cannot have its own head, unless its relation links some entity to itself.
        """
        relations, row = rel_type.unique(return_inverse=True)
        allowed = self.tails(relations)[row] & self.heads(relations)[row, head_index, None]
        allowed[torch.arange(len(row), device=row.device), head_index] &= self.loops[rel_type]
        return allowed

    def objection(self, entity: int, relation: int) -> str | None:
        """Returns why ``entity`` cannot be a head of ``relation``, which may be an inverse, or ``None`` if it can."""
        kg, index = self.kg, self.index
        if self.heads(index.keys.new_tensor([relation]))[0, entity]:
            return None
        name, end = kg.entities.label(entity), "head" if relation < kg.num_relations else "tail"
        if not self.present[entity]:
            return f"{name!r} is not in the graph."
        label = kg.relations.label(relation % kg.num_relations)
        if self.is_literal[entity] and not self.takes_literals[relation]:
            return f"{label!r} cannot apply to {name!r}, which is a literal: its {end} never is one."
        usual = Counter(t for i in index.heads(relation).tolist() for t in kg.entities.types.get(kg.entities[i], ()))
        listed = " or ".join(kind for kind, _ in usual.most_common(3)) + " or the like" * (len(usual) > 3)
        own = ", ".join(kg.entities.types[kg.entities[entity]])
        return f"{label!r} cannot apply to {name!r}, which is of type {own}: its {end} is always of type {listed}."


def _general_types(heads_by_type: Tensor, typed_heads: Tensor) -> Tensor:
    """``[K]``: the types that span different kinds of entity, and so say nothing of which kind a relation joins.

    They show in a relation whose heads and tails all have them, and each have other types, of which they share none.

    Args:
        heads_by_type: ``[2R, K]``, the heads of each relation and inverse that have each type.
        typed_heads: ``[2R]``, its heads that have any type.
    """
    of_heads, of_tails = (heads_by_type > 0).chunk(2)
    of_all_heads, of_all_tails = (heads_by_type == typed_heads[:, None]).chunk(2)
    shared = of_heads & of_tails
    shared_by_all = (~shared | (of_all_heads & of_all_tails)).all(1)
    ends_differ = (of_heads & ~shared).any(1) & (of_tails & ~shared).any(1)
    return shared[shared_by_all & ends_differ].any(0)
