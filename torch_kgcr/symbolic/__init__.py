"""Exact answers, hardness, reasoning trees and query sampling: what follows from the graph alone."""

from torch_kgcr.symbolic.audit import Audit, hardness
from torch_kgcr.symbolic.exact import answers
from torch_kgcr.symbolic.reasoning import reasoning_tree
from torch_kgcr.symbolic.residual import strata
from torch_kgcr.symbolic.sampling import sample_queries

__all__ = ["Audit", "answers", "hardness", "reasoning_tree", "sample_queries", "strata"]
