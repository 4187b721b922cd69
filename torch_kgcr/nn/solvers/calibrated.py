"""The calibrated solver."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.graph.sparse import expand, offsets, unrolled
from torch_kgcr.memory import chunks
from torch_kgcr.nn.kge.base import record_of
from torch_kgcr.nn.kge.scorer import evaluating
from torch_kgcr.nn.solvers.base import Solver
from torch_kgcr.nn.solvers.beam import Beam, tiles
from torch_kgcr.nn.solvers.calibration import Calibration, GraphStatistics
from torch_kgcr.nn.solvers.calibration_fit import fit_calibration
from torch_kgcr.nn.solvers.fuzzy import UNDER_ONE, Hop

ADAPTER = (
    "observed_weight",
    "observed_fan_out",
    "observed_sharpness",
    "observed_degree",
    "predicted_weight",
    "predicted_fan_out",
    "predicted_sharpness",
    "source_sharpness",
    "tail_degree",
    "sharpness",
)
_WEAK = 2e-3  # Under this, -log(1 - x) is x to a thousandth.
_TINY = 1e-30


class CalibratedCQD(Solver):
    r"""Beam search over probabilities, in which the evidence of all groundings adds up.

    .. math:: v'(t) = 1 - \prod_h (1 - v(h) \, p(h, r, t))

    :math:`p` is ``observed_weight`` for an observed link, and otherwise what a :class:`Calibration` makes of the
    model's score. Predicted links start from the beam, and observed links from every entity.
    A hop is always a product: ``t_norm`` is for intersections and unions. See :class:`Solver` for the other arguments.

    Args:
        beam: The entities of each variable whose rows are scored.
        observed_weight: What an observed link is worth. In a negated branch it is worth 1: it rules an answer out.
        calibration: By default the one saved with the model. With neither, call :meth:`fit`.
        adapters: For each query type, ``[hops, 10]`` numbers that bend each hop's weights and sharpness.
            Zeros change nothing. :func:`~torch_kgcr.evaluation.tune_solver` learns them on validation queries.
    """

    def __init__(
        self,
        model: Any,
        observed: Data,
        beam: int = 64,
        t_norm: str = "product",
        observed_weight: float = 0.2,
        calibration: Calibration | None = None,
        adapters: Mapping[str, Tensor | Sequence[Sequence[float]]] | None = None,
        *,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, t_norm, num_relations)
        require_positive(beam=beam)
        if not 0 < observed_weight <= 1:
            raise InputError(f"observed_weight must be above 0 and at most 1, got {observed_weight}")
        self.beam, self.observed_weight = beam, observed_weight
        self.statistics = GraphStatistics(self.observed)
        if calibration is None:
            calibration = Calibration(self.num_relations)
            if saved := getattr(record_of(model), "calibration", None):
                calibration.load_state_dict(saved)
        self.calibration = calibration.to(self.observed.device)
        self.adapters = {name: torch.as_tensor(value) for name, value in (adapters or {}).items()}

    def fit(self, train: KnowledgeGraph | Data, val: Data | None = None, *, seed: int = 0) -> CalibratedCQD:
        """Fits the calibration on validation links, with the training links alone as observed.

        Args:
            train: A knowledge graph, or its training links.
            val: The validation links, in the second case.
            seed: Decides which links are sampled.
        """
        if isinstance(train, KnowledgeGraph):
            train, val = train.train, train.val
        if val is None:
            raise InputError("fit needs validation links: call fit(kg) or fit(train, val)")
        with evaluating(self.model):
            self.calibration = fit_calibration(self.scorer, train, val, self.observed.device, seed)
        return self

    def probabilities(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """``[B, num_nodes]``: the chance that each link is a held-out one. It is 0 for observed links."""
        features = self.statistics.features(self.score_rows(head_index, rel_type), head_index, rel_type)
        return self.calibration(features, head_index, rel_type)

    def select(self, values: Tensor) -> Beam:
        return Beam.best(values, self.beam)

    def followed(self, values: Tensor, beam: Beam) -> Tensor:
        return values

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        # Evidence is -log(1 - truth), so that a noisy-or is a sum.
        adapter = self.adapters.get(hop.query_type)
        row = torch.zeros(len(ADAPTER)) if adapter is None else adapter[hop.column]
        knobs = dict(zip(ADAPTER, row.to(self.observed.device), strict=True))
        evidence = self._predicted(source if isinstance(source, Beam) else self.select(source), hop, knobs)
        if adapter is not None:
            bias = knobs["predicted_weight"] + knobs["tail_degree"] * self.statistics.degree
            evidence = _power(evidence, knobs["predicted_sharpness"], bias)
        evidence = self._add_observed(evidence, source, hop, knobs)
        if adapter is not None:
            evidence = _power(evidence, knobs["sharpness"], 0.0)
        return -torch.expm1(-evidence)

    def _predicted(self, beam: Beam, hop: Hop, knobs: dict[str, Tensor]) -> Tensor:
        """``[B, N]``: the evidence of the unobserved links out of each query's beam."""
        evidence = beam.value.new_zeros(len(hop.rel_type), self.num_nodes)
        for tile in tiles(beam, hop.rel_type, self.num_nodes, self.tile_height):
            links = self.probabilities(tile.head, tile.rel)
            value = _power(
                tile.value,
                knobs["source_sharpness"],
                -knobs["predicted_fan_out"] * (links.sum(1) + 1e-3).log()[tile.row],
            )
            query, count = tile.query.unique_consecutive(return_counts=True)
            linear = F.embedding_bag(tile.row, links, offsets(count)[:-1], mode="sum", per_sample_weights=value)

            # The sum of v·p is one sparse matmul. Only the few strong links need the rest of -log(1 - v·p).
            row, tail = (links > _WEAK).nonzero().T
            strong = torch.bincount(row, minlength=len(links))
            pair, entry = expand(offsets(strong)[tile.row], strong[tile.row])
            truth = (value[pair] * links[row, tail][entry]).clamp(max=1)
            slot = torch.repeat_interleave(count)[pair] * self.num_nodes + tail[entry]
            evidence.index_add_(0, query, linear.view(-1).index_add(0, slot, _evidence(truth) - truth).view_as(linear))
        return evidence

    def _add_observed(self, evidence: Tensor, source: Tensor | Beam, hop: Hop, knobs: dict[str, Tensor]) -> Tensor:
        index, statistics = self.observed, self.statistics
        spans = index.span(source.entity, hop.rel_type) if isinstance(source, Beam) else statistics.span(hop.rel_type)
        flat = evidence.view(-1).clone() if evidence.requires_grad else evidence.view(-1)
        for query, link in unrolled(*spans):
            if isinstance(source, Beam):
                tail, value, fan_out = index.tails[link], source.value[query], spans[1][query].log()
            else:
                tail, fan_out = statistics.tails.index_select(0, link), statistics.log_fan_out.index_select(0, link)
                value = source.view(-1).index_select(0, query * self.num_nodes + statistics.heads.index_select(0, link))
            bias = (
                knobs["observed_degree"] * statistics.degree.index_select(0, tail) - knobs["observed_fan_out"] * fan_out
            )
            truth = _power(
                value, knobs["observed_sharpness"], bias + knobs["observed_weight"] + math.log(self.observed_truth(hop))
            )
            flat.index_add_(0, query * self.num_nodes + tail, _evidence(truth))
        return flat.view_as(evidence)

    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        rows = chunks(len(head_index), self.tile_height)
        return torch.cat([self.probabilities(head_index[part], rel_type[part])[:, tail_index] for part in rows])

    def observed_truth(self, hop: Hop) -> float:
        return 1.0 if hop.negated else self.observed_weight

    def extra_repr(self) -> str:
        return f"beam={self.beam}, t_norm={self.t_norm!r}, observed_weight={self.observed_weight}"


def _evidence(truth: Tensor) -> Tensor:
    return -torch.log1p(-truth.clamp(max=UNDER_ONE))


def _power(values: Tensor, log_exponent: Tensor, log_factor: Tensor | float) -> Tensor:
    """``factor * values ** exponent``, kept clear of denormal numbers and of overflow."""
    return (values.clamp(min=_TINY).log() * log_exponent.exp() + log_factor).clamp(-80, 10).exp()
