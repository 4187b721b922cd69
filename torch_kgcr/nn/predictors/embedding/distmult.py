"""The DistMult model."""

from torch import Tensor

from torch_kgcr.nn.predictors.embedding.base import KGEModel
from torch_kgcr.nn.predictors.protocol import Factors, lookups
from torch_kgcr.nn.registry import register


@register("distmult")
class DistMult(KGEModel):
    r"""The real factorisation of `Yang et al. (2015) <https://arxiv.org/abs/1412.6575>`_.

    .. math:: \sum_i h_i r_i t_i

    See :class:`KGEModel` for the arguments.
    """

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self.node_emb(head_index) * self.rel_emb(rel_type)

    @lookups
    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        return self.node_emb(head_index), self.rel_emb(rel_type), self.node_emb(tail_index)
