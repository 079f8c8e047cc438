"""Files that are damaged, that name other files, or that hold what headrace does not know."""

import io

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import headrace as hr
from formats.onnx.read.texts import loaded, parsed

SUM = "g (float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Add(x, w) }"


def with_external_data(folder, **entries):
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").write_bytes(np.float32([9, 4, 5, 6]).tobytes())
    model = parsed(SUM)
    (w,) = model.graph.initializer
    w.ClearField("float_data")
    w.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "w.bin", "offset": "4", **entries}.items():
        w.external_data.add(key=key, value=value)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_beside_the_model(tmp_path):
    path = with_external_data(tmp_path)
    assert hr.load(path)["w"].value.tolist() == hr.load(tmp_path)["w"].value.tolist() == [4, 5, 6]
    with pytest.raises(hr.FormatError, match="give the model's path"):
        hr.load(io.BytesIO(path.read_bytes()))


def test_a_download_cache_links_both_files_into_one_folder(tmp_path):
    with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert hr.load(tmp_path / "snapshot" / "model.onnx")["w"].value.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ({"location": "../other.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "{}/other.bin"}, "outside the model's folder"),
        ({"location": "absent.bin"}, "'absent.bin', which does not exist"),
        ({"length": "99"}, "bytes 4 to 103 of 'w.bin', which has 16"),
        ({"offset": "-4"}, "which has 16"),
        ({"offset": "0"}, r"'w' does not fit float\[3\]"),
        ({"offset": "four"}, "'w' does not fit"),
    ],
)
def test_bad_external_data_is_explained(entries, problem, tmp_path):
    (tmp_path / "other.bin").write_bytes(bytes(16))
    path = with_external_data(tmp_path / "m", **{k: v.format(tmp_path) for k, v in entries.items()})
    (tmp_path / "m" / "link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(hr.FormatError, match=problem):
        hr.load(path)


def test_a_file_cut_anywhere_is_refused():
    data = parsed(SUM).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(hr.FormatError):
            hr.load(io.BytesIO(data[:length]))


def test_a_damaged_byte_gives_our_errors_or_a_graph():
    data = bytearray(parsed(SUM).SerializeToString())
    refused = 0
    for place in range(len(data)):
        for flip in (1, 0x80):
            damaged = data.copy()
            damaged[place] ^= flip
            try:
                hr.load(io.BytesIO(damaged)).run({"x": [1, 2, 3]}, backend="numpy")
            except hr.Error:
                refused += 1
    assert refused > len(data)


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("y = Add(x, absent)", "'absent' is read, but no node"),
        ("y = Neg(x)  y = Abs(x)", "two outputs of its nodes have the name 'y'"),
        ("y = Neg(z)  z = Abs(y)", "form a cycle"),
        ("x = Constant<value_float=1.0>()  y = Abs(x)", "'x' is given twice"),
    ],
)
def test_a_graph_that_does_not_connect_is_refused(nodes, problem):
    with pytest.raises(hr.FormatError, match=problem):
        loaded(f"g (float[3] x) => (float[3] y) {{ {nodes} }}")


def test_a_sparse_initialiser():
    model = parsed(SUM)
    del model.graph.initializer[:]
    parts = numpy_helper.from_array(np.float32([7]), "w"), numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    assert loaded(model)["w"].value.tolist() == [0, 7, 0]
    model.graph.sparse_initializer[0].dims[0] = 1
    with pytest.raises(hr.FormatError, match="indices of the sparse tensor 'w'"):
        loaded(model)


@pytest.mark.parametrize(
    ("node", "opsets", "reason"),
    [
        ("com.acme.Relu(x)", '"": 21, "com.acme": 1', r"com\.acme\.Relu at 'odd'"),
        ("Relu(x)", '"": 999', "opset 999 may have changed it"),
        ("Add(x, x)", '"": 6', "opset 6 is older than 7"),
        ("Gelu(x)", '"": 13', "opset 13 does not have this op"),
        ("ReduceSum<axes=[0]>(x)", '"": 13', "version 13 has no attribute 'axes'"),
        ('Gelu<approximate="sigmoid">(x)', '"": 21', "the approximation 'sigmoid'"),
        ("Transpose<perm=[1, 0]>(x)", '"": 21', "must have rank 2"),
        ("Concat(x, x)", '"": 21', "do not fit the op"),
    ],
)
def test_what_is_unknown_fails_only_the_runs_that_need_it(node, opsets, reason):
    g = loaded(f"g (float[3] x) => (float[3] y, float[3] x) {{ [odd] y = {node} }}", opsets)
    assert g["y"].shape == (3,)
    assert g.run({"x": [1, 2, 3]}, "x", backend="numpy").tolist() == [1, 2, 3]
    with pytest.raises(hr.UnsupportedError, match=reason):
        g.run({"x": [1, 2, 3]})


def test_a_version_newer_than_the_converters_is_not_guessed(monkeypatch):
    from headrace.formats.onnx.read.standard import NEWEST

    monkeypatch.setitem(NEWEST, "", 13)
    with pytest.raises(hr.UnsupportedError, match="version 14 of this op is not supported"):
        loaded(SUM).run({"x": [1, 2, 3]})


def test_an_op_is_supplied():
    text = "g (float[2] x) => (float[2] y) { y = com.acme.Scale<by=3.0>(x) }"
    g = loaded(text, '"": 21, "com.acme": 1', custom={"com.acme.Scale": lambda x, by: x * by})
    assert g.run({"x": [1, 2]}, "y", backend="numpy").tolist() == [3, 6]
