"""Predictors that reason by logical rules."""
