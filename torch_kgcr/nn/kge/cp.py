"""The CP model."""

from torch.nn import Embedding

from torch_kgcr.nn.kge.distmult import DistMult


class CP(DistMult):
    """The canonical polyadic decomposition (Hitchcock 1927): :class:`DistMult` with separate embeddings for tails."""

    def _build(self, width: int) -> None:
        super()._build(width)
        self.tail_emb = Embedding(self.num_nodes, width)

    @property
    def targets(self) -> Embedding:
        return self.tail_emb
