"""The classical models of `ai.onnx.ml`. Importing this package registers their converters."""

from headrace.formats.onnx.read.ml import linear, scores, svm, trees  # noqa: F401
