"""Training link predictors."""

from torch_kgcr.training.loop import calibrate, train
from torch_kgcr.training.recipes import Recipe, make_recipe
from torch_kgcr.training.record import Record
from torch_kgcr.training.search import tune_recipe

__all__ = ["Recipe", "Record", "calibrate", "make_recipe", "train", "tune_recipe"]
