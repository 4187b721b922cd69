"""The compiled loop of :func:`connected.connected`. A set of entities is a list of 64-bit words and their places."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import ndarray

from torch_kgcr.compiled import loop

_ONE = np.uint64(1)


@loop
def _lists(source: ndarray, target: ndarray, wanted: ndarray) -> tuple[ndarray, ndarray]:
    """Where the targets of each ``wanted`` source start, and the targets."""
    links, size = np.empty(len(source) + 1, np.uint32), 0
    for link in range(len(source)):
        links[size] = link
        size += wanted[np.uint64(source[link])]
    starts, targets = np.zeros(len(wanted) + 2, np.uint32), np.empty(size, np.uint32)
    for link in links[:size]:
        starts[np.uint64(source[link] + 2)] += 1
    total = 0
    for i in range(len(starts)):
        starts[i] = total = total + starts[i]
    for link in links[:size]:
        slot = np.uint64(source[link] + 1)
        targets[starts[slot]] = target[link]
        starts[slot] += 1
    return starts, targets


@loop
def sets(head: ndarray, tail: ndarray, asked: ndarray, nodes: int) -> tuple[ndarray, ndarray, ndarray, int]:
    """The connected set of each ``asked`` head: where its words end, their places and bits, and the bits set in all."""
    wanted = np.zeros(nodes, np.bool_)
    for entity in asked:
        wanted[entity] = True
    tail_starts, tails = _lists(head, tail, wanted)
    wanted[:] = False
    for entity in tails:
        wanted[entity] = True
    starts, places = _lists(tail, head, wanted)

    # The heads of each tail become words, in place. Those of a hub shrink up to 64 times.
    words, met = np.zeros(nodes // 64 + 1, np.uint64), np.empty(nodes // 64 + 2, np.uint32)
    bits, stops = np.empty(len(places), np.uint64), np.empty(nodes, np.uint32)
    for via in tails:
        if wanted[via]:
            wanted[via], size = False, 0
            for other in places[starts[via] : starts[via + 1]]:
                met[size] = place = np.uint32(other >> 6)
                size += words[place] == 0
                words[place] |= _ONE << np.uint64(other & 63)
            for j in range(size):
                places[starts[via] + j], bits[starts[via] + j], words[met[j]] = met[j], words[met[j]], 0
            stops[via] = starts[via] + size

    room = 0
    for entity in asked:
        most = 0
        for via in tails[tail_starts[entity] : tail_starts[entity + 1]]:
            most += stops[via] - starts[via]
        room += min(most, len(words))
    ends, out_places, out_bits = np.empty(len(asked), np.int64), np.empty(room, np.uint32), np.empty(room, np.uint64)
    used, filled, total = np.zeros(len(words) // 64 + 1, np.uint64), 0, 0  # A bit for each word that is not 0.
    for i in range(len(asked)):
        for via in tails[tail_starts[asked[i]] : tail_starts[asked[i] + 1]]:
            for entry in range(starts[via], stops[via]):
                place = places[np.uint64(entry)]
                words[place] |= bits[np.uint64(entry)]
                used[np.uint32(place >> 6)] |= _ONE << np.uint64(place & 63)
        words[asked[i] >> 6] &= ~(_ONE << np.uint64(asked[i] & 63))
        for block in range(len(used)):
            left, used[block] = used[block], 0
            while left:
                at = 64 * block + np.int64(trailing_zeros(left))
                left &= left - _ONE
                out_places[filled], out_bits[filled], word, words[at] = at, words[at], words[at], 0
                filled += 1
                while word:
                    word &= word - _ONE
                    total += 1
        ends[i] = filled
    return ends, out_places, out_bits, total


@loop
def unpack(out: ndarray, ends: ndarray, places: ndarray, bits: ndarray) -> None:
    """Fills the ``[2, M]`` ``out`` with the number of each set, and its entities."""
    entities, entry, filled = out[1], 0, 0
    for i in range(len(ends)):
        first = filled
        while entry < ends[i]:
            word, base = bits[entry], 64 * np.int64(places[entry])
            while word:
                entities[np.uint64(filled)] = base + np.int64(trailing_zeros(word))
                word &= word - _ONE
                filled += 1
            entry += 1
        out[0, first:filled] = i
