"""The compiled loop of :func:`grounding.reach`."""

import numpy as np
from numpy import ndarray

from torch_kgcr.compiled import loop


@loop
def reach(
    index: tuple[ndarray, ndarray, ndarray, ndarray],
    kinds: int,
    bodies: ndarray,
    limit: int,
    rows: tuple[ndarray, ndarray, ndarray, ndarray, ndarray],
    first_row: int,
) -> ndarray:
    """Returns ``[3, M]``: each cell that a rule reaches, the rule, and the number of its paths."""
    (first_rows, keys, starts, tails), (head, first, count, skip_rel, skip_tail) = index, rows
    nodes, depth = len(first_rows) - 1, bodies.shape[1]
    # The paths of each length. Rules are sorted, so one starts from the paths that it shares with the last.
    entity = np.empty((depth + 1, limit), np.int64)
    parent, room = np.empty_like(entity), np.empty_like(entity)
    size, last_at = np.ones(depth + 1, np.int64), np.zeros(nodes, np.int64)
    out, filled = np.empty((3, 2**18 + limit), np.int64), 0
    for i in range(len(head)):
        entity[0, 0], room[0, 0] = head[i], limit
        for rule in range(first[i], first[i] + count[i]):
            level = 0
            while rule > first[i] and level < depth and bodies[rule - 1, level] == bodies[rule, level] >= 0:
                level += 1
            while level < depth and bodies[rule, level] >= 0:
                rel, made = bodies[rule, level], 0
                for path in range(size[level]):
                    end = entity[level, path]
                    row, stop = first_rows[end], first_rows[end + 1]
                    while stop - row > 1:
                        middle = (row + stop) >> 1
                        row, stop = (middle, stop) if keys[middle] <= end * kinds + rel else (row, middle)
                    if row == stop or keys[row] != end * kinds + rel:
                        continue
                    links = starts[row + 1] - starts[row]
                    taken = min(links, room[level, path])
                    share, shift = room[level, path] // taken, head[i] + end
                    for j in range(taken):
                        tail = tails[starts[row] + (j if taken == links else (j * links // taken + shift) % links)]
                        fresh, at = level > 0 or rel != skip_rel[i] or tail != skip_tail[i], path
                        for earlier in range(level, -1, -1):
                            fresh, at = fresh and entity[earlier, at] != tail, parent[earlier, at]
                        if fresh:
                            entity[level + 1, made], parent[level + 1, made], room[level + 1, made] = tail, path, share
                            made += 1
                level += 1
                size[level] = made
            if filled + size[level] > out.shape[1]:
                out = np.concatenate((out, np.empty_like(out)), axis=1)
            before = filled
            for path in range(size[level]):
                tail = entity[level, path]
                if last_at[tail] > before:
                    out[2, last_at[tail] - 1] += 1
                else:
                    out[0, filled], out[1, filled], out[2, filled] = (first_row + i) * nodes + tail, rule, 1
                    last_at[tail] = filled = filled + 1
    return out[:, :filled]
