"""The TransE model."""

from torch import Tensor

from torch_kgcr.nn.predictors.embedding.distance import DistanceModel
from torch_kgcr.nn.registry import register


@register("transe")
class TransE(DistanceModel):
    r"""The translation of `Bordes et al. (2013) <https://papers.nips.cc/paper/2013/hash/1cecc7a77928ca8133fa24680a88d2f9-Abstract.html>`_.

    .. math:: -\|h + r - t\|_2

    See :class:`KGEModel` for the arguments.
    """

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self.node_emb(head_index) + self.rel_emb(rel_type)
