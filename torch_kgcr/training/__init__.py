"""One training loop, its tasks, and whatever else is fitted or tuned."""

from torch_kgcr.nn.recipe import (
    BatchSettings,
    CompilESettings,
    FusionSettings,
    LossSettings,
    ModelSettings,
    QuerySettings,
    Recipe,
    Schedule,
)
from torch_kgcr.nn.record import Record
from torch_kgcr.training.calibrating import calibrate
from torch_kgcr.training.fusion import fit_fusion
from torch_kgcr.training.loop import Task, Trainer
from torch_kgcr.training.pipeline import Pipeline
from torch_kgcr.training.predictors import train
from torch_kgcr.training.presets import make_recipe
from torch_kgcr.training.queries import train_solver
from torch_kgcr.training.rules.mining import mine_rules
from torch_kgcr.training.search import tune_recipe
from torch_kgcr.training.stages import Stage
from torch_kgcr.training.tuning import tune_solver, tune_solvers

__all__ = [
    "BatchSettings",
    "CompilESettings",
    "FusionSettings",
    "LossSettings",
    "ModelSettings",
    "Pipeline",
    "QuerySettings",
    "Recipe",
    "Record",
    "Schedule",
    "Stage",
    "Task",
    "Trainer",
    "calibrate",
    "fit_fusion",
    "make_recipe",
    "mine_rules",
    "train",
    "train_solver",
    "tune_recipe",
    "tune_solver",
    "tune_solvers",
]
