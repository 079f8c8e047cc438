"""What the readers share: a misfit is the file's, and a TypeError or an AttributeError is ours."""

import numpy as np
import pytest

import headrace as hr
from formats.onnx.read.texts import loaded
from formats.tensorflow.recorded import node, placeholder
from fuzzing.trials import write_model
from headrace.formats.common.signatures import signature_of
from headrace.formats.keras.support import READ as LAYERS
from headrace.formats.onnx.read.ops import rare  # noqa: F401
from headrace.formats.onnx.read.registry import CONVERTERS as ONNX
from headrace.formats.samediff.support import READ as SAMEDIFF
from headrace.formats.tensorflow.support import READ as TENSORFLOW
from headrace.formats.tflite.support import READ as TFLITE
from headrace.ir import graph


@pytest.mark.parametrize("fault", [AttributeError, TypeError])
@pytest.mark.parametrize("format", ["graphdef", "keras-h5", "onnx", "samediff", "tflite"])
def test_our_own_fault_is_not_blamed_on_the_file(format, fault, tmp_path, monkeypatch):
    def infer(op, inputs, infer=graph.infer):
        if inputs and op.name != "identity":
            raise fault("a slip")
        return infer(op, inputs)

    _, path = write_model(format, bytes(4), tmp_path)
    monkeypatch.setattr(graph, "infer", infer)
    with pytest.raises(fault, match="a slip"):
        hr.load(path)


def test_an_attribute_of_another_type_fails_only_its_runs(tmp_path):
    text = placeholder("x") + node("y", "LeakyRelu", "x", alpha='s: "low"')
    (tmp_path / "g.pbtxt").write_text(text)
    onnx = loaded('g (float[1] x) => (float[] y) { y = LeakyRelu<alpha="low">(x) }')
    for g in (hr.load(tmp_path / "g.pbtxt"), onnx):
        with pytest.raises(hr.UnsupportedError, match="'alpha'"):
            g.run({"x": np.float32([1])}, "y", backend="numpy")


def test_every_converters_annotations_can_be_read():
    onnx = [converter for versions in ONNX.values() for converter in versions.values()]
    for converter in (
        *TENSORFLOW.values(),
        *SAMEDIFF.values(),
        *LAYERS.values(),
        *onnx,
        *TFLITE.values(),
    ):
        parameters = signature_of(getattr(converter, "function", converter)).parameters
        assert "Tensor" not in [p.annotation for p in parameters.values()]
