"""Readers of model files: one subpackage a format."""
