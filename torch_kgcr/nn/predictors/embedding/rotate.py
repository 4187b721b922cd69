"""The RotatE model."""

from torch import Tensor
from torch.nn import Embedding

from torch_kgcr.nn.predictors.embedding.distance import DistanceModel, reset_angles, rotated
from torch_kgcr.nn.registry import register


@register("rotate")
class RotatE(DistanceModel):
    r"""The rotation of `Sun et al. (2019) <https://arxiv.org/abs/1902.10197>`_, with the Euclidean norm as in PyG.

    .. math:: -\|h \circ e^{i \theta_r} - t\|_2

    See :class:`KGEModel` for the arguments.
    """

    def _build(self, width: int) -> None:
        self.node_emb = Embedding(self.num_nodes, 2 * width)
        self.rel_emb = Embedding(2 * self.num_relations, width)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset_angles(self.rel_emb)

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return rotated(self.node_emb(head_index), self.rel_emb(rel_type))
