"""The CLMPT solver."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter, TransformerEncoder, TransformerEncoderLayer

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import QueryBatch, QuerySet
from torch_kgcr.nn.predictors.embedding.complex import ComplEx
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.learned.embedding import QueryEmbedding, candidate_products
from torch_kgcr.nn.vectors import as_complex, as_real
from torch_kgcr.query import walk

_HEADS = 8


@register("clmpt")
class CLMPT(QueryEmbedding):
    r"""The logical message passing transformer of `Zhang et al. (2024) <https://arxiv.org/abs/2402.12954>`_.

    On ComplEx's vectors, a link :math:`r(u, v)` of the query sends :math:`z_u \circ r` to :math:`v` and
    :math:`z_v \circ \bar r` to :math:`u`, both times −1 if it is negated. Anchors stay fixed. Once for each variable
    of the query, every variable becomes the mean output of a transformer over its messages and its own state.
    An entity's score is its cosine to the answer variable, and the loss is InfoNCE.

    A negation applies to one link. Of a negated path, as the authors have it, that is the last. A negated intersection
    and a variable that is fixed to an entity are refused.
    The defaults are the authors' for FB15k-237. See :class:`QueryEmbedding` for the other arguments.

    Args:
        hidden_channels: ComplEx's rank, which is a multiple of 4.
        num_layers: The transformer's layers.
        dropout: The transformer's.
        pre_norm: Whether it normalises before each block, and not after.
        temperature: The loss takes the softmax of the cosines over this.

    Example:
        >>> from torch_kgcr import Entity
        >>> solver = CLMPT(5, 2, hidden_channels=8, mlp_channels=16).start_from(ComplEx(5, 2, 8, init_scale=0.1))
        >>> solver([Entity(0).follow(1).follow(0)]).shape
        torch.Size([1, 5])
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int = 1000,
        mlp_channels: int = 8192,
        num_layers: int = 2,
        dropout: float = 0.1,
        pre_norm: bool = False,
        temperature: float = 0.05,
        negatives: int = 128,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, mlp_channels, negatives)
        require_positive(num_layers=num_layers, temperature=temperature)
        if (width := 2 * hidden_channels) % _HEADS:
            raise InputError(f"CLMPT has {_HEADS} heads, so its rank must be a multiple of 4; got {hidden_channels}")
        self.num_layers, self.dropout, self.pre_norm, self.temperature = num_layers, dropout, pre_norm, temperature
        self.nodes, self.relations = (Parameter(0.1 * torch.randn(n, width)) for n in (num_nodes, 2 * num_relations))
        self.existential, self.free = Parameter(torch.rand(width)), Parameter(torch.rand(width))
        layer = TransformerEncoderLayer(width, _HEADS, mlp_channels, dropout, batch_first=True, norm_first=pre_norm)
        self.encoder = TransformerEncoder(layer, num_layers, enable_nested_tensor=False)

    def start_from(self, model: ComplEx) -> Self:
        """Returns this solver, with a copy of the embeddings of a trained ``model`` of its sizes."""
        if not isinstance(model, ComplEx) or model.node_emb.weight.shape != self.nodes.shape:
            raise InputError(f"CLMPT starts from a ComplEx of this graph and of rank {self.hidden_channels}")
        self.load_state_dict({"nodes": model.node_emb.weight, "relations": model.rel_emb.weight}, strict=False)
        return self

    def embed(self, batches: Sequence[QueryBatch]) -> list[Tensor]:
        graphs = [_Graph(self, batch) for batch in batches]
        for left in reversed(range(max(len(graph.depth) for graph in graphs))):
            # A variable is updated only while enough rounds are left for that to reach the answer.
            by_length = defaultdict(list)
            for graph in (graph for graph in graphs if left < len(graph.depth)):
                for node in (node for node, depth in graph.depth.items() if depth <= left):
                    tokens = graph.tokens(node)
                    by_length[tokens.shape[1]].append((graph, node, tokens))
            for updates in by_length.values():
                states = self.encoder(torch.cat([tokens for *_, tokens in updates])).mean(1)
                for (graph, node, _), state in zip(updates, states.split([len(u[2]) for u in updates]), strict=True):
                    graph.states[node] = state
        return [graph.states[-1] for graph in graphs]

    def compare(self, queries: Tensor, candidates: Tensor | None) -> Tensor:
        return candidate_products(F.normalize(queries), lambda entities: F.normalize(self.nodes[entities]), candidates)

    def logits(self, scores: Tensor) -> Tensor:
        return scores / self.temperature

    def loss(self, queries: QuerySet) -> Tensor:
        negatives = torch.randint(self.num_nodes, (len(queries), self.negatives), device=self.nodes.device)
        return -self.logits(self.sampled_scores(queries, negatives)).log_softmax(1)[:, 0]


class _Link(NamedTuple):
    """A link out of a node, with its complex ``[B, d]`` relation, which has the sign of any negation."""

    source: int
    relation: Tensor


class _Graph:
    """A batch's query graph. In the walk, a node is an anchor's number, or the links into a variable."""

    def __init__(self, solver: CLMPT, batch: QueryBatch) -> None:
        self.solver, self.batch, self.rel_type = solver, batch, batch.rel_type(solver.num_relations)
        self.states: list[Tensor] = []
        self.links: dict[int, list[_Link]] = defaultdict(list)  # By the node that receives.
        root = self._variable(self._links(walk(batch.shape, self)), solver.free)  # type: ignore[arg-type]
        self.depth = {root: 0}
        for node in sorted(self.links, reverse=True)[1:]:  # A variable's last link comes from its parent.
            self.depth[node] = self.depth[self.links[node][-1].source] + 1

    def tokens(self, node: int) -> Tensor:
        messages = [as_real(as_complex(self.states[source]) * relation) for source, relation in self.links[node]]
        return torch.stack([*messages, self.states[node]], dim=1)

    def _variable(self, links: list[_Link], state: Tensor) -> int:
        node = len(self.states)
        self.states.append(state.expand(len(self.batch), -1).contiguous())
        for source, relation in links:
            if source in self.links:
                self.links[source].append(_Link(node, relation.conj()))
        self.links[node] = list(links)
        return node

    def _links(self, node: int | list[_Link]) -> list[_Link]:
        if isinstance(node, int):
            raise InputError(f"CLMPT cannot fix a variable to an entity; use another solver for {self.batch.type}")
        return node

    def anchor(self, column: int) -> int:
        self.states.append(self.solver.nodes[self.batch.anchors[:, column]])
        return len(self.states) - 1

    def everything(self) -> list[_Link]:
        return []

    def project(self, source: int | list[_Link], column: int) -> list[_Link]:
        node = source if isinstance(source, int) else self._variable(source, self.solver.existential)
        return [_Link(node, as_complex(self.solver.relations[self.rel_type[:, column]]))]

    def intersect(self, left: int | list[_Link], right: int | list[_Link]) -> list[_Link]:
        return self._links(left) + self._links(right)

    def subtract(self, kept: int | list[_Link], negated: int | list[_Link]) -> list[_Link]:
        if len(links := self._links(negated)) != 1:
            raise InputError(
                f"CLMPT negates single links, and no intersection; use another solver for {self.batch.type}"
            )
        return [*self._links(kept), _Link(links[0].source, -links[0].relation)]
