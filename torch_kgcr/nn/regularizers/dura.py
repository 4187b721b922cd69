"""The DURA regulariser."""

from typing import Any

from torch import Tensor
from torch.nn import Module

from torch_kgcr.nn.kge import as_scorer


class DURA(Module):
    r"""The duality-induced regulariser of Zhang, Cai and Wang (2020).

    .. math::
        \frac{\lambda}{B} \sum_{(h,r,t)}
        \tfrac12 (\|h\|^2 + \|t\|^2) + \tfrac32 (\|h \circ r\|^2 + \|t \circ r\|^2)

    Args:
        weight: The factor :math:`\lambda`.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, model: Any, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        head, rel, tail = ((f * f.conj()).real for f in as_scorer(model).factors(head_index, rel_type, tail_index))
        return self.weight * ((head + tail) * (0.5 + 1.5 * rel)).sum() / max(1, len(head_index))
