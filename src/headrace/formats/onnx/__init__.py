"""ONNX: its reader and its writer."""
