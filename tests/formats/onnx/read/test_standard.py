"""The reader has the standard's messages and schemas without importing the onnx package."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, helper, numpy_helper

import headrace as hr
from formats.onnx.read.texts import loaded, parsed
from headrace.formats.onnx import messages
from headrace.formats.onnx.read import schemas


def test_the_table_agrees_with_the_onnx_package():
    """`fixtures/make_standard.py` writes it."""
    table, compared = schemas.tabled(), 0
    for theirs in defs.get_all_schemas_with_history():
        if theirs.since_version <= table.last.get(theirs.domain, 0):
            ours = table.at(theirs.domain, theirs.name, theirs.since_version)
            assert ours.since_version == theirs.since_version
            assert ours.attributes == {key: x.type.value for key, x in theirs.attributes.items()}
            assert (ours.max_input, ours.max_output) == (theirs.max_input, theirs.max_output)
            assert [x.type_str for x in ours.inputs] == [x.type_str for x in theirs.inputs]
            assert [set(x.types) for x in ours.outputs] == [x.types for x in theirs.outputs]
            compared += 1
    assert compared > 500


def test_the_messages_have_the_fields_of_the_onnx_package():
    for name, ours in messages.ModelProto.DESCRIPTOR.file.message_types_by_name.items():
        theirs = onnx.ModelProto.DESCRIPTOR.file.message_types_by_name.get(name, ours)
        for field in ours.fields:
            other = theirs.fields_by_number.get(field.number, field)
            assert (field.name, field.type) == (other.name, other.type)


def test_an_opset_beyond_the_table_is_looked_up_in_the_package(monkeypatch):
    monkeypatch.setitem(schemas.tabled().last, "", 13)
    monkeypatch.delitem(schemas.tabled().ops[""], "HardSwish")
    g = loaded("g (float[2] x) => (float[2] y) { y = HardSwish(x) }", '"": 14')
    assert g.run({"x": [-4, 4]}, "y", backend="numpy").tolist() == [0, 4]


def test_a_usual_model_is_read_without_the_package(tmp_path):
    text = (
        "g (float[2] x) => (float[2] y) <float16[2] w = {1, 2}> { v = Cast<to=1>(w) y = Add(x, v) }"
    )
    onnx.save(parsed(text), path := tmp_path / "model.onnx")
    script = (
        "import sys; sys.modules.update(onnx=None, ml_dtypes=None); import headrace as hr; "
        "hr.load(sys.argv[1]).run({'x': [1, 2]}, backend='numpy')"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_definition_without_the_package_names_the_extra(monkeypatch):
    model = parsed("g (float[2] x) => (float[2] y) { y = MeanVarianceNormalization<axes=[0]>(x) }")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(hr.UnsupportedError, match='pip install "onnx>='):
        loaded(model).run({"x": [1, 2]}, backend="numpy")


@pytest.mark.parametrize("code", sorted({*range(1, 17)} - {TensorProto.STRING}))
@pytest.mark.parametrize("raw", [False, True])
def test_each_element_type_is_read_as_the_package_does(code, raw):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    values = np.array([[0, 1, -1], [100, -128, 2**40 + 3 if dtype.itemsize > 2 else 7]]).astype(
        dtype
    )
    values = values * (1 + 2j) if dtype.kind == "c" else values
    tensor = helper.make_tensor("w", code, [2, 3], values.tobytes() if raw else values, raw)
    assert tensor.HasField("raw_data") == raw
    body = helper.make_graph([], "g", [], [onnx.ValueInfoProto(name="w")], [tensor])
    got = loaded(helper.make_model(body))["w"].value
    assert got.dtype == dtype and got.tobytes() == numpy_helper.to_array(tensor).tobytes()
