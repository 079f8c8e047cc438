"""Readers and batches."""
