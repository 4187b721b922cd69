"""Cutting one list of links into train, validation and test."""

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph.edges import triple_keys, triples_of
from torch_kgcr.graph.knowledge_graph import KnowledgeGraph
from torch_kgcr.graph.sparse import first_occurrences


class TooFewLinks(InputError):
    """A graph has too few links to hold any out."""


def random_split(kg: KnowledgeGraph, seed: int = 0) -> KnowledgeGraph:
    """Splits all links 80 / 10 / 10 at random, keeping every entity and relation in train.

    The held-out splits come out smaller where too many links are an entity's only one.
    """
    triples = triples_of(kg.full)
    total = triples.shape[1]
    order = torch.randperm(total, generator=torch.Generator().manual_seed(seed)).to(triples.device)
    head, rel, tail = triples[:, order]

    # In this order, the first link of each entity and relation stays in train.
    position = torch.arange(total, device=triples.device)
    first = position.new_full((kg.num_nodes + kg.num_relations,), total)
    for ids in (head, tail, rel + kg.num_nodes):
        first.scatter_reduce_(0, ids, position, "amin")
    free = position.new_ones(total + 1, dtype=torch.bool).index_fill_(0, first, False)[:-1]
    spare = order[free].flip(0)
    size = min(total // 10, len(spare) // 2)
    if size == 0:
        raise TooFewLinks(
            f"too few links to hold out: of {total:,}, only {len(spare):,} can go while every entity stays in train, "
            "and a split needs 10 links with 2 to spare; add links, or give a folder of train, valid and test files"
        )
    part = torch.zeros_like(position)
    part[spare[:size]], part[spare[size : 2 * size]] = 1, 2
    return kg.with_splits([triples[:, part == i] for i in range(3)])


def temporal_split(triples: Tensor, time: Tensor, entities: list[str], relations: list[str]) -> KnowledgeGraph:
    """Splits links 80 / 10 / 10 by time, as the ICEWS18+H graph was made (Gregucci et al. 2025).

    Each link keeps its earliest time. Entities and relations are numbered by first appearance in train, and held-out
    links with any that train lacks are dropped and counted.

    Args:
        triples: ``[3, E]``, in the order of the file, which breaks ties.
        time: ``[E]``, any numbers that sort as the times do.
        entities: The names of the entity ids.
        relations: The names of the relation ids.
    """
    triples = triples[:, time.argsort(stable=True)]
    triples = triples[:, first_occurrences(triple_keys(triples, len(entities), len(relations)))]
    total = triples.shape[1]
    parts = triples.tensor_split([total * 8 // 10, total * 9 // 10], dim=1)

    def by_appearance(ids: Tensor, names: list[str]) -> tuple[Tensor, list[str]]:
        seen = ids[first_occurrences(ids)]
        new = ids.new_full((len(names),), -1).index_copy_(0, seen, torch.arange(len(seen), device=ids.device))
        return new, [names[i] for i in seen.tolist()]

    entity, entities = by_appearance(parts[0][::2].T.flatten(), entities)
    relation, relations = by_appearance(parts[0][1], relations)
    splits = [torch.stack([entity[head], relation[rel], entity[tail]]) for head, rel, tail in parts]
    splits = [split[:, (split >= 0).all(0)] for split in splits]
    if min(split.shape[1] for split in splits) == 0:
        raise InputError(
            f"too few links to split by time: of {total:,}, no late ones join entities that were seen early"
        )
    kg = KnowledgeGraph.from_triples(splits, entities, relations)
    kg.dropped["duplicate_rows"] = len(time) - total
    kg.dropped["late_links_with_unseen_names"] = total - sum(split.shape[1] for split in splits)
    return kg
