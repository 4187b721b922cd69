"""The CQD-Hybrid solver."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.nn.solvers.beam import Beam
from torch_kgcr.nn.solvers.cqd import CQD
from torch_kgcr.nn.solvers.fuzzy import Hop


class CQDHybrid(CQD):
    """:class:`CQD` with a memory (Gregucci et al. 2025): an observed link is worth 1, and any other at most 0.9.

    Entities that observed links alone reach do not use up the beam. Without negation, easy answers score exactly 1
    and nothing else does. See :class:`CQD` for the other arguments.

    Args:
        observed: The links to remember.
        max_known: Of the entities that observed links reach, the model scores the rows of this many, lowest ids
            first, or of ``beam`` if that is more. The observed links of all are followed.
    """

    ceiling = 0.9

    def __init__(
        self,
        model: Any,
        observed: Data,
        beam: int = 64,
        t_norm: str = "product",
        normalization: str = "softmax",
        max_known: int = 512,
        *,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, beam, t_norm, normalization, num_relations=num_relations)
        require_positive(max_known=max_known)
        self.max_known = max_known

    def _beams(self, values: Tensor) -> tuple[Beam, Beam]:
        """The entities whose rows are scored, and those whose observed links are followed."""
        certain = Beam.where(values == 1, values)
        rest = values.clone() if torch.is_grad_enabled() else values
        rest[certain.query, certain.entity] = 0
        best = Beam.best(rest, self.beam)
        if rest is values:
            values[certain.query, certain.entity] = 1
        return best.join(certain.first(max(self.max_known, self.beam))), best.join(certain)

    def select(self, values: Tensor) -> Beam:
        return self._beams(values)[0]

    def followed(self, values: Tensor, beam: Beam) -> Tensor:
        return super().followed(values, beam).masked_fill_(values == 1, 1)

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        scored, followed = (source, source) if isinstance(source, Beam) else self._beams(source)
        return self.follow_observed(self._predict(scored, hop, isinstance(source, Beam)), followed, hop)

    def observed_truth(self, hop: Hop) -> float:
        return 1.0

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, max_known={self.max_known}"
