"""Converters of the ops that interpolate between pixels."""
