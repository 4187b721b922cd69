"""The ComplEx model."""

from torch import Tensor

from torch_kgcr.nn.predictors.embedding.base import KGEModel
from torch_kgcr.nn.predictors.protocol import Factors, lookups
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.vectors import as_complex, as_real


@register("complex")
class ComplEx(KGEModel):
    r"""The complex factorisation of `Trouillon et al. (2016) <https://arxiv.org/abs/1606.06357>`_.

    .. math:: \mathrm{Re} \sum_i h_i r_i \bar t_i

    See :class:`KGEModel` for the arguments.

    Example:
        >>> import torch
        >>> model = ComplEx(num_nodes=5, num_relations=2, hidden_channels=8)
        >>> model.score_tails(torch.tensor([0, 3]), torch.tensor([1, 1])).shape
        torch.Size([2, 5])
    """

    def _build(self, width: int) -> None:
        super()._build(2 * width)

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return as_real(as_complex(self.node_emb(head_index)) * as_complex(self.rel_emb(rel_type)))

    @lookups
    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        head, rel, tail = map(
            as_complex, (self.node_emb(head_index), self.rel_emb(rel_type), self.node_emb(tail_index))
        )
        return head, rel, tail.conj()
