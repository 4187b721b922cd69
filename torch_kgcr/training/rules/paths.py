"""Finding path rules, and counting how often they hold."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.graph.index import RelationIndex, TripleIndex
from torch_kgcr.graph.sparse import run_starts, span_of
from torch_kgcr.graph.syncs import positions, prune, tally, upload
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.rules.grounding import MAX_PATHS, Walks, branches, reach

UNSEEN = 5  # A confidence is true / (UNSEEN + predicted).
_CANDIDATES, _RULES = 1500, 600  # Of one relation.
_PREDICTIONS = 8000  # What the rules of a relation may predict for an average head, which bounds the time of a row.
_LEAST_CONFIDENCE = 1e-3
_PAIR_BYTES = 2**20  # The walks from both ends of one pair, and their meetings.


def relation_rules(
    index: TripleIndex, links: RelationIndex, relation: int, max_length: int, seed: int
) -> list[tuple[Tensor, Tensor]]:
    """The sorted bodies and the confidences of the rules of a relation, and then of its inverse."""
    generator = torch.Generator().manual_seed(hash((seed, relation)))
    effort = min(4000, max(256, 40_000 // index.num_relations))

    def some(values: Tensor, size: int) -> Tensor:
        return values[upload(torch.randperm(len(values), generator=generator, device="cpu")[:size], index.device)]

    own = slice(*links.starts[relation : relation + 2].tolist())
    pairs = torch.stack([links.heads[own], links.tails[own]], dim=1)
    bodies = _candidates(index, some(pairs, effort), relation, max_length)
    length = (bodies >= 0).sum(1, keepdim=True)
    place = length - 1 - torch.arange(max_length, device=index.device)
    backwards = index.invert(bodies.gather(1, place.clamp(min=0))).where(place >= 0, -1)
    found = []
    for rel, heads, table in (
        (relation, pairs[:, 0], bodies),
        (relation + index.num_relations, pairs[:, 1], backwards),
    ):
        heads, table = some(heads.unique(), 2 * effort), table[codes(table, index).argsort()]
        if len(heads) > effort // 4:  # A first look, at few heads and few paths, spares counting most of the bad ones.
            true, predicted = counts(index, table, heads[: effort // 8], rel, MAX_PATHS // 8)
            table = table[_affordable((true + 0.1) / (UNSEEN + predicted), predicted / (effort // 8), 3 * _RULES // 2)]
        true, predicted = counts(index, table, heads, rel, MAX_PATHS)
        confidence = true / (UNSEEN + predicted) * (true >= 2)
        kept = _affordable(confidence, predicted / max(1, len(heads)), _RULES) & (confidence >= _LEAST_CONFIDENCE)
        (kept,) = positions(kept)
        found.append((table[kept], confidence[kept]))
    return found


def codes(bodies: Tensor, index: TripleIndex) -> Tensor:
    """One integer a body, ordered as the bodies are."""
    return ((bodies + 1) * _digits(bodies.shape[1], index)).sum(1)


def _digits(length: int, index: TripleIndex) -> Tensor:
    return (2 * index.num_relations + 1) ** torch.arange(length - 1, -1, -1, device=index.device)


def counts(index: TripleIndex, bodies: Tensor, heads: Tensor, rel: int, limit: int) -> tuple[Tensor, Tensor]:
    """For each body, the distinct pairs that it joins from these heads: those that are links of ``rel``, and all."""
    totals = heads.new_zeros(2 * len(bodies))
    for rows in chunks(len(heads), fitting(index.num_nodes + 16 * len(bodies) * limit, index.device, on_cpu=64)):
        head = heads[rows]
        cell, body, _ = reach(
            index, bodies, Walks.of(head, torch.zeros_like(head), torch.full_like(head, len(bodies))), limit
        )
        true = torch.zeros(len(head), index.num_nodes, dtype=torch.bool, device=index.device)
        true[index.lookup(head, torch.full_like(head, rel))] = true.new_ones(())
        totals += tally(true.take(cell).long().add_(body, alpha=2), len(totals))
    return totals[1::2], totals[1::2] + totals[::2]


def _affordable(confidence: Tensor, cost: Tensor, most: int) -> Tensor:
    """A mask of the most confident rules, as far as their predictions fit the allowance."""
    order = confidence.argsort(descending=True, stable=True)[:most]
    return torch.zeros_like(confidence, dtype=torch.bool).scatter_(0, order, cost[order].cumsum(0) <= _PREDICTIONS)


def _candidates(index: TripleIndex, pairs: Tensor, relation: int, max_length: int) -> Tensor:
    """The bodies that join most of these ``[S, 2]`` pairs, found by walking from both ends until the walks meet."""
    found = [pairs.new_empty(0)]
    for part in chunks(len(pairs), fitting(_PAIR_BYTES, index.device, on_cpu=256)):
        outward = _walks(index, pairs[part, 0], (max_length + 1) // 2)
        inward = _walks(index, pairs[part, 1], max_length // 2)
        for length in range(1, max_length + 1):
            (pair, entities, relations), back = outward[(length + 1) // 2], inward[length // 2]
            keys, order = (back[0] * index.num_nodes + back[1][:, -1]).sort(stable=True)
            start, count = span_of(keys, pair * index.num_nodes + entities[:, -1])
            left, right, _ = branches(start, count, torch.full_like(count, 16), pair + part.start)
            right = order[right]
            simple = (entities[left, :-1, None] != back[1][right, None, :-1]).flatten(1).all(1)
            kept = prune(simple)
            left, right, simple = left[kept], right[kept], simple[kept]
            bodies = torch.cat([relations[left], index.invert(back[2][right].flip(1))], dim=1)
            code, order = (
                codes(F.pad(bodies, (0, max_length - length), value=-1), index).where(simple, 0).sort(stable=True)
            )
            pair = pair[left][order]
            is_new = run_starts(code) | (pair != pair.roll(1))  # A body counts once for each pair that it joins.
            found.append(code[is_new & (code > 0)])
    code, support = torch.cat(found).unique(return_counts=True)
    bodies = code[:, None] // _digits(max_length, index) % (2 * index.num_relations + 1) - 1
    length = (bodies >= 0).sum(1)
    (useful,) = positions((support >= 2) & ((length > 1) | (bodies[:, 0] != relation)))
    # A long body joins many pairs by chance.
    return bodies[useful][(support / 4.0**length)[useful].argsort(descending=True, stable=True)[:_CANDIDATES]]


def _walks(index: TripleIndex, ends: Tensor, length: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each length from 0, paths along any links: the end that each starts from, its entities and its relations."""
    levels = [(torch.arange(len(ends), device=ends.device), ends[:, None], ends.new_empty(len(ends), 0))]
    room = torch.full_like(ends, MAX_PATHS)
    for _ in range(length):
        origin, entities, relations = levels[-1]
        path, link, room = branches(*index.links_of(entities[:, -1]), room, entities.sum(1))
        (fresh,) = positions((entities[path] != index.tails[link, None]).all(1))
        path, link, room = path[fresh], link[fresh], room[fresh]
        entities = torch.cat([entities[path], index.tails[link, None]], dim=1)
        levels.append((origin[path], entities, torch.cat([relations[path], index.relation_of(link)[:, None]], dim=1)))
    return levels
