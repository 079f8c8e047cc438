"""`hr.optim`: optimisers, and schedules for their learning rates.

Formulas and defaults are those of Keras 3, except where a class says otherwise.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
