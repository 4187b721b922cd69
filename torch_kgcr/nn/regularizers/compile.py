"""The CompilE regulariser."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import TripleIndex, to_data, triples_of
from torch_kgcr.graph.edges import check_triples, sizes_of
from torch_kgcr.graph.syncs import prune, sizes_are_free, totals
from torch_kgcr.nn.predictors.adapt import as_scorer, check_sizes
from torch_kgcr.nn.predictors.protocol import Predictor, Scorer
from torch_kgcr.nn.regularizers.fused import fused_risk
from torch_kgcr.nn.regularizers.neighbors import ConnectedNeighbors, Neighborhood, SharedNeighbors
from torch_kgcr.nn.regularizers.risk import relative_residual
from torch_kgcr.nn.vectors import as_real

MODES = ("hr-rt", "rt-hr")
_DEFAULT_WEIGHT = 0.06
_RAMP_EPOCHS = 8
_TINY = 0.015  # The mean size of a coordinate. The relations of PyG's models start several times larger.


class CompilE(Module):
    r"""Composition risk alleviation (`Cui and Zhang 2024 <https://doi.org/10.1609/aaai.v38i8.28675>`_).

    Each fact should be a linear combination of its neighbours:

    .. math:: \beta \operatorname*{mean}_{\text{modes}} \operatorname*{mean}_{(h,r,t)}
        \min_a \frac{\|e - \sum_i a_i e_i\|}{\|e\|}

    A mode says who the neighbours are and which vectors :math:`e` are compared:

    - ``"shared-compared"``, such as ``"rt-hr"``: the other training facts with the same relation and tail, by their
      products :math:`h \circ r`. The paper's figures came from these modes.
    - ``"connected"``: Eq. 24 as written. The heads in ``connected(h) ∩ KG(r)``, by :math:`h \circ r \circ t`.

    Facts without a neighbour are skipped. Neighbours are drawn anew in each call, from torch's global generator.
    A call makes no host sync, and is one graph under ``torch.compile``. Save the ``state_dict`` with a checkpoint: it
    holds how many facts have been seen, and whether the embeddings started tiny.

    The regulariser sets in by itself as the model learns. Two rules scale its gradient, and neither its value:

    - The risk does not depend on the length of a vector, so its gradient is huge on embeddings that start tiny, and
      Adagrad never recovers from that. The gradient of a factor :math:`f` is multiplied by :math:`\min(1, \|f\|)^2`.
    - On embeddings that start larger, a strong weight makes all vectors collinear before the loss has told them apart.
      There, the part of the weight above 0.06 is multiplied by :math:`\operatorname{clip}((s - 1) / 3, 0, 1)^2`,
      where :math:`s` is the root mean square of the facts' scores.

    Args:
        train: The training links. With an edge-level ``train_mask``, only those edges are seen.
        weight: The factor :math:`\beta`. By default 0.06, and less if the embeddings are tiny in the first call,
            since such a model finds few directions by itself. It then grows quadratically over 8 epochs to
            :math:`0.06 \min(1, 8 / n)^3`, where :math:`n` is the mean number of other tails of a fact's head and
            relation. An epoch is as many facts as there are links and inverses.
        modes: The modes.
        neighbors: How many neighbours a fact is given at most.
        skip_from: In the shared modes, facts with this many neighbours or more are skipped. ``None`` skips none.
        max_facts: The mean is estimated from this many facts of a larger batch. ``None`` uses all.
        num_relations: The number of relations. By default, the model's.
        ease_in: Whether the second rule applies.

    Example:
        >>> from torch_geometric.nn import ComplEx
        >>> from torch_kgcr import read_graph
        >>> kg = read_graph("kinships")
        >>> model, regularizer = ComplEx(kg.num_nodes, kg.num_relations, hidden_channels=50), CompilE(kg.train)
        >>> (head_index, tail_index), rel_type = kg.train.edge_index, kg.train.edge_type
        >>> loss = model.loss(head_index, rel_type, tail_index) + regularizer(model, head_index, rel_type, tail_index)
        >>> loss.backward()
    """

    facts_seen: Tensor
    started_tiny: Tensor

    def __init__(
        self,
        train: Data,
        weight: float | None = None,
        modes: str | Sequence[str] = MODES,
        neighbors: int = 10,
        skip_from: int | None = 30,
        max_facts: int | None = 128,
        *,
        num_relations: int | None = None,
        ease_in: bool = True,
    ) -> None:
        super().__init__()
        self.modes = [modes] if isinstance(modes, str) else list(modes)
        require_positive(neighbors=neighbors, skip_from=skip_from, max_facts=max_facts, modes=len(self.modes))
        for mode in self.modes:
            match = re.fullmatch("(h|r|t|hr|ht|rt)-(h?r?t?)", mode)
            if mode != "connected" and not (match and set(match[2]) - set(match[1])):
                raise InputError(
                    f"unknown CompilE mode {mode!r}; write 'connected', or shared and compared parts out of 'hrt' "
                    "such as 'rt-hr', where some compared part is not shared"
                )
        self.neighbors, self.skip_from, self.max_facts, self.ease_in = neighbors, skip_from, max_facts, ease_in
        self.links = to_data(triples_of(train), *sizes_of(train))
        # torch.compile cannot read the properties of a Data.
        self._num_nodes, self._num_links = self.links.num_nodes, self.links.num_edges
        self.weight, self._adapts = _DEFAULT_WEIGHT if weight is None else weight, weight is None
        self.num_relations = num_relations or getattr(train, "num_relations", None)
        self.samplers = ModuleDict()
        self._build(self.num_relations or self.links.num_relations)
        self.register_buffer("facts_seen", self.links.edge_type.new_zeros(()))
        self.register_buffer("started_tiny", self.links.edge_type.new_zeros((), dtype=torch.bool))
        self._has_looked = False  # It spares later calls a look at the embeddings, which only the first one uses.

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        for name, value in self.named_buffers(recurse=False):  # A checkpoint from 0.2.0 has no state for CompilE.
            state.setdefault(prefix + name, value)
        self._has_looked = False
        super()._load_from_state_dict(state, prefix, *arguments)

    def forward(self, model: Predictor, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """The term to add to a batch's loss.

        Args:
            model: A factorisation model. Of one that reads the graph, pass what its ``bind`` returned.
            head_index: ``[B]`` heads.
            rel_type: ``[B]`` relations, which may be inverses.
            tail_index: ``[B]`` tails.

        Returns:
            A scalar.
        """
        scorer = as_scorer(model)
        check_sizes(scorer, self._num_nodes, self.num_relations)
        facts = torch.stack([head_index, rel_type, tail_index])
        if len(head_index) == 0 or self._num_links == 0:
            return 0 * as_real(scorer.factors(*facts)[0]).sum()
        if scorer.num_relations != self._indexed_relations:  # The links alone did not tell where the inverses start.
            self._build(scorer.num_relations)
            self._move_to(facts.device)
        if self.facts_seen.device != facts.device:
            self._move_to(facts.device)
        if not self._has_looked or torch.compiler.is_compiling():
            self._look_at_start(scorer, facts)
        self.facts_seen += len(head_index)

        if self.max_facts is not None and len(head_index) > self.max_facts:
            facts = facts[:, torch.randperm(len(head_index), device=facts.device)[: self.max_facts]]
        shared, _, compared = zip(*(mode.partition("-") for mode in self.modes), strict=True)
        neighborhoods = [self.samplers[parts](facts, self.neighbors) for parts in shared]
        compared = tuple(parts or "hrt" for parts in compared)
        if sizes_are_free(facts) and hasattr(scorer.factors, "is_lookup"):
            risk = fused_risk(scorer, neighborhoods, compared)
        else:
            risk = torch.stack([_risk(scorer, *mode) for mode in zip(neighborhoods, compared, strict=True)]).mean()
        if self._adapts:
            ramp = (self.facts_seen / (_RAMP_EPOCHS * 2 * self._num_links)).clamp(max=1).square()
            return self.weight * torch.where(self.started_tiny, self._share_if_tiny * ramp, 1.0) * risk
        if not (self.ease_in and self.weight > _DEFAULT_WEIGHT and risk.requires_grad):
            return self.weight * risk
        confidence = torch.where(self.started_tiny, 1.0, _confidence(scorer, facts))
        acting = _DEFAULT_WEIGHT + (self.weight - _DEFAULT_WEIGHT) * confidence
        return self.weight * risk.detach() + acting * (risk - risk.detach())

    def _move_to(self, device: torch.device) -> None:
        with torch.inference_mode(False):  # The first call may be a validation, and training must still count facts.
            self.to(device)

    def _build(self, num_relations: int) -> None:
        index = TripleIndex(self.links, num_relations=num_relations)
        for shared in dict.fromkeys(mode.split("-")[0] for mode in self.modes):
            self.samplers[shared] = (
                ConnectedNeighbors(index) if shared == "connected" else SharedNeighbors(index, shared, self.skip_from)
            )
        self._indexed_relations, self._share_if_tiny = num_relations, _share_if_tiny(index)

    @torch.no_grad()
    def _look_at_start(self, scorer: Scorer, facts: Tensor) -> None:
        """Notes whether the embeddings are tiny, unless an earlier batch has been seen."""
        if not torch.compiler.is_compiling():
            check_triples(facts, scorer.num_nodes, 2 * scorer.num_relations)
            self._has_looked = True
        size = torch.stack([factor.abs().mean().float() for factor in scorer.factors(*facts)]).max()
        self.started_tiny.copy_(torch.where(self.facts_seen == 0, size < _TINY, self.started_tiny))

    def extra_repr(self) -> str:
        return f"weight={self.weight}, modes={self.modes}"


def _risk(scorer: Scorer, neighborhood: Neighborhood, compared: str) -> Tensor:
    """The mean risk in one mode, with a damped gradient."""
    rows = prune(neighborhood.mask[:, 0])
    factors = scorer.factors(*(part[rows] for part in neighborhood.parts))
    # Column 0 is the fact's own. The parts that its neighbours share have no other, and are multiplied first.
    chosen = [_Damped.apply(factors[i]) for i in range(3) if "hrt"[i] in compared]
    chosen = [f for f in chosen if f.shape[1] == 1] + [f for f in chosen if f.shape[1] > 1]
    risk, defined = relative_residual(as_real(reduce(torch.mul, chosen)), neighborhood.mask[rows])  # [B, 1 + K, d]
    return (risk * defined).sum() / defined.sum().clamp(min=1)


def _share_if_tiny(index: TripleIndex) -> float:
    """The factor on the default weight for embeddings that start tiny."""
    tails = index.offsets.diff()
    tails = tails * ((tails > 1) & (tails <= 30))  # The rows that the default modes use.
    pairs, facts = totals(tails * (tails - 1), tails)
    return (8 / max(8.0, pairs / max(1, facts))) ** 3


@torch.no_grad()
def _confidence(scorer: Scorer, facts: Tensor) -> Tensor:
    """From 0, while the scores of true facts are about as small as a new model's, to 1."""
    scores = reduce(torch.mul, scorer.factors(*facts)).sum(-1).real.float()
    return ((scores.square().mean().sqrt() - 1) / 3).clamp(0, 1).square()


class _Damped(torch.autograd.Function):
    """The same values, through which less of the gradient passes where a vector is shorter than 1."""

    @staticmethod
    def forward(ctx: Any, factor: Tensor) -> Tensor:
        length = as_real(factor).norm(dim=-1, keepdim=True)
        ctx.save_for_backward(length.clamp(max=1).square())
        return factor.view_as(factor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (share,) = ctx.saved_tensors
        return grad * share.to(grad.dtype)
