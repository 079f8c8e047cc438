"""Checking feeds, keeping plans, listeners, and running."""
