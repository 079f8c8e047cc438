"""Pictures: the page of a graph, and what a notebook shows."""
