"""Each attribute of a TensorFlow node is read, is known to have no effect, or is refused."""

import json

import pytest

import headrace as hr
from formats.tensorflow.recorded import FIXTURES, const, node, placeholder
from headrace.formats.tensorflow.attributes import WITHOUT_EFFECT
from headrace.formats.tensorflow.ops import CONVERTERS

REGISTRY = json.loads((FIXTURES / "registry.json").read_text())


def test_no_attribute_of_tensorflows_registry_is_refused():
    for op, names in REGISTRY.items():
        converter = CONVERTERS[op]
        assert set(names.replace("*", "").split()) <= converter.keywords | converter.ignored, op


def test_a_dtype_is_passed_over_only_where_something_else_decides_it():
    implied = {x[:-1] for names in REGISTRY.values() for x in names.split() if x.endswith("*")}
    free = {
        op
        for op, names in REGISTRY.items()
        for name in names.split()
        if name in implied & WITHOUT_EFFECT and name not in CONVERTERS[op].keywords
    }
    by_precision = ("Angle", "Complex", "Eig", "Imag", "IRFFT", "Real", "RFFT")
    by_function = ("BatchFunction", "Case", "If", "PartitionedCall", "Stateful", "Stateless")
    by_content = ("Const", "HostConst", "LookupTableExport", "ReadVariableOp", "ResourceGather")
    by_list = ("EmptyTensorList", "TensorArray", "TensorList")
    by_count = ("_FusedConv2D", "ParseSequenceExample")
    decided = (*by_precision, *by_function, *by_content, *by_list, *by_count)
    assert [op for op in free if not op.startswith(decided)] == []


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Relu", ["x"], {"Tresult": "type: DT_HALF"}, "attribute 'Tresult'"),
        ("Relu", ["x"], {"axes": "list {}"}, "attribute 'axes'"),
        ("Relu", ["x"], {"cap": 'placeholder: "c"'}, "attribute 'cap'"),
        ("Relu", ["x", "x"], {}, "do not fit"),
        ("QuantizeAndDequantizeV2", ["x", "c", "c"], {"round_mode": 's: "UP"'}, "round_mode 'UP'"),
        ("Dequantize", ["x", "c", "c"], {"mode": 's: "OTHER"'}, "mode 'OTHER'"),
    ],
)
def test_what_is_not_understood_fails_only_its_runs(op, inputs, attributes, message, tmp_path):
    text = placeholder("x") + const("c", 1.0) + node("other", "Neg", "x")
    (tmp_path / "g.pbtxt").write_text(text + node("y", op, *inputs, **attributes))
    g = hr.load(tmp_path / "g.pbtxt")
    assert g.run({"x": 2.0}, "other", backend="numpy") == -2
    with pytest.raises(hr.UnsupportedError, match=message):
        g.run({"x": 2.0}, "y", backend="numpy")
