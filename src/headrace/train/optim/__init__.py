"""`hr.optim`: optimisers, and schedules for their learning rates.

Formulas and defaults are those of Keras 3, except where a class says otherwise.
"""

from headrace.train.optim.algorithms import (
    SGD,
    AdaBelief,
    Adadelta,
    Adagrad,
    Adam,
    AdaMax,
    AdamW,
    AMSGrad,
    Nadam,
    PlainNadam,
    RMSProp,
)
from headrace.train.optim.schedules import (
    ByEpoch,
    CosineDecay,
    CosineRestarts,
    Cyclic,
    ExponentialDecay,
    InverseTimeDecay,
    Logistic,
    PiecewiseConstant,
    PolynomialDecay,
    PolynomialGrowth,
    StepDecay,
    WarmUp,
)

__all__ = [
    "SGD",
    "AMSGrad",
    "AdaBelief",
    "AdaMax",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "ByEpoch",
    "CosineDecay",
    "CosineRestarts",
    "Cyclic",
    "ExponentialDecay",
    "InverseTimeDecay",
    "Logistic",
    "Nadam",
    "PiecewiseConstant",
    "PlainNadam",
    "PolynomialDecay",
    "PolynomialGrowth",
    "RMSProp",
    "StepDecay",
    "WarmUp",
]
