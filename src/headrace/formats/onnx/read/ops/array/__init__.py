"""Converters of the ops that move elements and compute nothing from them."""
