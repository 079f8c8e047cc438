"""`hr.metrics`: the metrics for `hr.evaluate` and `hr.fit`, computed in bounded memory."""

from headrace.train.metrics.classes import F1, Accuracy, ConfusionMatrix, Precision, Recall, TopK
from headrace.train.metrics.curves import PR, ROC, Calibration
from headrace.train.metrics.metric import Metric
from headrace.train.metrics.values import MAE, MSE, R2, Mean

__all__ = [
    "F1",
    "MAE",
    "MSE",
    "PR",
    "R2",
    "ROC",
    "Accuracy",
    "Calibration",
    "ConfusionMatrix",
    "Mean",
    "Metric",
    "Precision",
    "Recall",
    "TopK",
]
__dir__ = __all__.copy
