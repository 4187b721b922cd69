"""What GNN-QE and UltraQuery share: fuzzy sets that a network projects along the observed links."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import QueryBatch, QuerySet, TripleIndex, to_data
from torch_kgcr.graph.edges import triple_keys, turned_forward
from torch_kgcr.nn.predictors.message_passing.base import PathScorer
from torch_kgcr.nn.solvers.protocol import Solver
from torch_kgcr.query.shapes import last_hops
from torch_kgcr.query.walk import Step, walk_in_step


class FuzzyNetwork(Solver):
    r"""A solver in which a variable is a vector :math:`p \in [0, 1]^N`, and a hop is a run of a graph network.

    An anchor is one-hot, AND is :math:`xy`, OR is :math:`x + y - xy` and NOT is :math:`1 - x`. A score is
    :math:`\log((p + \epsilon) / (1 - p + \epsilon))` with :math:`\epsilon = 10^{-10}`. No gradient flows into a hop's
    input. The loss is the binary cross-entropy of all entities: the answers share a weight of 1, and the others share
    one by the softmax of their scores over ``temperature``.

    Args:
        num_relations: The number of relations, without inverses.
        observed: The links that it may know. It has no table of entities, so :meth:`bind` takes other graphs.
        dropout: In :meth:`loss`, each link that the exact traversal of a hop would take is hidden from that hop with
            this chance, along with its inverse, unless one of its ends has no other link.
        temperature: See above.
    """

    has_truth_values = True

    def __init__(self, num_relations: int, observed: Data | None, dropout: float, temperature: float) -> None:
        require_positive(temperature=temperature)
        super().__init__(1, num_relations, observed)
        self.dropout, self.temperature = dropout, temperature

    @abstractmethod
    def network_on(self, index: TripleIndex) -> PathScorer:
        """Returns the network, bound to the links of ``index``."""

    @abstractmethod
    def project(self, network: PathScorer, source: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the ``[B, N]`` logits of a ``network`` after the hop from ``source`` along ``[B]`` ``rel_type``."""

    def _prepared(self) -> PathScorer:
        if not self.is_bound:
            raise InputError(f"{type(self).__name__} reads the graph, and has none here; use solver.bind(observed)")
        return self._cached[0] if self._cached else self.network_on(self.observed)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self.project(self._prepared(), F.one_hot(head_index, self.num_nodes).float(), rel_type)

    def score_batch(self, batch: QueryBatch) -> Tensor:
        return self.score_batches([batch])[0]

    def score_batches(self, batches: Sequence[QueryBatch], hiding: bool = False) -> list[Tensor]:
        """As in :class:`Solver`. With ``hiding``, links are dropped as in training."""
        algebras = [_Sets(self, batch, hiding) for batch in batches]

        def project(steps: list[Step[Tensor]]) -> list[Tensor]:
            source = torch.cat([step.source for step in steps], dim=1).detach()
            rel_type = torch.cat([algebras[step.tree].rel_type[:, step.column] for step in steps])
            sizes, out = [step.source.shape[1] for step in steps], torch.zeros_like(source)
            network = self._traversed(source[1], rel_type, out[1]) if hiding else self._prepared()
            last = rel_type.new_tensor([step.column in last_hops(batches[step.tree].shape) for step in steps])
            last = last.repeat_interleave(rel_type.new_tensor(sizes)).bool()
            for rows, needs_gradient in ((~last, False), (last, torch.is_grad_enabled())):
                with torch.set_grad_enabled(needs_gradient):
                    out[0, rows] = self.project(network, source[0, rows], rel_type[rows]).sigmoid().to(out.dtype)
            return list(out.split(sizes, dim=1))

        roots = walk_in_step([batch.shape for batch in batches], algebras, project)
        return [((root[0] + 1e-10) / (1 - root[0] + 1e-10)).log() for root in roots]

    def _traversed(self, exact: Tensor, rel_type: Tensor, reached: Tensor) -> PathScorer:
        """Marks where the links from ``[B, N]`` exact sets lead. Returns the network without some of those links."""
        index, sizes = self.observed, (self.num_nodes, self.num_relations)
        row, head = exact.nonzero().T
        pair, tail = index.lookup(head, rel_type[row])
        reached[row[pair], tail] = 1
        used, links = torch.stack([head[pair], rel_type[row[pair]], tail]), index.triples()
        used = turned_forward(used, self.num_relations)
        degree, links = torch.bincount(links[0], minlength=sizes[0]), links[:, links[1] < sizes[1]]
        dropped = torch.isin(triple_keys(links, *sizes), triple_keys(used, *sizes)) & (degree[links[::2]] > 1).all(0)
        dropped &= torch.rand(len(dropped), device=index.device) < self.dropout
        return self.network_on(TripleIndex(to_data(links[:, ~dropped], *sizes)))

    def truth(self, scores: Tensor) -> Tensor:
        return scores.double().sigmoid()

    def queries_at_once(self, batch: QueryBatch) -> int:
        rows = self._prepared().rows_at_once if torch.is_grad_enabled() else super().queries_at_once(batch)
        return max(1, rows // max(1, len(last_hops(batch.shape))))

    def loss(self, queries: QuerySet) -> Tensor:
        assert queries.hard is not None
        scores = queries.in_order(self.score_batches(queries.batches, hiding=self.dropout > 0))
        true = torch.zeros_like(scores, dtype=torch.bool).index_put_(
            tuple(queries.hard), scores.new_ones((), dtype=torch.bool)
        )
        false = (scores.detach() / self.temperature).masked_fill(true, -torch.inf).softmax(1).nan_to_num()
        weight = torch.where(true, 1 / true.sum(1, keepdim=True), false * (false > 1e-12))  # No denormal numbers.
        return (F.binary_cross_entropy_with_logits(scores, true.to(scores.dtype), reduction="none") * weight).sum(1) / 2


class _Sets:
    """Nodes as ``[1, B, N]`` fuzzy sets or, with the exact sets under them, as ``[2, B, N]``."""

    def __init__(self, solver: FuzzyNetwork, batch: QueryBatch, exact: bool) -> None:
        self.batch, self.rel_type = batch, batch.rel_type(solver.num_relations)
        self.size = 1 + exact, len(batch), solver.num_nodes

    def anchor(self, column: int) -> Tensor:
        return self.everything().zero_().scatter_(2, self.batch.anchors[:, column, None].expand(self.size[0], -1, 1), 1)

    def everything(self) -> Tensor:
        return torch.ones(self.size, device=self.rel_type.device)

    def intersect(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def unite(self, left: Tensor, right: Tensor) -> Tensor:
        return (left + right - left * right).clamp(max=1)

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        return kept * (1 - negated)
