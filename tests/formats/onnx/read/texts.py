"""Models in ONNX's text syntax."""

import io

from onnx import parser

import headrace as hr


def parsed(text, opsets='"": 21'):
    return parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")


def loaded(model, opsets='"": 21', **options):
    model = parsed(model, opsets) if isinstance(model, str) else model
    return hr.load(io.BytesIO(model.SerializeToString()), **options)
