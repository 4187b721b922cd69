"""The network that corrects the logits of a shortlist."""

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module


class Reranker(Module):
    """Two hidden layers, of which the second also sees the row's maximum, and a linear term for each relation.

    It starts at zero.

    Attributes:
        mean: The mean of each feature.
        scale: The factor that standardises each feature, or 0 for one that is not used.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, num_relations: int, num_features: int, width: int = 64) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("scale", torch.ones(num_features))
        self.first, self.second, self.last = Linear(num_features, width), Linear(width, width), Linear(width, 1)
        self.context = Linear(width, width, bias=False)
        self.shift, self.slope = Embedding(2 * num_relations, width), Embedding(2 * num_relations, num_features + 1)
        for parameter in (*self.last.parameters(), self.shift.weight, self.slope.weight):
            torch.nn.init.zeros_(parameter)

    def forward(self, features: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the ``[B, K]`` corrections for the ``[B, K, F]`` ``features`` of rows with relations ``rel_type``."""
        x, own = (features - self.mean) * self.scale, self.slope(rel_type)
        hidden = self.first(x).add_(self.shift(rel_type)[:, None]).relu_()
        hidden = self.second(hidden).add_(self.context(hidden.max(1).values)[:, None]).relu_()
        # The factor slows the terms of single relations, which have little data.
        return self.last(hidden)[..., 0] + 0.1 * ((x @ own[:, 1:, None])[..., 0] + own[:, :1])
