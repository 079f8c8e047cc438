"""Fitting a graph to data, and scoring it."""

import lazy_loader

# The public namespaces, each imported on its first use.
__getattr__ = lazy_loader.attach(__name__, ["metrics", "optim", "sngp"])[0]
