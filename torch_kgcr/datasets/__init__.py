"""The field's benchmarks as PyG datasets. The built-in graphs need none: ``read_graph("umls")``."""

from torch_kgcr.datasets.base import KnowledgeGraphDataset
from torch_kgcr.datasets.graphs import ICEWS18, WN18RR, FB15k237, RNNLogic
from torch_kgcr.datasets.queries import NELL995, BetaE, PlusH

__all__ = ["ICEWS18", "NELL995", "WN18RR", "BetaE", "FB15k237", "KnowledgeGraphDataset", "PlusH", "RNNLogic"]
