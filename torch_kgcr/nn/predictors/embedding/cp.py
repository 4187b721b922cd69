"""The CP model."""

from torch import Tensor
from torch.nn import Embedding

from torch_kgcr.nn.predictors.embedding.base import KGEModel
from torch_kgcr.nn.predictors.protocol import Factors, lookups
from torch_kgcr.nn.registry import register


@register("cp")
class CP(KGEModel):
    r"""The canonical polyadic decomposition, as `Lacroix et al. (2018) <https://arxiv.org/abs/1806.07297>`_ train it.

    .. math:: \sum_i h_i r_i t'_i

    An entity has one embedding as a head and another, :math:`t'`, as a tail. See :class:`KGEModel` for the arguments.
    """

    def _build(self, width: int) -> None:
        super()._build(width)
        self.tail_emb = Embedding(self.num_nodes, width)

    @property
    def targets(self) -> Embedding:
        return self.tail_emb

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self.node_emb(head_index) * self.rel_emb(rel_type)

    @lookups
    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        return self.node_emb(head_index), self.rel_emb(rel_type), self.tail_emb(tail_index)
