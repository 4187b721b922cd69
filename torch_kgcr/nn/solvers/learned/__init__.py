"""Solvers that are trained on queries."""
