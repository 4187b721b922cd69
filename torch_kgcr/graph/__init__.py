"""Graphs, their index, and queries as tensors."""

from torch_kgcr.graph.connected import connected
from torch_kgcr.graph.edges import to_data, triples_of
from torch_kgcr.graph.health import graph_health
from torch_kgcr.graph.index import TripleIndex
from torch_kgcr.graph.knowledge_graph import KnowledgeGraph
from torch_kgcr.graph.query_set import Queries, QueryBatch, QueryExamples, QuerySet
from torch_kgcr.graph.splits import random_split, temporal_split
from torch_kgcr.graph.vocabulary import Vocabulary

__all__ = [
    "KnowledgeGraph",
    "Queries",
    "QueryBatch",
    "QueryExamples",
    "QuerySet",
    "TripleIndex",
    "Vocabulary",
    "connected",
    "graph_health",
    "random_split",
    "temporal_split",
    "to_data",
    "triples_of",
]
