"""The TransE model."""

from torch import Tensor

from torch_kgcr.nn.kge.base import KGEModel
from torch_kgcr.nn.kge.scorer import negative_distances


class TransE(KGEModel):
    r"""The translation of Bordes et al. (2013). See :class:`KGEModel` for the arguments.

    .. math:: -\|h + r - t\|_2
    """

    view = "distance"

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self.node_emb(head_index) + self.rel_emb(rel_type)

    def compare(self, queries: Tensor, targets: Tensor) -> Tensor:
        return negative_distances(queries, targets)

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        return -(self.translate(head_index, rel_type) - self.node_emb(tail_index)).norm(dim=-1)
