"""From a function of a row to a graph, and the phases in which its analyzers run."""
