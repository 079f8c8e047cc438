"""Fitting a graph to data, and scoring it."""
