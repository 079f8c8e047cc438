"""Kernels: each is a frozen description that can write its own loop nest."""
