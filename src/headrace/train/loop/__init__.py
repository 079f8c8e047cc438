"""The loop of a fit, with its validation, listeners and history."""
