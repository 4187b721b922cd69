"""Following the bodies of path rules through the index."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import expand, pieces
from torch_kgcr.memory import fitting
from torch_kgcr.nn.compiled import arrays, can_compile, in_threads

MAX_PATHS = 1024


class Walks(NamedTuple):
    """Where to follow which bodies.

    Attributes:
        head: ``[B]``: the entity that each row starts from.
        first: ``[B]``: its first body.
        count: ``[B]``: how many bodies it follows.
        skip_rel: ``[B]``: the relation of one link out of the head that it must not take, or -1.
        skip_tail: ``[B]``: that link's tail.
    """

    head: Tensor
    first: Tensor
    count: Tensor  # type: ignore[assignment]
    skip_rel: Tensor
    skip_tail: Tensor

    @classmethod
    def of(cls, head: Tensor, first: Tensor, count: Tensor) -> "Walks":
        """Walks that may take every link."""
        return cls(head, first, count, torch.full_like(head, -1), head)


def reach(index: TripleIndex, bodies: Tensor, walks: Walks, limit: int = MAX_PATHS) -> tuple[Tensor, Tensor, Tensor]:
    """Where each body leads from each head, by paths that visit no entity twice.

    A body has at most ``limit`` paths from a head. A path that branches shares its allowance among the branches, and
    where that is too small it takes evenly spaced ones. So a hub costs little, and the result is the same every time.

    Args:
        index: The links.
        bodies: ``[P, L]`` relations, padded with -1.
        walks: The rows.
        limit: The allowance.

    Returns:
        For each distinct find: ``row * num_nodes + tail``, the body, and the number of paths.
    """
    if can_compile(bodies):
        from torch_kgcr.nn.predictors.rules import kernel  # numba takes a second to load.

        links = tuple(arrays(index.first_rows.cpu(), index.keys, index.offsets, index.tails))
        table, *rows = arrays(bodies, *walks)

        def found_in(part: slice) -> Tensor:
            own = tuple(column[part] for column in rows)
            return torch.from_numpy(kernel.reach(links, 2 * index.num_relations, table, limit, own, part.start))

        parts = in_threads(found_in, len(walks.head), 8)
        cell, body, paths = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return cell, body, paths
    row, body = expand(walks.first, walks.count)
    parts = [row.new_empty(3, 0)]
    for part in pieces(torch.full_like(row, limit), fitting(64 * bodies.shape[1])):
        pair, entities = groundings(index, bodies[body[part]], Walks(*(ids[row[part]] for ids in walks)), limit)
        keys, paths = (pair * index.num_nodes + entities[:, -1]).unique(return_counts=True)
        pair, tail = keys // index.num_nodes + part.start, keys % index.num_nodes
        parts.append(torch.stack([row[pair] * index.num_nodes + tail, body[pair], paths]))
    cell, body, paths = torch.cat(parts, dim=1)
    return cell, body, paths


def groundings(index: TripleIndex, bodies: Tensor, walks: Walks, limit: int = MAX_PATHS) -> tuple[Tensor, Tensor]:
    """The paths of :func:`reach`, where each row has one body: their rows, and their ``[M, L + 1]`` entities.

    A short path repeats its last entity.
    """
    row, entities = torch.arange(len(bodies), device=bodies.device), walks.head[:, None]
    room = torch.full_like(row, limit)
    for level, relations in enumerate(bodies.T):
        end, rel = entities[:, -1], relations[row]
        start, count = index.span(end, rel.clamp(min=0))
        path, link, room = branches(start, count.where(rel >= 0, 1), room, entities[:, 0] + end)
        ended, row, entities = rel[path] < 0, row[path], entities[path]
        tail = entities[:, -1].masked_scatter(~ended, index.tails[link[~ended]])
        kept = (entities != tail[:, None]).all(1) | ended
        if level == 0:
            kept &= (relations[row] != walks.skip_rel[row]) | (tail != walks.skip_tail[row])
        row, entities, room = row[kept], torch.cat([entities, tail[:, None]], dim=1)[kept], room[kept]
    return row, entities


def branches(start: Tensor, count: Tensor, room: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """At most ``room`` evenly spaced positions of each range: the range, the position, and its share of the room."""
    taken = count.minimum(room)
    owner, step = expand(torch.zeros_like(taken), taken)
    count, taken = count[owner], taken[owner]
    return owner, start[owner] + (step * count // taken + shift[owner]) % count, room[owner] // taken
