"""Rewrites that hold on any machine."""
