"""The DistMult model."""

from torch import Tensor

from torch_kgcr.nn.kge.base import KGEModel
from torch_kgcr.nn.kge.scorer import Factors


class DistMult(KGEModel):
    r"""The real factorisation of Yang et al. (2015). See :class:`KGEModel` for the arguments.

    .. math:: \sum_i h_i r_i t_i
    """

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self.node_emb(head_index) * self.rel_emb(rel_type)

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        return self.node_emb(head_index), self.rel_emb(rel_type), self.targets(tail_index)
