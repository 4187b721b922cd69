"""Predictors that pass messages over the observed links."""
