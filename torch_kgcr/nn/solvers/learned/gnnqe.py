"""The GNN-QE solver."""

from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.graph import TripleIndex
from torch_kgcr.nn.predictors.message_passing.base import PathScorer, mlp
from torch_kgcr.nn.predictors.message_passing.nbfnet import BoundNBFNet, NBFNet
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.learned.fuzzy_network import FuzzyNetwork


@register("gnn-qe")
class GNNQE(FuzzyNetwork):
    r"""The graph neural network query executor of `Zhu et al. (2022) <https://arxiv.org/abs/2205.10128>`_.

    A hop from the fuzzy set :math:`p` along :math:`q` runs :class:`NBFNet` from the boundary :math:`b_v = p_v e_q`,
    and takes the sigmoid. It binds to any graph with its relations.
    The defaults are the authors' for FB15k-237. See :class:`FuzzyNetwork` for the other arguments.

    Args:
        hidden_channels: The width of a state.
        num_layers: The number of layers.
        concat_layers: Whether the readout sees the states of all layers, and not only the last.
        weigh_by_answers: Whether a training query counts by its number of answers.

    Example:
        >>> from torch_kgcr import Entity, read_graph
        >>> kg = read_graph("umls")
        >>> solver = GNNQE(kg.num_relations).bind(kg.train)
        >>> solver(kg.encode([Entity("virus").follow("causes").follow("affects")])).shape
        torch.Size([1, 135])
    """

    inductive = "entities"

    def __init__(
        self,
        num_relations: int,
        hidden_channels: int = 32,
        num_layers: int = 4,
        dropout: float = 0.25,
        temperature: float = 0.2,
        concat_layers: bool = False,
        weigh_by_answers: bool = False,
        observed: Data | None = None,
    ) -> None:
        super().__init__(num_relations, observed, dropout, temperature)
        self.hidden_channels, self.num_layers = hidden_channels, num_layers
        self.concat_layers, self.weigh_by_answers = concat_layers, weigh_by_answers
        self.network = NBFNet(num_relations, hidden_channels, num_layers)
        if concat_layers:
            self.network.mlp = mlp(width := (num_layers + 1) * hidden_channels, width, 1)

    def network_on(self, index: TripleIndex) -> PathScorer:
        return BoundNBFNet(self.network, index)

    def project(self, network: PathScorer, source: Tensor, rel_type: Tensor) -> Tensor:
        return network.project(source, rel_type, self.concat_layers)

    def query_weights(self, num_answers: Tensor) -> Tensor:
        return num_answers.float() if self.weigh_by_answers else super().query_weights(num_answers)
