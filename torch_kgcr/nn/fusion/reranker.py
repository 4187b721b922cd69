"""The network that corrects the logits of a shortlist."""

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module

from torch_kgcr.nn.predictors.rules.table import resize_on_load

LEADERS = 32


class Reranker(Module):
    """Two hidden layers, of which the second also sees the maximum of the first over the row's leading tails.

    Each relation has a linear term of its own too. The network starts at zero.

    Attributes:
        mean: The mean of each feature.
        scale: The factor that standardises each feature, or 0 for one that is not used.
        leaders: The positions on a shortlist that lead it.
    """

    mean: Tensor
    scale: Tensor
    leaders: Tensor

    def __init__(self, num_relations: int, num_features: int, width: int = 64) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("scale", torch.ones(num_features))
        self.register_buffer("leaders", torch.arange(LEADERS))
        self.first, self.second, self.last = Linear(num_features, width), Linear(width, width), Linear(width, 1)
        self.context = Linear(width, width, bias=False)
        self.shift, self.slope = Embedding(2 * num_relations, width), Embedding(2 * num_relations, num_features + 1)
        for parameter in (*self.last.parameters(), self.shift.weight, self.slope.weight):
            torch.nn.init.zeros_(parameter)
        self.register_load_state_dict_pre_hook(resize_on_load)

    def forward(self, features: Tensor, rel_type: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        """Returns the ``[B, K]`` corrections for the ``[B, K, F]`` ``features`` of rows with relations ``rel_type``.

        A ``[B, width]`` ``offset`` is added to the first layer.
        """
        x, own = (features - self.mean).mul_(self.scale), self.slope(rel_type)
        hidden = self.first(x)
        hidden = hidden.add((self.shift(rel_type) + offset)[:, None].to(hidden.dtype)).relu_()
        highest = hidden.detach()[:, : len(self.leaders)].amax(1)  # Its gradient would double the time of a step.
        hidden = self.second(hidden).add(self.context(highest)[:, None]).relu_()
        # The factor slows the terms of single relations, which have little data.
        return self.last(hidden)[..., 0] + 0.1 * ((x @ own[:, 1:, None])[..., 0] + own[:, :1])
