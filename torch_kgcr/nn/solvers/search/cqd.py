"""The CQD solver."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive, unknown
from torch_kgcr.graph import QuerySet
from torch_kgcr.graph.syncs import prune
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.binding import sharing_parameters
from torch_kgcr.nn.predictors.protocol import Predictor
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.search.base import BEAMS, BeamSearch, softmax_
from torch_kgcr.nn.solvers.search.beam import Beam, Block, blocks
from torch_kgcr.nn.solvers.search.composition import Scaling, compose
from torch_kgcr.nn.solvers.search.fuzzy import T_NORMS, Hop

NORMALIZATIONS = ("auto", "softmax", "sigmoid", "minmax")
_LEAST_SPAN = 1e-30
_MASK_GAP = 5e3  # A score this far under its row's best is a model's mask, such as -1e4 or minus infinity.


@register("cqd")
class CQD(BeamSearch):
    r"""Continuous query decomposition by beam search (`Arakelyan et al. 2021 <https://arxiv.org/abs/2011.03459>`_).

    .. math:: v'(t) = \max_{h \in \mathrm{beam}(v)} \top(v(h), \mathrm{normalize}(\mathrm{score}(h, r, t)))

    :math:`v` holds a truth value for each entity before a hop along :math:`r`, :math:`v'` those after it, and
    :math:`\top` is the t-norm. Paths merge by entity, so time is linear in depth and ``beam >= num_nodes`` is exact.
    See :class:`BeamSearch` for the other arguments.

    Args:
        observed: The links that a model which reads the graph is bound to, and that explanations mark as known.
            CQD itself scores an observed link as any other.
        beam: The entities that each variable keeps.
        normalization: How scores become truth values: ``"softmax"`` over each row, ``"sigmoid"``, or the authors'
            ``"minmax"`` over all rows of a query's beam. Min-max suits positive branches, but makes every link half
            true, so that a negation wears down all answers. ``"auto"`` takes min-max outside a negation, and inside
            one the softmax divided by the row's largest.
    """

    grid = {"normalization": NORMALIZATIONS, "t_norm": tuple(T_NORMS), "beam": BEAMS}
    ceiling = 1.0
    buffers_per_hop = 4
    _under_negation = "peak"

    def __init__(
        self,
        model: Predictor,
        observed: Data | None = None,
        beam: int = 64,
        t_norm: str = "product",
        normalization: str = "auto",
        *,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, t_norm, num_relations)
        require_positive(beam=beam)
        if normalization not in NORMALIZATIONS:
            raise unknown("normalization", normalization, NORMALIZATIONS)
        self.beam, self.normalization = beam, normalization

    def _normalization(self, negated: bool) -> str:
        if self.normalization != "auto":
            return self.normalization
        return self._under_negation if negated else "minmax"

    def loss(self, queries: QuerySet) -> Tensor:
        """As in :class:`BeamSearch`. ``"auto"`` trains through the softmax, since min-max gives a feeble gradient."""
        solver = sharing_parameters(self)
        solver.normalization = "softmax" if self.normalization == "auto" else self.normalization
        return BeamSearch.loss(solver, queries)

    def kind_of(self, hop: Hop) -> str:
        return self._normalization(hop.negated)

    def select(self, values: Tensor) -> Beam:
        return Beam.best(values, self.beam)

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        return self._predict(source if isinstance(source, Beam) else Beam.top(source, self.beam), hop)

    def _predict(self, beam: Beam, hop: Hop) -> Tensor:
        """``[B, N]``: the best predicted link out of each query's beam."""
        size, normalization = len(hop.rel_type), self._normalization(hop.negated)
        plan = blocks(beam, hop.rel_type, self.num_nodes, self.block_height)
        if normalization == "minmax":
            scored = self._with_ranges(plan, size)
        else:
            scaling = Scaling(beam.value.new_zeros(size), beam.value.new_ones(size), self.ceiling)
            scored = ((block, self._rows(block.head, block.rel, normalization), scaling) for block in plan)
        out = beam.value.new_zeros(size, self.num_nodes)
        for block, rows, scaling in scored:
            out = compose(out, rows, block, scaling, self.t_norm)
        return out

    def _rows(self, head_index: Tensor, rel_type: Tensor, normalization: str) -> Tensor:
        """``[B, N]``: the normalised scores of some rows. Min-max needs other rows too, so it leaves them raw."""
        scores = self.score_rows(head_index, rel_type)
        if normalization == "peak":
            return (scores - scores.amax(1, keepdim=True)).exp_()
        if normalization == "minmax":
            return scores
        return softmax_(scores) if normalization == "softmax" else scores.sigmoid()

    def _with_ranges(self, plan: Iterator[Block], size: int) -> Iterator[tuple[Block, Tensor, Scaling]]:
        """Each block with its scores, as soon as the range of scores over all rows of its queries is known.

        Until then its scores are held or, past the memory budget, dropped and made again.
        """
        device = self.observed.device
        extremes = torch.full((size, 2), -torch.inf, dtype=torch.float32, device=device)
        room = fitting(2 * 4 * self.num_nodes * self.block_height, device)
        waiting: deque[tuple[Block, Tensor | None]] = deque()
        for number, block in enumerate(plan):
            scores = self._rows(block.head, block.rel, "minmax")
            of_pairs = _extremes(scores).index_select(0, block.row)
            extremes = extremes.scatter_reduce(0, block.query[:, None].expand(-1, 2), of_pairs, "amax")
            waiting.append((block, scores if len(waiting) < room or scores.requires_grad else None))
            while waiting and waiting[0][0].shares_until <= number:
                done, held = waiting.popleft()
                scaling = Scaling(-extremes[:, 0], extremes.sum(1).clamp(min=_LEAST_SPAN), self.ceiling)
                yield done, self._rows(done.head, done.rel, "minmax") if held is None else held, scaling

    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, negated: bool) -> Tensor:
        normalization = self._normalization(negated)
        parts: list[Tensor] = []
        extremes: list[Tensor] = []
        for part in chunks(len(head_index), self.block_height):
            rows = self._rows(head_index[part], rel_type[part], normalization)
            extremes.append(_extremes(rows))
            parts.append(rows[:, tail_index])
        truth = torch.cat(parts)
        if normalization == "minmax":
            minus_low, high = torch.cat(extremes).amax(0)
            truth = (truth + minus_low).clamp(min=0) / (high + minus_low).clamp(min=_LEAST_SPAN)
        return self.ceiling * truth

    def observed_truth(self, hop: Hop) -> float:
        return 0.0

    def extra_repr(self) -> str:
        return f"beam={self.beam}, t_norm={self.t_norm!r}, normalization={self.normalization!r}"


def _extremes(scores: Tensor) -> Tensor:
    """``[B, 2]``: minus the lowest score of each row that is not masked, and the highest."""
    low, high = scores.amin(1), scores.amax(1)
    rows = prune(high - low >= _MASK_GAP)
    unmasked = scores[rows].where(scores[rows] > high[rows, None] - _MASK_GAP, high[rows, None])
    extremes = torch.stack([-low, high], dim=1)
    extremes[rows, 0] = -unmasked.amin(1)
    return extremes
