"""The sparse vectors that describe entities by their links."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import expand, offsets
from torch_kgcr.graph.syncs import tally

UNIT = 1024  # Weights are whole numbers of this fraction, so a sum is the same in any order and on any device.
_LESSER = 0.3  # The weight of a neighbour or a relation, where that of a link is 1.
_RARITY = 0.25  # A weight is divided by this power of the number of entities that have its feature.


class Profiles(NamedTuple):
    """Which entity has which feature. A feature is a ``(relation, tail)``, a neighbour or a relation.

    An entity is its own neighbour. The inner product of two entities is the total weight of the features that they
    share, so a feature of one entity alone counts only in ``square``.

    Attributes:
        starts: ``[N + 1]``: where each entity's features start in ``features``.
        features: The features of one entity after another.
        member_starts: ``[F + 1]``: where each feature's entities start in ``members``.
        members: The entities of one feature after another. A relation connects nobody, so it has none here.
        weight: ``[F]``: the square of each feature's coordinate, times ``UNIT``.
        square: ``[N]``: the squared length of each entity's vector, times ``UNIT``.
        shortness: ``[N]``: a whole number in inverse proportion to each length.
    """

    starts: Tensor
    features: Tensor
    member_starts: Tensor
    members: Tensor
    weight: Tensor
    square: Tensor
    shortness: Tensor

    @classmethod
    def of(cls, index: TripleIndex) -> "Profiles":
        """The profiles of a graph's entities, from its links in both directions."""
        nodes, rows, relations = index.num_nodes, len(index.keys), 2 * index.num_relations
        head, _, tail = index.triples()
        every = torch.arange(nodes, device=index.device)
        pairs = torch.cat([head * nodes + tail, every * nodes + every]).unique()
        row_head, row_rel = index.split_key(index.keys)

        # The entities with the link (r, t) are the tails of the row (t, r⁻¹), so that row's number is the feature's.
        row = torch.repeat_interleave(index.offsets.diff(), output_size=len(tail))
        feature = torch.cat([row, rows + pairs // nodes, rows + nodes + row_rel])
        entity = torch.cat([tail, pairs % nodes, row_head])

        count = tally(feature, rows + nodes + relations)
        weight = UNIT * count.clamp(min=1).cpu().double() ** -_RARITY
        weight[rows:] *= _LESSER
        weight = weight.ceil().long().to(index.device)
        square = torch.zeros_like(every).index_add_(0, entity, weight[feature])

        is_shared = count[feature] > 1
        feature, entity = feature[is_shared], entity[is_shared]
        count *= count > 1
        count[rows + nodes :] = 0
        return cls(
            starts=offsets(tally(entity, nodes)),
            features=feature[entity.argsort(stable=True)].int(),
            member_starts=offsets(count),
            members=entity[feature < rows + nodes].int(),
            weight=weight.int(),
            square=square,
            shortness=(2**16 * square.cpu().double().rsqrt()).ceil().long().to(index.device),
        )

    def features_of(self, entities: Tensor) -> tuple[Tensor, Tensor]:
        """For each feature of some entities, the position of its entity and its number. The entity -1 has none."""
        start = self.starts[entities]
        position, entry = expand(start, (self.starts[entities + 1] - start) * (entities >= 0))
        return position, self.features[entry].long()

    def totals(self, values: Tensor) -> Tensor:
        """``[N]``: the sum over each entity of whole ``values``, which are in the order of ``features``."""
        return offsets(values)[self.starts].diff()
