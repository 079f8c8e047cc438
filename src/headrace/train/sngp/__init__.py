"""`hr.sngp`: a classifier head whose variance grows with the distance from the training data.

It follows Liu et al., "Simple and Principled Uncertainty Estimation with Deterministic Deep
Learning via Distance Awareness" (2020).
"""

from headrace.train.sngp.heads import Head, head
from headrace.train.sngp.norms import bound_norms
from headrace.train.sngp.solving import solve

__all__ = ["Head", "bound_norms", "head", "solve"]
__dir__ = __all__.copy
