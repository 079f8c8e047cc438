"""Marshalled functions of each Python, against what Python itself makes of their source."""

import base64
import marshal
import re
import struct

import numpy as np
import pytest

import headrace as hr
from formats.keras.lambdas.lambda_files import CODE, lambda_layer, load, side_by_side, sources
from headrace.formats.keras.lambdas import marshalled, opcodes
from headrace.formats.keras.lambdas.decompiler import decompile

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


def defined(source, name="f"):
    scope = {"K": np}
    exec(source, scope)
    return scope[name]


def outputs(folder, function, **config):
    g = load(folder, X.shape[1:], lambda_layer(function, **config))
    return g.run({"x": X}, list(g.outputs.values()), backend="numpy")


def as_saved(data):
    return [base64.b64encode(data).decode(), None, None]


def code_of(python, start):
    (code,) = (x[0] for source, x in CODE[python].items() if source.startswith(start))
    return base64.b64decode(code)


def assert_same(actual, expected, source):
    for y, right in zip(
        actual, expected if isinstance(expected, list) else [expected], strict=True
    ):
        np.testing.assert_allclose(y, right, rtol=1e-5, atol=1e-6, err_msg=source)


@pytest.mark.parametrize("python", CODE)
def test_functions_give_what_python_gives(tmp_path, python):
    listed = sources("syntax.txt")
    g = side_by_side(tmp_path, X.shape[1:], [CODE[python][source] for source in listed])
    results = g.run({"x": X}, list(g.outputs.values()), backend="numpy")
    for y, source in zip(results, listed, strict=True):
        assert_same([y], defined(source)(X.copy()), source)


@pytest.mark.parametrize("python", CODE)
def test_printed_functions_give_the_same(python):
    for source in sources("syntax.txt"):
        code, defaults, closure = CODE[python][source]
        if closure is None:
            text = decompile(base64.b64decode(code)).source
            printed = defined(re.sub("^lambda", "f = lambda", text.replace("<lambda>", "f")))
            y = printed(X.copy(), *defaults or ())
            assert_same(y if isinstance(y, list) else [y], defined(source)(X.copy()), text)


@pytest.mark.parametrize("python", CODE)
def test_errors_name_what_stopped_a_function(tmp_path, python):
    listed = sources("refused.txt")
    g = side_by_side(tmp_path, X.shape[1:], [CODE[python][source] for source in listed])
    for i, source in enumerate(listed):
        with pytest.raises(hr.UnsupportedError, match=re.escape(source.split("\n")[0][2:])):
            g.run({"x": X}, f"f{i}", backend="numpy")


def test_a_summary_shows_each_function_also_once_saved(tmp_path):
    function = CODE["3.8"]["f = lambda x: x / 127.5 - 1.0"]
    load(tmp_path, [3], lambda_layer(function)).save(tmp_path / "model.hr")
    assert "  f: lambda x: x / 127.5 - 1.0\n" in str(hr.load(tmp_path / "model.hr").summary())


def test_code_that_old_keras_saved_as_characters(tmp_path):
    code = code_of("3.6", "f = lambda x: x / 127.5").decode("raw_unicode_escape")
    assert_same(outputs(tmp_path, [code, None, None]), X / 127.5 - 1, code)


@pytest.mark.parametrize("python", ["3.6", "3.10", "3.12"])
def test_code_whose_backslashes_windows_replaced(python):
    data = code_of(python, "def f(x):\n    batch")
    assert b"\\" in data
    assert decompile(data.replace(b"\\", b"/")).source == decompile(data).source


def test_readings_that_differ_are_refused(monkeypatch):
    monkeypatch.setitem(opcodes.OPCODES[9], 27, ("BINARY_MULTIPLY", 0))
    with pytest.raises(hr.UnsupportedError, match=r"x / 127.5 .* or as .*x \* 127.5"):
        decompile(code_of("3.8", "f = lambda x: x / 127.5"))


def test_long_expressions_need_no_deep_stack(tmp_path):
    data = marshal.dumps(defined("f = lambda x: x" + " + 1" * 400).__code__)
    np.testing.assert_allclose(outputs(tmp_path, as_saved(data))[0], X + 400, rtol=1e-5)


def test_branches_do_not_multiply_without_bound():
    source = "def f(x, a):\n" + "    if a: x = -x\n" * 40 + "    return x"
    with pytest.raises(hr.UnsupportedError, match="too long"):
        decompile(marshal.dumps(defined(source).__code__))


def doubling(count):
    """Tuples that each hold the one before twice, by reference."""
    pairs = (b"\xa9\x02" + (b"r" + struct.pack("<i", i)) * 2 for i in range(count))
    return b")" + bytes([count + 1]) + b"\xa9\x01N" + b"".join(pairs)


@pytest.mark.parametrize("data", [b")\x01" * 5000, doubling(20), b"N" * 70_000], ids=len)
def test_the_parser_has_limits(data):
    with pytest.raises(hr.UnsupportedError, match=r"too large|longer than"):
        marshalled.read_code(data)


@pytest.mark.parametrize(
    "data", [b"", b"(\xff\xff\xff\x7f", b"\xa9\x01r\0\0\0\0", b"s\xff\xff\xff\xff"]
)
def test_what_is_no_code_is_refused(data):
    with pytest.raises(hr.UnsupportedError, match="damaged"):
        decompile(data)
