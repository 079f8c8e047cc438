"""The `preprocess_input` functions of `keras.applications`."""

from __future__ import annotations

import re
from functools import partial

from headrace.errors import UnsupportedError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32
from headrace.layers.operations import Operation

_MODES = {
    "caffe": "resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception",
    "torch": "densenet",
}
_UNCHANGED = ("convnext", "efficientnet", "efficientnet_v2")


def preprocessor(path: str) -> Operation | None:
    match = re.fullmatch(r"keras\.applications\.(\w+)\.preprocess_input", path)
    family = match[1] if match else None
    if family == "imagenet_utils":
        return _preprocess
    if family in _UNCHANGED:
        return lambda x, data_format=None: x
    modes = (mode for mode, families in _MODES.items() if family in families.split())
    return next((partial(_preprocess, mode=mode) for mode in modes), None)


def _preprocess(x: Tensor, data_format: str | None = None, mode: str = "caffe") -> Tensor:
    if data_format not in (None, "channels_last") or mode not in _MODES:
        raise UnsupportedError(f"the mode {mode!r} with the format {data_format!r} is not read")
    x = x if x.dtype.kind == "f" else x.astype(FLOAT32)
    if mode == "tf":
        return x / 127.5 - 1
    if mode == "torch":
        return (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return x[..., ::-1] - [103.939, 116.779, 123.68]
