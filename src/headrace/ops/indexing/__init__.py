"""Ops that pick or write elements at positions that are inputs, or that values decide."""
