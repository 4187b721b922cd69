"""What each command does, as a function that returns it.

They print nothing. What a command says on standard error goes to the logger ``torch_kgcr``, at the level ``INFO``.
"""

from torch_kgcr.workflows.answers import Answer, Answers, ask
from torch_kgcr.workflows.benchmarks import audit, generate
from torch_kgcr.workflows.common import Result
from torch_kgcr.workflows.comparing import compare
from torch_kgcr.workflows.inspection import explain, info, reasons, rules
from torch_kgcr.workflows.solving import evaluate, evaluate_links, run
from torch_kgcr.workflows.training import train

__all__ = [
    "Answer",
    "Answers",
    "Result",
    "ask",
    "audit",
    "compare",
    "evaluate",
    "evaluate_links",
    "explain",
    "generate",
    "info",
    "reasons",
    "rules",
    "run",
    "train",
]
