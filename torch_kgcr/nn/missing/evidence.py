"""One log-odds for a link, from the questions about its tail and about its head."""

import torch
from torch import Tensor

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.domains import Domains
from torch_kgcr.graph.edges import with_inverses
from torch_kgcr.graph.sparse import offsets
from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn.predictors.fusion.fusion import BoundFusion
from torch_kgcr.progress import track


class LinkEvidence:
    """A bound fusion that knows the entities' types, and scores a link from both ends.

    Args:
        scorer: The fusion.
        domains: What the types allow. It is on the links that the fusion observes.
        progress: Whether to show bars.
        deleted: Links that were deleted from the graph, and so are not missing.
    """

    def __init__(
        self, scorer: BoundFusion, domains: Domains, progress: bool = False, deleted: TripleIndex | None = None
    ) -> None:
        self.scorer, self.domains, self.index, self.progress = scorer, domains, scorer.observed, progress
        self.deleted = deleted

    def blocks(self, rows: int, description: str) -> list[slice]:
        """Slices of some rows, each of which is scored at once."""
        parts = chunks(rows, block_rows(self.index.num_nodes, self.index.device, at_least=256))
        return track(parts, description, self.progress and len(parts) > 20)  # type: ignore[return-value]

    def rows(self, keys: Tensor, rerank: bool = True) -> Tensor:
        """``[B, N]`` log-odds of the rows ``relation * N + head``. A link that cannot be missing has -inf."""
        head, rel = keys % self.index.num_nodes, keys // self.index.num_nodes
        logits = self.scorer.logits(head, rel, rerank).masked_fill_(~self.domains.allow(head, rel), -torch.inf)
        if self.deleted is not None:
            logits[self.deleted.lookup(head, rel)] = -torch.inf
        return logits

    def links(self, links: Tensor) -> Tensor:
        """The log-odds of ``[3, E]`` links: the mean of those of the tail in its row and of the head in its row."""
        head, rel, tail = with_inverses(links, self.index.num_relations)
        keys, order = (rel * self.index.num_nodes + head).sort()
        keys, row, count = keys.unique_consecutive(return_inverse=True, return_counts=True)
        logits, starts = torch.empty_like(order, dtype=torch.float32), offsets(count).tolist()
        for part in self.blocks(len(keys), "Scoring links"):
            own = slice(starts[part.start], starts[part.stop])
            logits[order[own]] = self.rows(keys[part])[row[own] - part.start, tail[order[own]]]
        return logits.view(2, -1).mean(0)
