"""Ops that read a shape, or rearrange elements by their positions alone."""
