"""Static analyses of a graph: constants, liveness and batch independence."""
