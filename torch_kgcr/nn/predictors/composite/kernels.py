"""The compiled loops of the composite predictor. Each is described at its tensor version."""

from heapq import heapreplace

import numpy as np
from numpy import ndarray

from torch_kgcr.compiled import loop


@loop
def nearest(out: ndarray, heads: ndarray, profiles: tuple[ndarray, ...], most_members: int) -> None:
    """Fills ``out`` as :func:`neighbors.nearest` says."""
    starts, features, member_starts, members, weight, _, shortness = profiles
    nodes = len(shortness)
    product, met = np.zeros(nodes, np.int32), np.zeros(nodes + 1, np.uint32)
    for i in range(len(heads)):
        head, size = heads[i], 0
        product[head] = 1  # So the head never counts as met.
        for feature in features[starts[head] : starts[head + 1]]:
            first, end = member_starts[feature], member_starts[feature + 1]
            stride = max(1, -((first - end) // most_members))
            for position in range(first + head % stride, end, stride):
                met[size] = other = np.uint32(members[np.uint64(position)])
                size += product[other] == 0
                product[other] += weight[feature]
        product[head], best = 0, [-1] * out.shape[1]
        for other in met[:size]:
            key = product[other] * shortness[other] * nodes + nodes - 1 - other
            product[other] = 0
            if key > best[0]:
                heapreplace(best, key)
        size = 0
        for key in best:
            if key >= 0:
                out[i, size] = nodes - 1 - key % nodes
                size += 1


@loop
def gram(out: ndarray, groups: ndarray, profiles: tuple[ndarray, ...]) -> None:
    """Adds to ``out`` what :func:`neighbors.gram` says."""
    starts, features, _, _, weight, _, _ = profiles
    last = np.zeros(len(weight), np.uint32)  # The entries of a feature are a linked list, which ends at entry 0.
    vector = np.zeros(groups.shape[1], np.float32)
    for i, group in enumerate(groups):
        entries = 1
        for entity in group:
            entries += starts[entity + 1] - starts[entity] if entity >= 0 else 0
        before, place = np.zeros(entries, np.uint32), np.empty(entries, np.uint32)
        seen, size, entry = np.empty(entries, np.uint32), 0, 0
        for j, entity in enumerate(group):
            for position in range(starts[entity], starts[entity + 1] if entity >= 0 else 0):
                entry += 1
                seen[size] = feature = np.uint32(features[np.uint64(position)])
                size += last[feature] == 0
                before[entry], place[entry], last[feature] = last[feature], j, entry
        products, having = out[i], np.empty(len(group), np.uint32)
        for feature in seen[:size]:
            count, at, value = 0, last[feature], np.float32(weight[feature])
            while at:
                having[count], at = place[at], before[at]
                count += 1
            last[feature] = 0
            if count < 16:
                for a in range(1, count):
                    for b in range(a):
                        products[having[b], having[a]] += value
                continue
            for j in having[:count][::-1]:  # Adding whole rows is quicker for a feature that many have.
                row = products[j]
                for k in range(len(vector)):
                    row[k] += vector[k]
                vector[j] = value
            vector[:] = 0


@loop
def add_terms(
    out: ndarray, row: ndarray, start: ndarray, count: ndarray, factor: ndarray, columns: ndarray, values: ndarray
) -> None:
    """Adds to ``out`` what :class:`sums.Terms` says. Empty ``values`` stand for ones."""
    for i in range(len(row)):
        target, own = out[row[i]], columns[start[i] : start[i] + count[i]]
        if len(values):
            scaled = values[start[i] : start[i] + count[i]]
            for j in range(len(own)):
                target[np.uint64(own[j])] += factor[i] * scaled[j]
        else:
            for column in own:
                target[np.uint64(column)] += factor[i]
