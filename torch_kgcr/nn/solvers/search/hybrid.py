"""The CQD-Hybrid solver."""

from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import require_positive
from torch_kgcr.nn.predictors.protocol import Predictor
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.nn.solvers.search.cqd import CQD
from torch_kgcr.nn.solvers.search.fuzzy import Hop


@register("cqd-hybrid")
class CQDHybrid(CQD):
    """:class:`CQD` that remembers the observed links (`Gregucci et al. 2025 <https://arxiv.org/abs/2410.12537>`_).

    An observed link is worth 1, and any other 0.9 times what it is worth to :class:`CQD`. Entities that observed links
    alone reach do not use up the beam. Without negation, easy answers score exactly 1 and nothing else does.
    See :class:`CQD` for the other arguments.

    Args:
        observed: The links to remember.
        normalization: As in :class:`CQD`, but ``"auto"`` takes the plain softmax inside a negation. Observed links rule
            answers out there, so predicted ones should count for little.
        max_known: Of the entities that observed links reach, the model scores the rows of this many, lowest ids
            first, or of ``beam`` if that is more. The observed links of all are followed.

    Example:
        >>> from torch_kgcr import Entity, read_graph
        >>> from torch_kgcr.nn import ComplEx
        >>> kg = read_graph([("flu", "causes", "fever"), ("aspirin", "treats", "fever")], split=False)
        >>> solver = CQDHybrid(ComplEx(kg.num_nodes, kg.num_relations, 8), kg.train)
        >>> scores = solver(kg.encode([Entity("flu").follow("causes").follow("treats", inverse=True)]))
        >>> kg.entities[int(scores.argmax())], scores.max().item()
        ('aspirin', 1.0)
    """

    ceiling = 0.9
    _under_negation = "softmax"

    def __init__(
        self,
        model: Predictor,
        observed: Data,
        beam: int = 64,
        t_norm: str = "product",
        normalization: str = "auto",
        max_known: int = 512,
        *,
        num_relations: int | None = None,
    ) -> None:
        super().__init__(model, observed, beam, t_norm, normalization, num_relations=num_relations)
        require_positive(max_known=max_known)
        self.max_known = max_known

    def _beams(self, values: Tensor) -> tuple[Beam, Beam]:
        """The entities whose rows are scored, and those whose observed links are followed. Some are worth 0."""
        is_certain = values == 1
        certain, best = Beam.where(is_certain, values), Beam.top(values.masked_fill(is_certain, 0), self.beam)
        return best.join(certain.first(max(self.max_known, self.beam))), best.join(certain)

    def select(self, values: Tensor) -> Beam:
        return self._beams(values)[0].positive()

    def followed(self, values: Tensor, beam: Beam) -> Tensor:
        return super().followed(values, beam).masked_fill_(values == 1, 1)

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        scored, followed = (source, source) if isinstance(source, Beam) else self._beams(source)
        return self.follow_observed(self._predict(scored, hop), followed, hop)

    def observed_truth(self, hop: Hop) -> float:
        return 1.0

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, max_known={self.max_known}"
