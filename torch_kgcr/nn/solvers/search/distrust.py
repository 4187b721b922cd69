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

    def _rows(self, head_index: Tensor, rel_type: Tensor, normalization: str) -> Tensor:
        rows = super()._rows(head_index, rel_type, normalization)
        row, tail = self.observed.lookup(head_index, rel_type)
        false = (
            rows.amin(1)[row] if normalization == "minmax" else rows.new_zeros(())
        )  # Min-max has no 0 but the lowest.
        return (rows.index_put if rows.requires_grad else rows.index_put_)((row, tail), false)
