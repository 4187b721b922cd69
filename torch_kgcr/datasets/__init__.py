"""The field's benchmarks as PyG datasets. The built-in graphs need none: ``read_graph("umls")``."""

from torch_kgcr.datasets.base import KnowledgeGraphDataset
from torch_kgcr.datasets.grail import GraIL
from torch_kgcr.datasets.graphs import ICEWS18, WN18RR, CoDExS, FB15k237, RNNLogic
from torch_kgcr.datasets.queries import NELL995, BetaE, PlusH

__all__ = [
    "ICEWS18",
    "NELL995",
    "WN18RR",
    "BetaE",
    "CoDExS",
    "FB15k237",
    "GraIL",
    "KnowledgeGraphDataset",
    "PlusH",
    "RNNLogic",
]
