"""The entities that share a tail with a head."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.compiled import arrays, can_compile
from torch_kgcr.graph.edges import check_all_ids, ends_of, sizes_of
from torch_kgcr.graph.sparse import expand, expand_in_pieces, offsets, run_starts
from torch_kgcr.graph.syncs import distinct, positions, tally
from torch_kgcr.memory import fitting

_PAIRS_PER_PATH = 32  # Up to this ratio, marking the paths' ends in a table is quicker than sorting them.


def connected(data: Data, head_index: Tensor, *, num_relations: int | None = None) -> Tensor:
    r"""The entities that share a tail with each head, under any relations.

    It is Eq. 23 of `Cui and Zhang (2024) <https://doi.org/10.1609/aaai.v38i8.28675>`_:

    .. math:: \{h_i \ne h \mid \exists r_1, r_2, t: (h, r_1, t) \in G \land (h_i, r_2, t) \in G\}

    Args:
        data: The graph. Only the edges it holds count, in the direction it holds them.
        head_index: The heads, ``[B]``.
        num_relations: Accepted as everywhere else. The result does not depend on relations.

    Returns:
        ``[2, M]``, sorted: a position in ``head_index``, and an entity connected to that head.

    Example:
        >>> data = Data(edge_index=torch.tensor([[0, 1], [2, 2]]), edge_type=torch.tensor([0, 1]), num_nodes=3)
        >>> connected(data, torch.tensor([0])).tolist()
        [[0], [1]]
    """
    head, tail = ends_of(data)
    size, _ = sizes_of(data, num_relations=num_relations or 1)  # Counting the relations would cost a pass.
    head_index = torch.as_tensor(head_index, device=head.device).view(-1)
    check_all_ids([(ids, size, "entity") for ids in (head_index, head, tail)])
    if not can_compile(head):
        return _by_tensors(head, tail, head_index, size)
    from torch_kgcr.graph import connected_kernel  # numba takes a second to load.

    *words, total = connected_kernel.sets(*arrays(head, tail, head_index.long()), size)
    pairs = np.empty((2, total), np.int64)
    connected_kernel.unpack(pairs, *words)
    return torch.from_numpy(pairs)


def _by_tensors(head: Tensor, tail: Tensor, head_index: Tensor, size: int) -> Tensor:
    from_heads = tally(head_index, size)[head] > 0
    to_their_tails = torch.zeros(size, dtype=torch.long, device=head.device).index_add_(0, tail, from_heads.long()) > 0
    first, second = positions(from_heads, to_their_tails[tail])
    starts, tails = _adjacency(head[first], tail[first], size)
    position, link = expand(starts[head_index], starts.diff()[head_index])
    via = tails[link]
    starts, heads = _adjacency(tail[second], head[second], size)

    count = starts.diff()[via]
    num_paths, num_pairs = int(count.sum()), len(head_index) * size
    own = torch.arange(len(head_index), device=head.device) * size + head_index
    base, pieces = position * size, expand_in_pieces(starts[via], count, num_paths)
    paths = (base.index_select(0, path).add_(heads.index_select(0, link)) for path, link in pieces)
    if num_pairs <= min(_PAIRS_PER_PATH * num_paths, fitting(4, head.device)):
        reached = torch.zeros(num_pairs, dtype=torch.bool, device=head.device)
        for keys in paths:
            reached.index_fill_(0, keys, True)
        return reached.index_fill_(0, own, False).view(len(head_index), size).nonzero().T.contiguous()
    # Through hubs, paths far outnumber their pairs, so each piece is reduced by itself.
    parts = [keys if len(keys) == num_paths else keys.unique() for keys in paths]
    pairs = torch.cat([own[:0], *parts]).sort().values
    pairs = pairs[run_starts(pairs) & (pairs != own[pairs // size])]
    return torch.stack([pairs // size, pairs % size])


def _adjacency(source: Tensor, target: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Where the targets of each source start, and the targets."""
    pairs = distinct(source * size + target)[0]
    return offsets(tally(pairs // size, size)), pairs % size
