"""Following the bodies of path rules through the index."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.compiled import arrays, can_compile, in_threads
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import expand, first_of_run, sized_pieces
from torch_kgcr.memory import fitting

MAX_PATHS = 1024
_PATH_BYTES = 256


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
        For each distinct find, row by row: ``row * num_nodes + tail``, the body, and the number of paths.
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
    parts, size = [row.new_empty(3, 0)], index.num_nodes
    for paths in _follow(index, bodies, _Paths.start(walks.head[row], limit), _Pairs(body, row, walks)):
        # The paths that died sort first, behind one more of their kind, and are counted as the first find.
        keys = F.pad((paths.pair * size + paths.entities[-1]).where(paths.room > 0, -1), (1, 0), value=-1)
        keys, count = keys.sort().values.unique_consecutive(return_counts=True)
        pair, tail = keys[1:] // size, keys[1:] % size
        parts.append(torch.stack([row[pair] * size + tail, body[pair], count[1:]]))
    cell, body, count = parts[-1] if len(parts) <= 2 else torch.cat(parts, dim=1)
    return cell, body, count


def groundings(index: TripleIndex, bodies: Tensor, walks: Walks, limit: int = MAX_PATHS) -> tuple[Tensor, Tensor]:
    """The paths of :func:`reach`, where each row has one body: their rows, and their ``[M, L + 1]`` entities.

    A short path repeats its last entity.
    """
    row = torch.arange(len(bodies), device=bodies.device)
    parts = [row.new_empty(0, bodies.shape[1] + 2)]
    for paths in _follow(index, bodies, _Paths.start(walks.head, limit), _Pairs(row, row, walks)):
        parts.append(torch.stack([paths.pair, *paths.entities], dim=1)[paths.room > 0])
    found = torch.cat(parts)
    return found[:, 0], found[:, 1:]


class _Pairs(NamedTuple):
    """Bodies to follow, each from one row of ``walks``."""

    body: Tensor
    row: Tensor
    walks: Walks


class _Paths(NamedTuple):
    """Paths under way, sorted by pair.

    Attributes:
        pair: The pair that each follows.
        entities: One tensor for each step so far.
        room: Its allowance. A path that broke a rule has 0, and so has no branches.
    """

    pair: Tensor
    entities: list[Tensor]
    room: Tensor

    @classmethod
    def start(cls, head: Tensor, limit: int) -> "_Paths":
        return cls(torch.arange(len(head), device=head.device), [head], torch.full_like(head, limit))


def _follow(index: TripleIndex, bodies: Tensor, paths: _Paths, pairs: _Pairs) -> Iterator[_Paths]:
    """Takes paths to the ends of their bodies, in pieces that fit the budget. A pair's paths stay in one piece."""
    level, (head, end) = len(paths.entities) - 1, (paths.entities[0], paths.entities[-1])
    if level == bodies.shape[1]:
        yield paths
        return
    if len(index.tails) == 0:
        return
    rel = bodies[:, level].take(pairs.body.take(paths.pair))
    start, count = index.span(end, rel.clamp(min=0))
    count = count.where(rel >= 0, 1)  # A path whose body has ended stays where it is.
    taken, size = count.minimum(paths.room), fitting(_PATH_BYTES, index.device)
    if (whole := int(taken.sum())) >= size:
        taken = torch.zeros_like(taken).index_add_(0, first_of_run(paths.pair), taken)
    for part, total in sized_pieces(taken, size, whole):
        path, link, room = branches(start[part], count[part], paths.room[part], head[part] + end[part], total)
        entities, ended = [earlier[part].take(path) for earlier in paths.entities], (rel[part] < 0).take(path)
        pair, tail = paths.pair[part].take(path), index.tails.take(link.clamp_(max=len(index.tails) - 1))
        tail = tail.where(~ended, entities[-1])
        kept = reduce(torch.logical_and, (earlier != tail for earlier in entities)) | ended
        if level == 0:
            row = pairs.row[pair]
            kept &= (rel[part][path] != pairs.walks.skip_rel[row]) | (tail != pairs.walks.skip_tail[row])
        del path, link
        yield from _follow(index, bodies, _Paths(pair, [*entities, tail], room.mul_(kept)), pairs)


def branches(
    start: Tensor, count: Tensor, room: Tensor, shift: Tensor, total: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """At most ``room`` evenly spaced positions of each range: the range, the position, and its share of the room.

    A caller who knows the ``total`` of the positions saves a host sync.
    """
    taken = count.minimum(room)
    owner, step = expand(torch.zeros_like(taken), taken, total)
    share, count = room // taken.clamp(min=1), count.take(owner)
    position = step.mul_(count).floor_divide_(taken.take(owner)).add_(shift.take(owner)).remainder_(count)
    return owner, position.add_(start.take(owner)), share.take(owner)
