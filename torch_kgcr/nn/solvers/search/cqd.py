"""The CQD solver."""

import warnings

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from torch_kgcr.errors import require_positive, unknown
from torch_kgcr.graph.sparse import offsets
from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn.predictors.protocol import Predictor
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.search.base import BEAMS, BeamSearch, softmax_
from torch_kgcr.nn.solvers.search.beam import Beam, Block, blocks
from torch_kgcr.nn.solvers.search.fuzzy import T_NORMS, Hop

NORMALIZATIONS = ("softmax", "sigmoid", "minmax")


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
        normalization: ``"softmax"`` over each row, ``"sigmoid"``, or ``"minmax"`` over all rows of a query's beam.
    """

    grid = {"normalization": NORMALIZATIONS, "t_norm": tuple(T_NORMS), "beam": BEAMS}
    ceiling = 1.0
    buffers_per_hop = 2

    def __init__(
        self,
        model: Predictor,
        observed: Data | None = None,
        beam: int = 64,
        t_norm: str = "product",
        normalization: str = "softmax",
        *,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, t_norm, num_relations)
        require_positive(beam=beam)
        if normalization not in NORMALIZATIONS:
            raise unknown("normalization", normalization, NORMALIZATIONS)
        self.beam, self.normalization = beam, normalization

    def kind_of(self, hop: Hop) -> None:
        return None

    def select(self, values: Tensor) -> Beam:
        return Beam.best(values, self.beam)

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        return self._predict(source if isinstance(source, Beam) else self.select(source), hop, isinstance(source, Beam))

    def _predict(self, beam: Beam, hop: Hop, from_anchors: bool) -> Tensor:
        """``[B, N]``: the best predicted link out of each query's beam."""
        size = len(hop.rel_type)
        out = (beam.value.new_empty if from_anchors else beam.value.new_zeros)(size, self.num_nodes)
        plan = list(blocks(beam, hop.rel_type, self.num_nodes, self.block_height))
        low, span = self._ranges(plan, size) if self.normalization == "minmax" and not from_anchors else (None, None)
        # torch has the fused kernel on the CPU only, and its gradient fails a finite-difference check.
        fused = (
            low is None and not from_anchors and self.t_norm == "product" and out.is_cpu and not torch.is_grad_enabled()
        )
        for block in plan:
            scores = self.score_rows(block.head, block.rel)
            truth = scores if low is not None else self.truth_of(scores, block.head, block.rel)
            if fused:
                _max_times(out, truth, block._replace(value=self.ceiling * block.value))
                continue
            for pairs in chunks(len(block.row), block_rows(4 * self.num_nodes, out.device.type)):
                query, links = block.query[pairs], truth.index_select(0, block.row[pairs])
                if low is not None and span is not None:
                    links = (links - low[query, None]) / span[query, None]
                links = links * self.ceiling if links.requires_grad else links.mul_(self.ceiling)
                if from_anchors:
                    out.index_copy_(0, query, links)
                else:
                    query, slot = query.unique_consecutive(return_inverse=True)
                    best = scatter(T_NORMS[self.t_norm](block.value[pairs, None], links), slot, 0, len(query), "max")
                    out.index_copy_(0, query, out[query].maximum(best))
        return out

    def truth_of(self, scores: Tensor, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """``[B, N]``: the ``scores`` of these rows, each normalised by itself."""
        if self.normalization == "minmax":
            low, high = scores.amin(1, keepdim=True), scores.amax(1, keepdim=True)
            return (scores - low) / (high - low).clamp(min=1e-30)
        return softmax_(scores) if self.normalization == "softmax" else scores.sigmoid()

    def _ranges(self, plan: list[Block], size: int) -> tuple[Tensor, Tensor]:
        """The lowest score and the span of scores over each query's rows. It costs a second matmul."""
        extremes = torch.full((size, 2), -torch.inf, device=self.observed.device)
        for block in plan:
            scores = self.score_rows(block.head, block.rel)
            rows = torch.stack([-scores.amin(1), scores.amax(1)], dim=1)
            extremes = extremes.scatter_reduce(0, block.query[:, None].expand(-1, 2), rows[block.row], "amax")
        return -extremes[:, 0], extremes.sum(1).clamp(min=1e-30)

    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        parts: list[Tensor] = []
        extremes: list[Tensor] = []
        for rows in chunks(len(head_index), self.block_height):
            scores = self.score_rows(head_index[rows], rel_type[rows])
            extremes += scores.aminmax()
            if self.normalization != "minmax":
                scores = self.truth_of(scores, head_index[rows], rel_type[rows])
            parts.append(scores[:, tail_index])
        truth = torch.cat(parts)
        if self.normalization == "minmax":
            truth = (truth - min(extremes)) / (max(extremes) - min(extremes)).clamp(min=1e-30)
        return self.ceiling * truth

    def observed_truth(self, hop: Hop) -> float:
        return 0.0

    def extra_repr(self) -> str:
        return f"beam={self.beam}, t_norm={self.t_norm!r}, normalization={self.normalization!r}"


def _max_times(out: Tensor, truth: Tensor, block: Block) -> None:
    """Raises ``out[query]`` to ``value * truth[row]`` for each pair. It is one sparse matmul with max for sum."""
    query, count = block.query.unique_consecutive(return_counts=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch calls its CSR tensors a beta.
        pairs = torch.sparse_csr_tensor(
            offsets(count), block.row, block.value, (len(query), len(truth)), device=out.device, check_invariants=False
        )
    best = torch.sparse.mm(pairs, truth, "amax")
    held = out.index_select(0, query)
    out.index_copy_(0, query, torch.maximum(held, best, out=held))
