"""What the models that score by distance share."""

import math

import torch
from torch import Tensor
from torch.nn import Embedding

from torch_kgcr.nn.predictors.embedding.base import KGEModel
from torch_kgcr.nn.vectors import as_complex, as_real, from_parts, negative_distances


class DistanceModel(KGEModel):
    """A model whose score is minus the Euclidean distance from the query vector to the tail."""

    view = "distance"

    def compare(self, queries: Tensor, targets: Tensor) -> Tensor:
        return negative_distances(queries, targets)

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        return -(self.translate(head_index, rel_type) - self.node_emb(tail_index)).norm(dim=-1)


def reset_angles(angles: Embedding) -> None:
    """Draws rotations uniformly."""
    torch.nn.init.uniform_(angles.weight, -math.pi, math.pi)


def rotated(vectors: Tensor, angles: Tensor) -> Tensor:
    """``[B, 2d]`` real vectors, with each pair of coordinates turned by one of ``[B, d]`` angles."""
    return as_real(as_complex(vectors) * from_parts(angles.cos(), angles.sin()))
