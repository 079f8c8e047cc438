"""The core ops, each with the builder functions that make it, and `Tensor`."""
