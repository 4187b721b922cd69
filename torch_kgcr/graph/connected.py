"""The entities that share a tail with a head."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.graph.edges import check_ids, sizes_of, triples_of
from torch_kgcr.graph.sparse import expand, expand_in_pieces, offsets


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
    head, _, tail = triples_of(data)
    size, _ = sizes_of(data, num_relations=num_relations)
    head_index = torch.as_tensor(head_index, device=head.device).view(-1)
    for ids in (head_index, head, tail):
        check_ids(ids, size, "entity")

    def adjacency(source: Tensor, target: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        keep = torch.zeros(size, dtype=torch.bool, device=head.device).index_fill_(0, wanted, True)[source]
        pairs = (source[keep] * size + target[keep]).unique()
        return offsets(torch.bincount(pairs // size, minlength=size)), pairs % size

    starts, tails = adjacency(head, tail, head_index)
    position, link = expand(starts[head_index], starts.diff()[head_index])
    via = tails[link]
    starts, heads = adjacency(tail, head, via)
    found = [position[:0]]
    # Through hubs, paths far outnumber their pairs.
    for path, link in expand_in_pieces(starts[via], starts.diff()[via]):
        owner, other = position[path], heads[link]
        found.append((owner * size + other)[other != head_index[owner]].unique())
    pairs = torch.cat(found).unique()
    return torch.stack([pairs // size, pairs % size])
