"""Query solvers: ``solver(queries)`` gives a truth value for every entity."""

from torch_kgcr.nn.solvers.base import Solver
from torch_kgcr.nn.solvers.calibrated import CalibratedCQD
from torch_kgcr.nn.solvers.calibration import Calibration
from torch_kgcr.nn.solvers.cqd import CQD
from torch_kgcr.nn.solvers.explanation import Link
from torch_kgcr.nn.solvers.factory import SOLVERS, make_solver
from torch_kgcr.nn.solvers.hybrid import CQDHybrid
from torch_kgcr.nn.solvers.qto import QTO

__all__ = ["CQD", "QTO", "SOLVERS", "CQDHybrid", "CalibratedCQD", "Calibration", "Link", "Solver", "make_solver"]
