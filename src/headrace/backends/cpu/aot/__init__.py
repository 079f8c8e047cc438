"""Ahead-of-time compilation: programs written out as a shared library and a file of weights."""
