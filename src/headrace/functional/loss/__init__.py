"""`hr.loss`: loss functions, which take the labels first and the model's output second.

Each adds its result to `g.losses`. All take the options `weights`, `mask`, `reduction` and `name`,
which `squared_error` describes.
"""

from headrace.functional.loss.classification import (
    dice,
    hinge,
    log_loss,
    sigmoid_cross_entropy,
    sigmoid_focal,
    softmax_cross_entropy,
    softmax_focal,
    sparse_softmax_cross_entropy,
)
from headrace.functional.loss.regression import (
    absolute_error,
    cosine_distance,
    huber,
    poisson,
    squared_error,
)
from headrace.functional.loss.sequences import ctc

__all__ = [
    "absolute_error",
    "cosine_distance",
    "ctc",
    "dice",
    "hinge",
    "huber",
    "log_loss",
    "poisson",
    "sigmoid_cross_entropy",
    "sigmoid_focal",
    "softmax_cross_entropy",
    "softmax_focal",
    "sparse_softmax_cross_entropy",
    "squared_error",
]
__dir__ = __all__.copy
