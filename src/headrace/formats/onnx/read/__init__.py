"""ONNX models. These modules need the `onnx` extra, so import them late."""
