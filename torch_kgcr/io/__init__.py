"""Graphs, query sets and models, from files and to files."""

from torch_kgcr.io.betae_writer import write_queries
from torch_kgcr.io.graphs import read_graph
from torch_kgcr.io.models import load_model, save_model
from torch_kgcr.io.queries import read_queries

__all__ = ["load_model", "read_graph", "read_queries", "save_model", "write_queries"]
