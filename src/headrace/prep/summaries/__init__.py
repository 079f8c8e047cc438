"""Mergeable summaries, in NumPy: what an analyzer keeps of the rows that it has seen."""
