"""Ops on tensor lists."""
