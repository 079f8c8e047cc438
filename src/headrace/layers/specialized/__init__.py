"""Layers that few models have. Importing this registers those that only files can ask for."""

from headrace.layers.specialized import applications, cudnn, locally_connected, projections

__all__ = ["applications", "cudnn", "locally_connected", "projections"]
