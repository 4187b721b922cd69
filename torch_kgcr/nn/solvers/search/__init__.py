"""Solvers that search over the scores of a link predictor."""
