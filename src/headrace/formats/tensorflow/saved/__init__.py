"""SavedModels and .meta graphs: a graph, with its signatures, checkpoint and assets."""
