"""Cutting one list of links into train, validation and test."""

import numpy as np
import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph.edges import triple_keys, triples_of
from torch_kgcr.graph.knowledge_graph import KnowledgeGraph
from torch_kgcr.graph.mirrors import mirror_pairs, spread_least
from torch_kgcr.graph.sparse import first_occurrences, run_starts

_RANGE = 2**62
_LARGEST_TIE = 0.01  # A cut by time goes through links of one time only if they are at most this share of all.


class TooFewLinks(InputError):
    """A graph has too few links to hold any out."""


def random_split(kg: KnowledgeGraph, seed: int = 0) -> KnowledgeGraph:
    """Splits all links about 80 / 10 / 10, by a hash of their names.

    A link's split therefore depends neither on the order of the links nor, with few exceptions, on which others there
    are. A link stays with its mirrors (see :meth:`KnowledgeGraph.mirrored`), and every entity and relation keeps a
    link in train. So do all links that give a type or a display name.

    Args:
        kg: The graph. Its own splits are pooled.
        seed: The random seed of the hash.

    Returns:
        A graph with the same ids. Its held-out splits come out smaller where many links are an entity's only one.
    """
    triples = triples_of(kg.full)
    draw, owners = _draws(kg, triples, seed), (triples[0], triples[2], triples[1] + kg.num_nodes)

    # Test links come from the low end of the range and validation links from the high end. Of each entity's and each
    # relation's links, the one nearest the middle stays in train, with its mirrors, which share its draw.
    margin = draw.minimum(_RANGE - draw)
    widest = margin.new_zeros(kg.num_nodes + kg.num_relations)
    for ids in owners:
        widest.scatter_reduce_(0, ids, margin, "amax")
    descriptive = torch.isin(triples[1], triples.new_tensor(kg.relations.ids_of(kg.descriptive, -1)))
    spare = ~torch.isin(margin, widest[widest > 0]) & ~descriptive
    if len(draw) < 10 or len(first := margin[spare].unique()) < 2:
        raise TooFewLinks(
            f"too few links to hold out: of {len(draw):,}, only {int(spare.sum()):,} can go while every entity stays "
            "in train, and a split needs 10 links with 2 to spare; add links, or give train, valid and test files"
        )
    test, val = (spare & (margin < _RANGE // 10) & side for side in (draw < _RANGE // 2, draw >= _RANGE // 2))
    if not (test.any() and val.any()):  # So few links that chance left a split empty.
        test, val = (spare & (margin == least) for least in first[:2])
    kg = kg.with_splits(triples[:, mask] for mask in (~(val | test), val, test))
    kg.imitate_split = False  # That a mirror is never held out alone says nothing about which links are missing.
    return kg


def _draws(kg: KnowledgeGraph, triples: Tensor, seed: int) -> Tensor:
    """A number under ``_RANGE`` for each link, which the names of the link decide, and which its mirrors share."""
    from pandas.util import hash_array

    entity, relation = (
        hash_array(np.array(names.names, dtype=object), hash_key=f"{seed % 2**64:016x}", categorize=False)
        for names in (kg.entities, kg.relations)
    )
    head, rel, tail = triples.cpu().numpy()
    # Mirrors take the hash of the first of their relations. It is hashed again, since the least of several is small.
    first = torch.from_numpy((relation[rel] >> np.uint64(2)).astype(np.int64)).to(triples.device)
    first = spread_least(first, mirror_pairs(triples, kg.num_nodes, kg.num_relations))
    mixed = hash_array(hash_array(entity[head] + entity[tail]) ^ first.cpu().numpy().astype(np.uint64))
    return torch.from_numpy((mixed >> np.uint64(2)).astype(np.int64)).to(triples.device)


def temporal_split(triples: Tensor, time: Tensor, entities: list[str], relations: list[str]) -> KnowledgeGraph:
    """Splits links 80 / 10 / 10 by time, as the ICEWS18+H graph was made (Gregucci et al. 2025).

    Each link keeps its earliest time. A cut that would part more than 1% of the links from others of the same time
    moves to the nearest change of time.

    Args:
        triples: ``[3, E]``, in the order of the file, which breaks smaller ties.
        time: ``[E]``, any numbers that sort as the times do.
        entities: The names of the entity ids.
        relations: The names of the relation ids.

    Returns:
        A graph whose names are numbered by first appearance in train. Held-out links with a name that train lacks are
        dropped, and counted in its ``dropped``.
    """
    time, order = time.sort(stable=True)
    first = first_occurrences(triple_keys(triples[:, order], len(entities), len(relations)))
    triples, total = triples[:, order[first]], int(first.sum())
    parts = triples.tensor_split(_cuts(time[first]), dim=1)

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


def _cuts(time: Tensor) -> list[int]:
    """Where the validation links and the test links start among sorted times."""
    changes = run_starts(time).nonzero()[1:, 0]
    if len(changes) < 2:
        raise InputError(
            f"the links have only {len(changes) + 1} distinct time{'s' * len(changes)}, and a split by time needs 3; "
            "name a finer time column with --columns HEAD,RELATION,TAIL,TIME, or leave out --temporal"
        )
    cuts: list[int] = []
    for cut, allowed in ((len(time) * 8 // 10, changes[:-1]), (len(time) * 9 // 10, changes)):
        allowed = allowed[allowed > max(cuts, default=0)]
        if (time == time[cut]).sum() > _LARGEST_TIE * len(time) or cut <= max(cuts, default=0):
            cut = int(allowed[(allowed - cut).abs().argmin()])
        cuts.append(cut)
    return cuts
