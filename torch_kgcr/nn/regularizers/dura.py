"""The DURA regulariser."""

from torch import Tensor
from torch.nn import Module

from torch_kgcr.nn.predictors.adapt import as_scorer
from torch_kgcr.nn.predictors.protocol import Predictor


class DURA(Module):
    r"""The duality-induced regulariser of `Zhang, Cai and Wang (2020) <https://arxiv.org/abs/2011.05816>`_.

    .. math::
        \frac{\lambda}{B} \sum_{(h,r,t)}
        \tfrac12 (\|h\|^2 + \|t\|^2) + \tfrac32 (\|h \circ r\|^2 + \|t \circ r\|^2)

    Args:
        weight: The factor :math:`\lambda`.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, model: Predictor, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the scalar term for ``model`` and ``[B]`` ``head_index``, ``rel_type`` and ``tail_index``."""
        head, rel, tail = ((f * f.conj()).real for f in as_scorer(model).factors(head_index, rel_type, tail_index))
        return self.weight * ((head + tail) * (0.5 + 1.5 * rel)).sum() / max(1, len(head_index))
