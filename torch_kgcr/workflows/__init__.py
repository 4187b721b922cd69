"""What each command does, as a function that returns it.

They print nothing. What a command says on standard error goes to the logger ``torch_kgcr``, at the level ``INFO``.
"""

from torch_kgcr.workflows.answers import Answer, Answers
from torch_kgcr.workflows.benchmarks import audit, generate
from torch_kgcr.workflows.common import Result
from torch_kgcr.workflows.comparing import compare
from torch_kgcr.workflows.exporting import export
from torch_kgcr.workflows.inspection import explain, info, reasons, rules
from torch_kgcr.workflows.missing_links import ask, ask_all, predict, predictions, score
from torch_kgcr.workflows.session import Session
from torch_kgcr.workflows.solving import evaluate, evaluate_links, run
from torch_kgcr.workflows.training import train

__all__ = [
    "Answer",
    "Answers",
    "Result",
    "Session",
    "ask",
    "ask_all",
    "audit",
    "compare",
    "evaluate",
    "evaluate_links",
    "explain",
    "export",
    "generate",
    "info",
    "predict",
    "predictions",
    "reasons",
    "rules",
    "run",
    "score",
    "train",
]
