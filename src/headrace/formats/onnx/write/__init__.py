"""Writes a graph as an ONNX model. These modules need the `onnx` extra, so import them late."""
