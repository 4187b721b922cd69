"""The UltraQuery solver."""

from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import TripleIndex
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.predictors.message_passing.base import PathScorer
from torch_kgcr.nn.predictors.message_passing.ultra import ULTRA, BoundULTRA
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.learned.fuzzy_network import FuzzyNetwork


@register("ultraquery")
class UltraQuery(FuzzyNetwork):
    r"""The foundation model for queries of `Galkin et al. (2024) <https://arxiv.org/abs/2404.07198>`_.

    It is :class:`GNNQE` with :class:`ULTRA` for its hops, so it binds to any graph. ``load_model("ultraquery")`` has
    the authors' weights, and needs no training. See :class:`FuzzyNetwork` for the other arguments.

    Args:
        model: The network. By default an untrained one.
        threshold: A hop takes the entries of its input that are at most this for 0. The default is 0 for a new network,
            and 0.8 for a given one, as the authors advise for weights that were trained on links alone.

    Example:
        >>> from torch_kgcr import Entity, read_graph
        >>> kg = read_graph("umls")
        >>> UltraQuery(observed=kg.train)(kg.encode([Entity("virus").follow("causes").follow("affects")])).shape
        torch.Size([1, 135])
    """

    inductive = "all"

    def __init__(
        self,
        model: ULTRA | None = None,
        observed: Data | None = None,
        threshold: float | None = None,
        dropout: float = 0.25,
        temperature: float = 0.2,
    ) -> None:
        if not isinstance(model, ULTRA | None):
            raise InputError(f"ultraquery runs on ULTRA, such as ultra_4g, and not on {type(model).__name__}")
        super().__init__(1, observed, dropout, temperature)
        self.model = ULTRA() if model is None else model
        self.threshold = (0.0 if model is None else 0.8) if threshold is None else threshold
        self.observed.to(device_of(self.model, self.observed.device))

    def network_on(self, index: TripleIndex) -> PathScorer:
        return BoundULTRA(self.model, index, by_forward_relation=False)

    def project(self, network: PathScorer, source: Tensor, rel_type: Tensor) -> Tensor:
        return network.project(source * (source > self.threshold), rel_type)
