"""The RotatE model."""

import math

import torch
from torch import Tensor
from torch.nn import Embedding

from torch_kgcr.nn.kge.scorer import as_complex, as_real
from torch_kgcr.nn.kge.transe import TransE


class RotatE(TransE):
    r"""The rotation of Sun et al. (2019), with the Euclidean norm as in PyG. See :class:`KGEModel` for the arguments.

    .. math:: -\|h \circ e^{i \theta_r} - t\|_2
    """

    reals_per_channel = 2

    def _build(self, width: int) -> None:
        self.node_emb = Embedding(self.num_nodes, width)
        self.rel_emb = Embedding(2 * self.num_relations, self.hidden_channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.uniform_(self.rel_emb.weight, -math.pi, math.pi)

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        angle = self.rel_emb(rel_type)
        return as_real(as_complex(self.node_emb(head_index)) * torch.complex(angle.cos(), angle.sin()))
