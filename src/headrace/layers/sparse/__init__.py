"""Layers over rows of ids and sparse matrices. They touch only the weights that are in use."""
