"""What the solvers share that embed a query and compare it with each entity."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Sequential

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import QueryBatch, QuerySet
from torch_kgcr.graph.negatives import one_of_each, others
from torch_kgcr.nn.predictors.message_passing.base import mlp
from torch_kgcr.nn.solvers.protocol import Solver
from torch_kgcr.query.walk import Step, walk_in_step


class QueryEmbedding(Solver):
    """A solver with a vector for each query. A union is multiplied out, and an entity has its best branch's score.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations, without inverses.
        hidden_channels: The dimensions of an embedding.
        mlp_channels: The width of the network's hidden layers.
        negatives: The false answers that a training query is compared with.
    """

    def __init__(self, num_nodes: int, num_relations: int, hidden_channels: int, mlp_channels: int, negatives: int):
        require_positive(num_nodes=num_nodes, num_relations=num_relations, negatives=negatives)
        require_positive(hidden_channels=hidden_channels, mlp_channels=mlp_channels)
        super().__init__(num_nodes, num_relations)
        self.hidden_channels, self.mlp_channels, self.negatives = hidden_channels, mlp_channels, negatives

    @abstractmethod
    def embed(self, batches: Sequence[QueryBatch]) -> list[Tensor]:
        """Returns the ``[B, D]`` vectors of each of some ``batches`` that have no union."""

    @abstractmethod
    def compare(self, queries: Tensor, candidates: Tensor | None) -> Tensor:
        """Returns the scores, for ``[B, D]`` ``queries``, of ``[B, C]`` ``candidates`` or else of all entities."""

    def score_batch(self, batch: QueryBatch) -> Tensor:
        return self.score_batches([batch])[0]

    def score_batches(self, batches: Sequence[QueryBatch], candidates: Tensor | None = None) -> list[Tensor]:
        """As in :class:`Solver`. With ``candidates``, by the position of each query, only those are scored."""
        cases = [batch.disjuncts() for batch in batches]
        flat = [case for own in cases for case in own]
        wanted = None if candidates is None else candidates[torch.cat([case.position for case in flat])]
        scores = self.compare(torch.cat(self.embed(flat)), wanted).split([sum(map(len, own)) for own in cases])
        return [part.unflatten(0, (len(own), -1)).amax(0) for part, own in zip(scores, cases, strict=True)]

    def queries_at_once(self, batch: QueryBatch) -> int:
        return max(1, super().queries_at_once(batch) // len(batch.disjuncts()))

    def sampled_scores(self, queries: QuerySet, negatives: Tensor) -> Tensor:
        """``[B, 1 + K]``: the scores of one random answer of each query, and of its ``[B, K]`` negatives."""
        assert queries.hard is not None
        candidates = torch.cat([one_of_each(queries.hard, len(queries))[:, None], negatives], dim=1)
        return queries.in_order(self.score_batches(queries.batches, candidates))


class SetEmbedding(QueryEmbedding):
    r"""A query embedding with an operator for each node of the tree, and the loss of Ren and Leskovec (2020).

    .. math:: -\tfrac12 \log \sigma(s_+) - \tfrac1{2K} \sum_k \log \sigma(-s_k)

    Here :math:`s_+` is the score of one answer and :math:`s_k` those of :math:`K` non-answers. A query with :math:`n`
    answers has the weight :math:`1 / \sqrt{4 + n}`.

    Attributes:
        binary: Whether that is the loss. Otherwise it is the cross-entropy of the answer among the non-answers, which
            ranks better after a short training.
    """

    binary = True

    @abstractmethod
    def anchor(self, entity: Tensor) -> Tensor:
        """Returns the ``[B, D]`` embeddings of ``[B]`` anchors ``entity``."""

    def everything(self) -> Tensor:
        """Returns the ``[D]`` embedding of all entities. Without it, a free variable is refused."""
        raise InputError(f"{type(self).__name__} has no embedding for a free variable")

    @abstractmethod
    def project(self, source: Tensor, rel_type: Tensor) -> Tensor:
        """Returns ``[B, D]`` ``source`` after a hop along ``[B]`` ``rel_type``."""

    @abstractmethod
    def intersect(self, branches: Tensor) -> Tensor:
        """Returns the ``[B, D]`` intersection of ``[K, B, D]`` ``branches``."""

    @abstractmethod
    def negate(self, source: Tensor) -> Tensor:
        """Returns the complement of ``[B, D]`` ``source``."""

    def embed(self, batches: Sequence[QueryBatch]) -> list[Tensor]:
        algebras = [_Branches(self, batch) for batch in batches]

        def project(steps: list[Step[list[Tensor]]]) -> list[list[Tensor]]:
            sources = [algebras[step.tree].met(step.source) for step in steps]
            rel_type = torch.cat([algebras[step.tree].rel_type[:, step.column] for step in steps])
            return [[part] for part in self.project(torch.cat(sources), rel_type).split(list(map(len, sources)))]

        roots = walk_in_step([batch.shape for batch in batches], algebras, project)
        return [algebra.met(root) for algebra, root in zip(algebras, roots, strict=True)]

    def loss(self, queries: QuerySet) -> Tensor:
        assert queries.hard is not None
        row, answer = queries.hard
        negatives, exists = others(row, answer, (len(queries), self.negatives), self.num_nodes)
        scores = self.sampled_scores(queries, negatives)
        if not self.binary:
            return -scores.log_softmax(1)[:, 0] * exists
        return (F.softplus(-scores[:, 0]) + F.softplus(scores[:, 1:]).mean(1) * exists) / 2

    def query_weights(self, num_answers: Tensor) -> Tensor:
        return (4.0 + num_answers).rsqrt()


class _Branches:
    """Nodes as lists of embeddings that are yet to be intersected, since that operator takes all at once."""

    def __init__(self, solver: SetEmbedding, batch: QueryBatch) -> None:
        self.solver, self.batch, self.rel_type = solver, batch, batch.rel_type(solver.num_relations)

    def met(self, branches: list[Tensor]) -> Tensor:
        return branches[0] if len(branches) == 1 else self.solver.intersect(torch.stack(branches))

    def anchor(self, column: int) -> list[Tensor]:
        return [self.solver.anchor(self.batch.anchors[:, column])]

    def everything(self) -> list[Tensor]:
        return [self.solver.everything().expand(len(self.batch), -1)]

    def intersect(self, left: list[Tensor], right: list[Tensor]) -> list[Tensor]:
        return left + right

    def subtract(self, kept: list[Tensor], negated: list[Tensor]) -> list[Tensor]:
        return [*kept, self.solver.negate(self.met(negated))]


def candidate_products(queries: Tensor, table: Callable[[Tensor | slice], Tensor], candidates: Tensor | None) -> Tensor:
    """The products of ``[B, D]`` vectors with the rows that ``table`` makes for each one's candidates, or for all."""
    if candidates is None:
        return queries @ table(slice(None)).T
    entities, column = candidates.unique(return_inverse=True)
    return (queries @ table(entities).T).gather(1, column)


def perceptron(*widths: int) -> Sequential:
    """An :func:`mlp` with Xavier's initial weights."""
    network = mlp(*widths)
    for layer in list(network)[::2]:
        torch.nn.init.xavier_uniform_(layer.get_parameter("weight"))
    return network


def uniform_table(rows: int, width: int, bound: float) -> torch.nn.Parameter:
    """Embeddings that start uniform between minus and plus ``bound``."""
    return torch.nn.Parameter(torch.empty(rows, width).uniform_(-bound, bound))
