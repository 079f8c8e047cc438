"""What lets threads share a graph: locks on its variables, and the deadlines of runs."""
