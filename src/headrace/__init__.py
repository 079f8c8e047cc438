"""A dataflow-graph engine that runs trained models without their frameworks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
