"""The QTO solver."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.graph.sparse import expand_in_pieces, offsets
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.protocol import Predictor
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.row_cache import RowCache
from torch_kgcr.nn.solvers.search.base import BeamSearch, raise_to, softmax_
from torch_kgcr.nn.solvers.search.beam import Beam, Block, blocks
from torch_kgcr.nn.solvers.search.fuzzy import T_NORMS, Hop


@register("qto")
class QTO(BeamSearch):
    r"""Query computation tree optimisation (`Bai et al. 2023 <https://arxiv.org/abs/2212.09567>`_).

    It finds the exact best grounding.
    An observed link is worth 1. Any other is worth its softmax times the row's number of observed tails, at most
    0.9999. Rows are sparse, are computed when a query needs them, and are cached in a quarter of the memory budget.
    See :class:`BeamSearch` for the other arguments.

    Args:
        threshold: A link worth less than this is worth 0.
        negation_scale: The :math:`\alpha` of negation, :math:`1 - \min(1, \alpha x)`.
        beam: ``None`` is exact. From the third hop on, that asks the model for nearly every entity's row. With a
            number, it scores the rows of each variable's best entities only. Observed links are followed from all.
    """

    ceiling = 0.9999
    grid = {"t_norm": tuple(T_NORMS), "negation_scale": (3.0, 6.0)}

    def __init__(
        self,
        model: Predictor,
        observed: Data,
        t_norm: str = "product",
        threshold: float = 2e-4,
        negation_scale: float = 3.0,
        beam: int | None = None,
        *,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, t_norm, num_relations)
        require_positive(threshold=threshold, negation_scale=negation_scale, beam=beam)
        self.threshold, self.negation_scale, self.beam = threshold, negation_scale, beam
        self._cache: RowCache | None = None

    @contextmanager
    def caching(self) -> Iterator[None]:
        outer = self._cache
        device = self.observed.device
        self._cache = outer if self._cached else RowCache(fitting(4 * 12, device), device)
        try:
            with super().caching():
                yield
        finally:
            self._cache = outer

    def negate(self, values: Tensor) -> Tensor:
        return 1 - (self.negation_scale * values).clamp(max=1)

    def kind_of(self, hop: Hop) -> None:
        return None

    def select(self, values: Tensor) -> Beam:
        return Beam.best(values, self.beam or self.num_nodes)

    def followed(self, values: Tensor, beam: Beam) -> Tensor:
        return values

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        size = len(hop.rel_type)
        out = torch.zeros(size, self.num_nodes, device=self.observed.device)
        # A beam can be as wide as the graph, so few queries have theirs listed at once.
        for rows in chunks(size, size if isinstance(source, Beam) else fitting(128 * self.num_nodes, out.device)):
            followed = source if isinstance(source, Beam) else Beam.best(source[rows], self.num_nodes)
            scored = followed if isinstance(source, Beam) or self.beam is None else self.select(source[rows])
            scored, followed = (beam._replace(query=beam.query + rows.start) for beam in (scored, followed))
            for block in blocks(scored, hop.rel_type, self.num_nodes, 8 * self.block_height):
                out = self._follow_predicted(out, block)
            out = self.follow_observed(out, followed, hop)
        return out

    def _follow_predicted(self, out: Tensor, block: Block) -> Tensor:
        for wanted, start, count, columns, values in self._rows(block):
            pairs = wanted[block.row].nonzero()[:, 0]
            slot = (wanted.cumsum(0) - 1)[block.row[pairs]]
            query, value = block.query[pairs], block.value[pairs]
            for pair, entry in expand_in_pieces(start[slot], count[slot]):
                truth = T_NORMS[self.t_norm](value.index_select(0, pair), values.index_select(0, entry))
                out = raise_to(out, query.index_select(0, pair), columns.index_select(0, entry), truth)
        return out

    def _rows(self, block: Block) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor, Tensor]]:
        """The block's rows in groups, cached ones first: a mask of the group, its rows' spans, and their entries."""
        cache = None if torch.is_grad_enabled() else self._cache
        keys = 2 * self.observed.key(block.head, block.rel) + self.reranks
        absent = torch.ones_like(block.head, dtype=torch.bool)
        if cache is not None:
            found, start, count = cache.lookup(keys)
            absent = ~found
            yield found, start, count, cache.columns, cache.values
        if not absent.any():
            return
        parts = [
            self._entries(block.head[rows], block.rel[rows]) for rows in absent.nonzero()[:, 0].split(self.block_height)
        ]
        count, columns, values = map(torch.cat, zip(*parts, strict=True))
        if cache is not None:
            cache.store(keys[absent], count, columns, values)
        yield absent, offsets(count)[:-1], count, columns, values

    def scale(self, softmax: Tensor, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the ``[B]`` factors on the ``softmax`` of the rows of ``head_index`` and ``rel_type``."""
        return self.observed.span(head_index, rel_type)[1].clamp(min=1)

    def _entries(self, head_index: Tensor, rel_type: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Sparse rows of predictions: their lengths, and the column and the truth value of each entry."""
        softmax = softmax_(self.score_rows(head_index, rel_type))
        scale = self.scale(softmax, head_index, rel_type)
        row, column = (softmax >= self.threshold / scale[:, None]).nonzero().T
        return (
            tally(row, len(head_index)),
            column,
            (softmax[row, column] * scale[row]).clamp(max=self.ceiling),
        )

    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, negated: bool) -> Tensor:
        parts = []
        for rows in chunks(len(head_index), self.block_height):
            count, columns, values = self._entries(head_index[rows], rel_type[rows])
            dense = values.new_zeros(len(count), self.num_nodes)
            parts.append(raise_to(dense, torch.repeat_interleave(count), columns, values)[:, tail_index])
        return torch.cat(parts)

    def extra_repr(self) -> str:
        settings = ("t_norm", "threshold", "negation_scale", "beam")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)
