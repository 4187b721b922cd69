"""The networks that correct the logits of a shortlist."""

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from torch_kgcr.nn.predictors.rules.table import resize_on_load

LEADERS = 32


class Reranker(Module):
    """An ensemble of small networks, whose corrections are averaged. Each starts at zero.

    A network has two hidden layers and a linear term for each relation. Its second layer also sees the maximum of the
    first over the leading tails of the row.

    Attributes:
        mean: The mean of each feature.
        scale: The factor that standardises each feature, or 0 for one that is not used.
        leaders: The positions on a shortlist that the maximum is taken over.
    """

    mean: Tensor
    scale: Tensor
    leaders: Tensor

    def __init__(self, num_relations: int, num_features: int, members: int = 1, width: int = 64) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("scale", torch.ones(num_features))
        self.register_buffer("leaders", torch.arange(LEADERS))

        def layer(inputs: int, rows: int) -> Parameter:
            return Parameter(torch.empty(members, rows, width).uniform_(-(inputs**-0.5), inputs**-0.5))

        self.first, self.first_bias = layer(num_features, num_features), layer(num_features, 1)
        self.second, self.second_bias, self.context = layer(width, width), layer(width, 1), layer(width, width)
        self.last, self.last_bias = Parameter(torch.zeros(members, width, 1)), Parameter(torch.zeros(members, 1, 1))
        self.shift = Parameter(torch.zeros(2 * num_relations, members, width))
        self.slope = Parameter(torch.zeros(2 * num_relations, members, num_features + 1))
        self.register_load_state_dict_pre_hook(resize_on_load)

    def forward(self, features: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the ``[B, K]`` corrections for the ``[B, K, F]`` ``features`` of rows with relations ``rel_type``."""
        return self.of_members(features, rel_type).mean(0)

    def of_members(self, features: Tensor, rel_type: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        """``[M, B, K]``: the corrections of each network. ``offset`` is added to the first layer, as ``[M, B, W]``."""
        x, members = (features - self.mean).mul_(self.scale), len(self.first)
        shape = members, *features.shape[:2], -1
        shift = self.shift.index_select(0, rel_type).transpose(0, 1) + self.first_bias + offset
        hidden = x.flatten(0, 1).expand(members, -1, -1).bmm(self.first).view(shape)
        hidden = hidden.add(shift[:, :, None].to(hidden.dtype)).relu_()
        highest = hidden.detach()[:, :, : len(self.leaders)].amax(2)  # Its gradient would double the time of a step.
        context = self.second_bias.baddbmm(highest, self.context)
        hidden = hidden.flatten(1, 2).bmm(self.second).view(shape).add(context[:, :, None]).relu_()
        own = self.slope.index_select(0, rel_type)
        linear = (own[..., 1:] @ x.mT + own[..., :1]).transpose(0, 1)
        # The factor slows the terms of single relations, which have little data.
        return hidden.flatten(1, 2).bmm(self.last).view(shape[:3]) + self.last_bias + 0.1 * linear
