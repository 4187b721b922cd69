"""Link predictors, regularisers and query solvers."""

from torch_kgcr.nn.kge import CIBLE, CP, ComplEx, DistMult, KGEModel, RotatE, Scorer, TransE, as_scorer
from torch_kgcr.nn.regularizers import DURA, N3, CompilE
from torch_kgcr.nn.solvers import CQD, QTO, CalibratedCQD, Calibration, CQDHybrid, Link, Solver, make_solver

__all__ = [
    "CIBLE",
    "CP",
    "CQD",
    "DURA",
    "N3",
    "QTO",
    "CQDHybrid",
    "CalibratedCQD",
    "Calibration",
    "CompilE",
    "ComplEx",
    "DistMult",
    "KGEModel",
    "Link",
    "RotatE",
    "Scorer",
    "Solver",
    "TransE",
    "as_scorer",
    "make_solver",
]
