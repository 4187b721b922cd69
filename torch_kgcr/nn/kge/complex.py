"""The ComplEx model."""

from torch import Tensor

from torch_kgcr.nn.kge.base import KGEModel
from torch_kgcr.nn.kge.scorer import Factors, as_complex, as_real


class ComplEx(KGEModel):
    r"""The complex factorisation of Trouillon et al. (2016). See :class:`KGEModel` for the arguments.

    .. math:: \mathrm{Re} \sum_i h_i r_i \bar t_i
    """

    reals_per_channel = 2

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return as_real(as_complex(self.node_emb(head_index)) * as_complex(self.rel_emb(rel_type)))

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        head, rel, tail = map(
            as_complex, (self.node_emb(head_index), self.rel_emb(rel_type), self.node_emb(tail_index))
        )
        return head, rel, tail.conj()
