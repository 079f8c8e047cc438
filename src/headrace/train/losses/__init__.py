"""The losses of a fit: those that a file names, their parts, and the weights of their rows."""
