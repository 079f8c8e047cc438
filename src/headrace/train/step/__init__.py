"""One step of a fit as a graph: its objective, gradients and updates."""
