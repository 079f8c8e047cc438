"""`Tensor`, the builder, and the functions that compose the primitive ops."""

import lazy_loader

# The public namespaces, each imported on its first use.
__getattr__ = lazy_loader.attach(
    __name__,
    ["fft", "image", "init", "linalg", "lists", "loss", "nn", "random", "special", "strings"],
)[0]
