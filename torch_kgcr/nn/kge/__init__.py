"""Link predictors, and the protocol that hides their differences."""

from torch_kgcr.nn.kge.adapt import as_scorer
from torch_kgcr.nn.kge.base import KGEModel
from torch_kgcr.nn.kge.cible import CIBLE
from torch_kgcr.nn.kge.complex import ComplEx
from torch_kgcr.nn.kge.cp import CP
from torch_kgcr.nn.kge.distmult import DistMult
from torch_kgcr.nn.kge.rotate import RotatE
from torch_kgcr.nn.kge.scorer import Scorer
from torch_kgcr.nn.kge.transe import TransE

__all__ = ["CIBLE", "CP", "ComplEx", "DistMult", "KGEModel", "RotatE", "Scorer", "TransE", "as_scorer"]
