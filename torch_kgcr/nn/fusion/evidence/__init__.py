"""The sources of evidence that a fusion's reranker reads, one in each file."""

from torch_kgcr.nn.fusion.evidence.composite import CompositeEvidence
from torch_kgcr.nn.fusion.evidence.counts import CountEvidence
from torch_kgcr.nn.fusion.evidence.rules import RuleEvidence
from torch_kgcr.nn.fusion.evidence.scores import ScoreEvidence
from torch_kgcr.nn.fusion.evidence.vectors import VectorEvidence

DEFAULT_SOURCES = (ScoreEvidence, CountEvidence, VectorEvidence, RuleEvidence, CompositeEvidence)
