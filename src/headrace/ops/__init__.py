"""The primitive ops, by family. Each has its type rule, NumPy kernel, VJP, cost and batch rule."""
