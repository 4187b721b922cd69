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
from torch_kgcr.nn.kge.adapt import scorer_for
from torch_kgcr.nn.kge.scorer import Scorer, as_real
from torch_kgcr.nn.regularizers.neighbors import ConnectedNeighbors, SharedNeighbors
from torch_kgcr.nn.regularizers.risk import relative_residual

MODES = ("hr-rt", "rt-hr")


class CompilE(Module):
    r"""Composition risk alleviation (Cui and Zhang 2024): each fact should be a combination of its neighbours.

    .. math:: \beta \operatorname*{mean}_{\text{modes}} \operatorname*{mean}_{(h,r,t)}
        \min_a \frac{\|e - \sum_i a_i e_i\|}{\|e\|}

    A mode says who the neighbours are and which vectors :math:`e` are compared:

    - ``"shared-compared"``, such as ``"rt-hr"``: the other training facts with the same relation and tail, by their
      products :math:`h \circ r`. The paper's figures came from these modes.
    - ``"connected"``: Eq. 24 as written. The heads in ``connected(h) ∩ KG(r)``, by :math:`h \circ r \circ t`.

    Facts without a neighbour are skipped. Neighbours are drawn anew in each call, from torch's global generator.

    Args:
        train: The training links. With an edge-level ``train_mask``, only those edges are seen.
        weight: The factor :math:`\beta`.
        modes: The modes.
        neighbors: How many neighbours a fact is given at most.
        skip_from: In the shared modes, facts with this many neighbours or more are skipped. ``None`` skips none.
        max_facts: The mean is estimated from this many facts of a larger batch. ``None`` uses all.
        num_relations: The number of relations. By default, the model's.
    """

    def __init__(
        self,
        train: Data,
        weight: float = 0.06,
        modes: str | Sequence[str] = MODES,
        neighbors: int = 10,
        skip_from: int | None = 30,
        max_facts: int | None = 128,
        *,
        num_relations: int | None = None,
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
        self.weight, self.neighbors, self.skip_from, self.max_facts = weight, neighbors, skip_from, max_facts
        self.links = to_data(triples_of(train), *sizes_of(train))
        self.num_relations = num_relations or getattr(train, "num_relations", None)
        self.samplers = ModuleDict()

    def forward(self, model: Any, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        scorer = scorer_for(model, self.links.num_nodes, self.num_relations)
        facts = torch.stack([head_index, rel_type, tail_index])
        if len(head_index) == 0 or self.links.num_edges == 0:
            return 0 * as_real(scorer.factors(*facts)[0]).sum()
        if not self.samplers:  # Built on first use, when the model can tell where the inverse relations start.
            check_triples(facts, scorer.num_nodes, 2 * scorer.num_relations)
            self._build(scorer.num_relations)
        self.samplers.to(facts.device)
        if self.max_facts is not None and len(head_index) > self.max_facts:
            facts = facts[:, torch.randperm(len(head_index), device=facts.device)[: self.max_facts]]
        return self.weight * torch.stack([self._risk(scorer, facts, mode) for mode in self.modes]).mean()

    def _build(self, num_relations: int) -> None:
        index = TripleIndex(self.links, num_relations=num_relations)
        self.num_relations = num_relations
        for shared in dict.fromkeys(mode.split("-")[0] for mode in self.modes):
            self.samplers[shared] = (
                ConnectedNeighbors(index) if shared == "connected" else SharedNeighbors(index, shared, self.skip_from)
            )

    def _risk(self, scorer: Scorer, facts: Tensor, mode: str) -> Tensor:
        shared, _, compared = mode.partition("-")
        parts, mask = self.samplers[shared](facts, self.neighbors)
        rows = mask[:, 0].nonzero()[:, 0]
        factors = scorer.factors(*(part[rows] for part in parts))
        chosen = [factor for name, factor in zip("hrt", factors, strict=True) if name in (compared or "hrt")]
        vectors = as_real(reduce(torch.mul, sorted(chosen, key=Tensor.numel)))  # [B, 1 + K, d]
        risk, defined = relative_residual(vectors, mask[rows])
        return (risk * defined).sum() / defined.sum().clamp(min=1)

    def extra_repr(self) -> str:
        return f"weight={self.weight}, modes={self.modes}"
