"""The calibrated solver."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter, ParameterDict
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.graph.edges import no_links
from torch_kgcr.graph.sparse import expand, expand_in_pieces, offsets
from torch_kgcr.graph.syncs import tally
from torch_kgcr.memory import chunks
from torch_kgcr.nn.binding import sharing_parameters
from torch_kgcr.nn.fusion.around import fit_on_validation_links, fusion_around
from torch_kgcr.nn.fusion.fusion import Fusion
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.predictors.protocol import Predictor
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.search.base import BEAMS, BeamSearch
from torch_kgcr.nn.solvers.search.beam import Beam, blocks
from torch_kgcr.nn.solvers.search.fuzzy import T_NORMS, UNDER_ONE, Hop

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
FROM_BOTH_ENDS = 64


@register("calibrated")
class CalibratedCQD(BeamSearch):
    r"""Beam search over probabilities, in which the evidence of all groundings adds up.

    Let :math:`v` hold a truth value for each entity before a hop along :math:`r`. After it, the tail :math:`t` has the
    noisy-or :math:`v'(t) = 1 - \exp(-P(t) - O(t))` of the evidence of predicted and of observed links:

    .. math::
        P(t) = -\sum_{h \in \mathrm{beam}(v)} \log\big(1 - v(h) \, p(h, r, t)\big), \qquad
        O(t) = -\sum_{(h, r, t) \text{ observed}} \log\big(1 - w \, v(h)\big)

    :math:`p` is the probability that a :class:`Fusion` gives an unobserved link, and :math:`w` is
    ``observed_weight``. A hop is always a product: ``t_norm`` is for intersections and unions.

    An *adapter* has ten numbers :math:`a_1 \dots a_{10}` for each hop of one query type. With :math:`n(h)` the observed
    tails of :math:`(h, r)`, :math:`m(h) = 0.001 + \sum_t p(h, r, t)` and :math:`d(t) = 1 + \deg t`, it replaces

    .. math::
        w \, v(h) &\text{ in } O \text{ by } w \, e^{a_1} \, n(h)^{-a_2} \, v(h)^{\exp a_3} \, d(t)^{a_4}, \\
        v(h) &\text{ in } P \text{ by } m(h)^{-a_6} \, v(h)^{\exp a_8}, \\
        P + O &\text{ by } \big(e^{a_5} \, d(t)^{a_9} \, P^{\exp a_7} + O\big)^{\exp a_{10}}.

    So an adapter of zeros changes nothing. See :class:`BeamSearch` for the other arguments.

    Args:
        beam: The entities of each variable whose rows are scored. Observed links are followed from all.
        observed_weight: What an observed link is worth. In a negated branch it is worth 1: it rules an answer out.
        adapters: A ``[hops, 10]`` adapter for any query types. :func:`~torch_kgcr.training.tune_solver` can learn them
            on validation queries. They are in the ``state_dict``.
        both_ends: Whether the best links of a row have the mean of their log-odds from the head and from the tail, as
            in :func:`~torch_kgcr.predict`. Those are 64 links of an anchor's row, or as many as a number says, and
            fewer of a beam's on a graph of over 2,048 entities. Each takes a row of its own, and needs ``no_grad``.

    Attributes:
        model: The fusion. Any other predictor gets one around it, with what :func:`~torch_kgcr.training.calibrate`
            fitted for it. If nothing was, call :meth:`fit`.
    """

    model: Fusion
    sums_groundings = True
    grid = {"observed_weight": (0.05, 0.2, 1.0), "t_norm": tuple(T_NORMS), "beam": BEAMS}

    def __init__(
        self,
        model: Predictor,
        observed: Data,
        beam: int = 64,
        t_norm: str = "product",
        observed_weight: float = 0.2,
        *,
        adapters: Mapping[str, Tensor | Sequence[Sequence[float]]] | None = None,
        both_ends: bool | int = False,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, t_norm, num_relations)
        require_positive(beam=beam)
        if not 0 < observed_weight <= 1:
            raise InputError(f"observed_weight must be above 0 and at most 1, got {observed_weight}")
        self.beam, self.observed_weight, self.both_ends = beam, observed_weight, both_ends
        self.model = fusion_around(model, no_links(self.num_nodes, self.num_relations, self.observed.device))
        self.adapters = ParameterDict()
        self._set_adapters(adapters or {})
        self.register_load_state_dict_pre_hook(CalibratedCQD._expect_adapters)

    def _set_adapters(self, adapters: Mapping[str, Tensor | Sequence[Sequence[float]]]) -> None:
        self.adapters.clear()
        for name, value in adapters.items():
            numbers = torch.as_tensor(value, dtype=torch.float32, device=self.observed.device)
            self.adapters[name] = Parameter(numbers.detach().clone(), requires_grad=False)

    def _expect_adapters(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        """Which types have an adapter is itself fitted, so a state brings its own."""
        start = f"{prefix}adapters."
        self._set_adapters({key.removeprefix(start): value for key, value in state.items() if key.startswith(start)})

    @property
    def scorer(self) -> BoundFusion:
        """The fusion on the observed links."""
        return self._cached[0] if self._cached else self.model.bound(self.observed)

    @property
    def predictor(self) -> Predictor:
        return self.model if self.model.evidence else self.model.model

    def with_scorer(self, scorer: BoundFusion) -> Self:
        """Returns this solver on a ``scorer`` of its fusion, with that one's links and types."""
        solver = sharing_parameters(self)
        solver.model, solver.num_nodes, solver.num_relations = scorer.model, scorer.num_nodes, scorer.num_relations
        solver.observed, solver.domains, solver._cached = scorer.observed, scorer.domains, (scorer,)
        return solver

    def fit(self, train: KnowledgeGraph | Data, val: Data | None = None, *, seed: int = 0) -> Self:
        """Calibrates its predictor on validation links, unless that is a fusion. The predictor does not change.

        Args:
            train: A knowledge graph, or its training links.
            val: The validation links, in the second case.
            seed: The random seed for sampling links.

        Returns:
            This solver.
        """
        if not isinstance(train, KnowledgeGraph):
            if val is None:
                raise InputError("fit needs validation links: call fit(kg) or fit(train, val)")
            train = KnowledgeGraph(train, val, num_relations=self.num_relations)
        if not self.model.evidence:
            self.model = Fusion(self.model.model, self.model.observed.data(), evidence=())
            fit_on_validation_links(self.model, train.to(self.observed.device), seed)
        return self

    def probabilities(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """The calibrated probabilities of some rows.

        Args:
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations, which may be inverses.

        Returns:
            ``[B, num_nodes]``: the chance that each link is a missing one. It is 0 for observed links.
        """
        self.rows_scored += len(head_index)
        width = FROM_BOTH_ENDS if self.both_ends is True else int(self.both_ends)
        if not self.at_anchors:
            width = min(width, max(2, 2**17 // self.num_nodes))
        return self.scorer.probabilities(head_index, rel_type, self.reranks, width)

    def kind_of(self, hop: Hop) -> Hashable:
        return super().kind_of(hop) if hop.query_type in self.adapters else hop.negated

    def select(self, values: Tensor) -> Beam:
        return Beam.best(values, self.beam)

    def followed(self, values: Tensor, beam: Beam) -> Tensor:
        return values

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        # Evidence is -log(1 - truth), so that a noisy-or is a sum.
        adapter = self.adapters.get(hop.query_type)
        row = torch.zeros(len(ADAPTER), device=self.observed.device) if adapter is None else adapter[hop.column]
        knobs = dict(zip(ADAPTER, row, strict=True))
        evidence = self._predicted(source if isinstance(source, Beam) else self.select(source), hop, knobs)
        if adapter is not None:
            bias = knobs["predicted_weight"] + knobs["tail_degree"] * self.scorer.statistics.degree
            evidence = _power(evidence, knobs["predicted_sharpness"], bias)
        evidence = self._add_observed(evidence, source, hop, knobs)
        if adapter is not None:
            evidence = _power(evidence, knobs["sharpness"], 0.0)
        return -torch.expm1(-evidence)

    def _predicted(self, beam: Beam, hop: Hop, knobs: dict[str, Tensor]) -> Tensor:
        """``[B, N]``: the evidence of the unobserved links out of each query's beam."""
        evidence = beam.value.new_zeros(len(hop.rel_type), self.num_nodes)
        for block in blocks(beam, hop.rel_type, self.num_nodes, self.block_height):
            links = self.probabilities(block.head, block.rel)
            value = _power(
                block.value,
                knobs["source_sharpness"],
                -knobs["predicted_fan_out"] * (links.sum(1) + 1e-3).log()[block.row],
            )
            query, count = block.query.unique_consecutive(return_counts=True)
            linear = F.embedding_bag(block.row, links, offsets(count)[:-1], mode="sum", per_sample_weights=value)

            # The sum of v·p is one sparse matmul. Only the few strong links need the rest of -log(1 - v·p).
            row, tail = (links > _WEAK).nonzero().T
            strong = tally(row, len(links))
            pair, entry = expand(offsets(strong)[block.row], strong[block.row])
            truth = (value[pair] * links[row, tail][entry]).clamp(max=1)
            slot = torch.repeat_interleave(count, output_size=len(block.row))[pair] * self.num_nodes + tail[entry]
            evidence.index_add_(0, query, linear.view(-1).index_add(0, slot, _evidence(truth) - truth).view_as(linear))
        return evidence

    def _add_observed(self, evidence: Tensor, source: Tensor | Beam, hop: Hop, knobs: dict[str, Tensor]) -> Tensor:
        index, statistics = self.observed, self.scorer.statistics
        spans = index.span(source.entity, hop.rel_type) if isinstance(source, Beam) else statistics.span(hop.rel_type)
        flat = evidence.view(-1).clone() if evidence.requires_grad else evidence.view(-1)
        for query, link in expand_in_pieces(*spans):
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

    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, negated: bool) -> Tensor:
        rows = chunks(len(head_index), self.block_height)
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
