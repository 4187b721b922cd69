"""Link predictors, regularisers and query solvers."""

# A new predictor or solver takes one line here.
from torch_kgcr.nn.predictors.adapt import as_scorer as as_scorer
from torch_kgcr.nn.predictors.embedding.base import KGEModel as KGEModel
from torch_kgcr.nn.predictors.embedding.cible import CIBLE as CIBLE
from torch_kgcr.nn.predictors.embedding.complex import ComplEx as ComplEx
from torch_kgcr.nn.predictors.embedding.cp import CP as CP
from torch_kgcr.nn.predictors.embedding.distmult import DistMult as DistMult
from torch_kgcr.nn.predictors.embedding.rotate import RotatE as RotatE
from torch_kgcr.nn.predictors.embedding.transe import TransE as TransE
from torch_kgcr.nn.predictors.fusion.calibration import Calibration as Calibration
from torch_kgcr.nn.predictors.fusion.fusion import Fusion as Fusion
from torch_kgcr.nn.predictors.message_passing.nbfnet import NBFNet as NBFNet
from torch_kgcr.nn.predictors.message_passing.ultra import ULTRA as ULTRA
from torch_kgcr.nn.predictors.protocol import Predictor as Predictor
from torch_kgcr.nn.predictors.protocol import ReadsGraph as ReadsGraph
from torch_kgcr.nn.predictors.protocol import Scorer as Scorer
from torch_kgcr.nn.predictors.protocol import ScoresTails as ScoresTails
from torch_kgcr.nn.predictors.reasons import Reason as Reason
from torch_kgcr.nn.predictors.reasons import Rule as Rule
from torch_kgcr.nn.predictors.rules.neurallp import NeuralLP as NeuralLP
from torch_kgcr.nn.predictors.rules.rnnlogic import RNNLogic as RNNLogic
from torch_kgcr.nn.predictors.rules.rules import Rules as Rules
from torch_kgcr.nn.registry import register as register
from torch_kgcr.nn.regularizers.compile import CompilE as CompilE
from torch_kgcr.nn.regularizers.dura import DURA as DURA
from torch_kgcr.nn.regularizers.n3 import N3 as N3
from torch_kgcr.nn.solvers.counting import AnswerFrequency as AnswerFrequency
from torch_kgcr.nn.solvers.counting import RelaxedPaths as RelaxedPaths
from torch_kgcr.nn.solvers.factory import make_solver as make_solver
from torch_kgcr.nn.solvers.protocol import Link as Link
from torch_kgcr.nn.solvers.protocol import Solver as Solver
from torch_kgcr.nn.solvers.search.base import BeamSearch as BeamSearch
from torch_kgcr.nn.solvers.search.calibrated import CalibratedCQD as CalibratedCQD
from torch_kgcr.nn.solvers.search.cqd import CQD as CQD
from torch_kgcr.nn.solvers.search.distrust import Distrust as Distrust
from torch_kgcr.nn.solvers.search.hybrid import CQDHybrid as CQDHybrid
from torch_kgcr.nn.solvers.search.qto import QTO as QTO

__all__ = [name for name, value in list(globals().items()) if getattr(value, "__module__", "").startswith(__name__)]
