"""The compiled loops of CompilE. Each is described at its tensor version."""

import numpy as np
from numpy import ndarray

from torch_kgcr.compiled import loop, summing_loop


@loop
def shared_neighbors(
    keys: ndarray, known: ndarray, facts: ndarray, key: ndarray, draws: ndarray, turns: ndarray, most: int
) -> tuple[ndarray, ndarray]:
    """The ``[3, B, 1 + K]`` facts and neighbours of :class:`neighbors.SharedNeighbors`, and its mask."""
    slots = draws.shape[1]
    parts, mask = np.empty((3, len(key), slots), np.int64), np.zeros((len(key), slots - 1), np.bool_)
    for i in range(len(key)):
        for part in range(3):
            parts[part, i] = facts[part, i]
        start, stop = 0, len(keys)
        while start < stop:
            middle = (start + stop) >> 1
            start, stop = (middle + 1, stop) if keys[middle] < key[i] else (start, middle)
        end, stop = start, min(len(keys), start + most + 1)
        while end < stop:
            middle = (end + stop) >> 1
            end, stop = (middle + 1, stop) if keys[middle] == key[i] else (end, middle)
        count, found = end - start, 0
        stretches = min(count, slots)
        for slot in range(stretches if count <= most else 0):
            low, high = slot * count // stretches, (slot + 1) * count // stretches
            at = start + (low + draws[i, slot] % (high - low) + turns[i, 0] % count) % count
            is_own = known[0, at] == facts[0, i] and known[1, at] == facts[1, i] and known[2, at] == facts[2, i]
            if not is_own and found < slots - 1:
                mask[i, found] = True
                found += 1
                for part in range(3):
                    parts[part, i, found] = known[part, at]
    return parts, mask


@loop
def number(ids: ndarray, sizes: ndarray, compares: ndarray, bound: int) -> ndarray:
    """Returns the distinct ones among the ``[M, B, 1 + K]`` ``ids`` in use, and replaces those by their positions."""
    position, distinct, found = np.zeros(bound, np.int32), np.zeros(ids.size + 1, np.int64), 0
    for mode in range(len(ids)):
        for i in range(ids.shape[1] if compares[mode] else 0):
            for j in range(sizes[mode, i] + 1 if sizes[mode, i] else 0):
                own = ids[mode, i, j]
                if position[own] == 0:
                    distinct[found] = own
                    position[own] = found = found + 1
                ids[mode, i, j] = position[own] - 1
    return distinct[: max(1, found)]


@summing_loop
def mean_risk(table: ndarray, grads: ndarray, rows: ndarray, sizes: ndarray, ridge: float, epsilon: float) -> float:
    """The mean of :func:`risk.relative_residual` over the facts where it is defined.

    Args:
        table: ``[T, d]`` real or complex factors.
        grads: The same. The mean's gradient is added to it.
        rows: ``[P, B, 1 + K]``: the rows of ``table`` whose product is the vector of each fact and each neighbour.
        sizes: ``[B]``: how many neighbours each fact has.
        ridge: The relative ridge.
        epsilon: The length under which a vector counts as zero.
    """
    parts, slots, width = len(rows), rows.shape[2], table.shape[1]
    vectors, pulls = np.empty((slots, width), table.dtype), np.empty((2, width), table.dtype)
    reals, real_pulls = vectors.view(table.real.dtype), pulls.view(table.real.dtype)
    gram, weights = np.empty((slots, slots)), np.empty(slots)
    residual, real = np.empty_like(reals[0]), reals.dtype.type

    def multiply(i: int, j: int) -> None:
        vector, factor = vectors[j], table[rows[0, i, j]]
        for k in range(width):
            vector[k] = factor[k]
        for part in range(1, parts):
            factor = table[rows[part, i, j]]
            for k in range(width):
                vector[k] *= factor[k]

    def dot(left: ndarray, right: ndarray) -> float:
        product = real(0)
        for k in range(len(left)):
            product += left[k] * right[k]
        return product

    lengths, defined, mean = np.zeros(len(sizes)), 0, 0.0
    for i in range(len(sizes)):
        if sizes[i]:
            multiply(i, 0)
            lengths[i] = np.sqrt(dot(reals[0], reals[0]))
            defined += lengths[i] > epsilon
    for i in range(len(sizes)):
        size, length = sizes[i] + 1, lengths[i]
        if not length > epsilon:
            continue
        for j in range(size):
            multiply(i, j)
            for other in range(j + 1):
                gram[j, other] = dot(reals[j], reals[other])

        # Gaussian elimination on the lower triangle. Column 0 is the right-hand side.
        largest = 0.0
        for j in range(1, size):
            largest = max(largest, gram[j, j])
        for j in range(1, size):
            gram[j, j] += max(ridge * largest, 1e-100)
            for below in range(j + 1, size):
                share = gram[below, j] / gram[j, j]
                gram[below, 0] -= share * gram[j, 0]
                for other in range(j + 1, below + 1):
                    gram[below, other] -= share * gram[other, j]
        weights[0] = 1
        for j in range(size - 1, 0, -1):
            weights[j] = -gram[j, 0]
            for below in range(j + 1, size):
                weights[j] -= gram[below, j] * weights[below]
            weights[j] /= gram[j, j]

        residual[:] = 0
        for j in range(size):
            weight = real(weights[j])
            for k in range(len(residual)):
                residual[k] += weight * reals[j, k]
        distance = np.sqrt(dot(residual, residual))
        mean += distance / length / defined

        for j in range(size if distance > 0 else 0):
            along = real(weights[j] / (distance * length * defined))
            against = real(distance / (length**3 * defined) if j == 0 else 0)
            for k in range(len(residual)):
                real_pulls[0, k] = along * residual[k] - against * reals[0, k]
            for part in range(parts):
                pull, grad = pulls[0], grads[rows[part, i, j]]
                for other in range(parts):
                    if other != part:
                        factor = table[rows[other, i, j]]
                        for k in range(width):
                            pulls[1, k] = pull[k] * factor[k].conjugate()
                        pull = pulls[1]
                for k in range(width):
                    grad[k] += pull[k]
    return mean
