"""The solver that is wrong on purpose."""

from torch import Tensor

from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.search.cqd import CQD


@register("distrust")
class Distrust(CQD):
    """A baseline: :class:`CQD`, but every observed link is false.

    It cannot reason, so a score that rewards it rewards a shortcut. Plain MRR on the +H benchmarks does, since most of
    their scored pairs use no observed link. It takes the arguments of :class:`CQD`, and needs ``observed``.
    """

    def score_rows(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        scores = super().score_rows(head_index, rel_type)
        if self.normalization != "minmax":
            return scores
        row, tail = self.observed.lookup(head_index, rel_type)
        return scores.index_put((row, tail), scores.amin(1)[row])  # Min-max has no 0 but the lowest score.

    def truth_of(self, scores: Tensor, head_index: Tensor, rel_type: Tensor) -> Tensor:
        truth = super().truth_of(scores, head_index, rel_type)
        truth = truth.clone() if truth.requires_grad else truth
        return truth.index_put_(self.observed.lookup(head_index, rel_type), truth.new_zeros(()))
