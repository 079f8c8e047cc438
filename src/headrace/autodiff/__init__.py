"""Reverse-mode differentiation: it adds ordinary nodes to the graph."""
