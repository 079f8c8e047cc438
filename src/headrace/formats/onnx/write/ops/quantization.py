"""Quantisation, by the ops' formulas."""

from headrace.formats.onnx.write.ops.elementwise import export_elementwise
from headrace.formats.onnx.write.registry import exports

exports("quantize", "requantize", "dequantize")(export_elementwise)
