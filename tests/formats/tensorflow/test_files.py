"""Telling formats apart, reading each, and saying what is wrong with a file."""

import json
import os
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import FIXTURES, Case, const, dims, node, placeholder

with np.load(FIXTURES / "network.npz") as answers:
    IMAGE, SCORES = answers["image"], answers["scores"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "tfjs", tmp_path / "model")


def edit(folder, change):
    model = json.loads((folder / "model.json").read_text())
    change(model)
    (folder / "model.json").write_text(json.dumps(model))


def assert_scores(path, backend="numpy"):
    (scores,) = hr.load(path).run({"image": IMAGE}, backend=backend).values()
    np.testing.assert_allclose(scores, SCORES, rtol=1e-4, atol=1e-5)


def assert_refused(path, problem):
    with pytest.raises(hr.FormatError, match=problem) as caught:
        hr.load(path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["text.pbtxt", "tfjs", "tfjs/model.json"])
def test_each_format_gives_tensorflows_scores(name, backend):
    assert_scores(FIXTURES / name, backend)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["text.pbtxt", "tfjs/model.json"])
def test_text_may_come_from_windows_under_any_name(name, encoding, folder):
    (folder / "saved").write_text("\n" + (FIXTURES / name).read_text(), encoding, newline="\r\n")
    assert_scores(folder / "saved")


def test_text_may_hold_comments_and_fields_that_are_not_read(load):
    g = load("# a graph\n", const("c", 2.0).replace("op:", 'device: "/cpu:0" later { a: 1 } op:'))
    assert g["c"].value == 2


def test_the_signature_names_inputs_and_outputs(folder):
    g = hr.load(folder)
    assert (g.inputs, g.outputs) == ({"pixels": g["image:0"]}, {"classes": g["scores:0"]})
    assert g["flat"].dtype == np.int64
    assert (g.summary().format, g.summary().ops["_FusedConv2D"]) == ("TF.js graph model", 1)
    edit(folder, lambda m: m.update(userDefinedMetadata={"signature": m.pop("signature")}))
    assert list(hr.load(folder).outputs) == ["classes"]
    edit(folder, lambda m: m.pop("userDefinedMetadata"))
    assert list(hr.load(folder).outputs) == ["scores:0"]


def test_string_weights_are_as_long_as_they_say(tmp_path):
    names = {"words": "string", "number": "int32"}
    (tmp_path / "shard").write_bytes(b"\1\0\0\0a\0\0\0\0" + np.int32([7, 8]).tobytes())
    weights = [{"name": name, "shape": [2], "dtype": dtype} for name, dtype in names.items()]
    model = {
        "modelTopology": {"node": [{"name": name, "op": "Const"} for name in names]},
        "weightsManifest": [{"paths": ["shard"], "weights": weights}],
    }
    (tmp_path / "model.json").write_text(json.dumps(model))
    g = hr.load(tmp_path)
    assert (g["words"].value.tolist(), g["number"].value.tolist()) == ([b"a", b""], [7, 8])


def test_files_may_be_links_into_a_cache(folder, tmp_path):
    (links := tmp_path / "snapshot").mkdir()
    for file in folder.iterdir():
        (links / file.name).symlink_to(file)
    assert_scores(links / "model.json")


def test_a_constant_stored_once_takes_no_memory(load):
    load(const("c", 1.0))
    tracemalloc.start()
    g = load(const("c", 1.0, shape=[30000, 30000]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert g["c"].shape == (30000, 30000)
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (b"name,age\nAda,36\n", "is not a model"),
        (b"\x89PNG\r\n\x1a\n\0\0", "is not a model"),
        (b"\x80\x04}\x94.", "is a pickle"),
        (b'{"name": "package"}', "is not a model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b'{"modelTopology": {"node": [', "JSON is cut off or damaged"),
        (b'node {\n name: "a"\n op: ', "cut off or damaged"),
        (b"\x89HDF\r\n\x1a\n", "HDF5 is cut off"),
        (b"PK\3\4config.json", "zip is cut off"),
        (b'{"modelTopology": {"model_config": {}}}', "needs the field 'weightsManifest'"),
        (b"\x08\x07\x12\x01a\x3a\x02\x0a\x00", "ONNX model states no opset"),
        (b"\x08\x01\x12\x02\x12\x00", "starts as a SavedModel, but is cut off"),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(content, problem, tmp_path):
    (tmp_path / "model").write_bytes(content)
    assert_refused(tmp_path / "model", problem)


def test_a_pytorch_file_gets_the_advice_to_export_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:  # the entries of torch.save
        for name in ("data.pkl", "byteorder", "data/0", "version"):
            archive.writestr(f"model/{name}", "0")
    assert_refused(tmp_path / "model.pt", "torch.onnx.export")


def test_a_number_too_large_for_its_field_is_refused(tmp_path):
    (tmp_path / "graph").write_text(node("a", "Placeholder", dtype=f"type: {2**63 - 1}"))
    assert_refused(tmp_path / "graph", "out of range")


def test_missing_and_cut_off_files(tmp_path):
    assert_refused(tmp_path / "absent.pb", "does not exist")
    assert_refused(tmp_path, "holds no model.json")
    path = Case("products-sizes", tmp_path).path
    path.write_bytes(path.read_bytes()[:301])
    assert_refused(path, "cut off")


def test_missing_short_and_foreign_shards(folder):
    shard = folder / "group1-shard2of2"
    content = shard.read_bytes()
    shard.write_bytes(content[:-1])
    assert_refused(folder, "group1-shard2of2.*cut off")
    shard.write_bytes(content * 2)
    assert_refused(folder, "but the manifest lists")
    shard.unlink()
    assert_refused(folder, "'group1-shard2of2' does not exist")
    os.mkfifo(shard)
    assert_refused(folder, "'group1-shard2of2' is a pipe")


@pytest.mark.parametrize("path", ["../shard", "/shard", "a/../../shard", "C:\\shard", "", 3])
def test_a_shard_cannot_leave_the_folder(path, folder):
    edit(folder, lambda model: model["weightsManifest"][0].update(paths=[path]))
    assert_refused(folder, "does not name a file in the model's folder")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"shape": "3"}, "'depthwise'.*needs the field 'shape'"),
        ({"shape": [-1]}, "no shape"),
        ({"shape": [2**40]}, "exceeds the limit"),
        ({"dtype": "float128"}, "'float128' is none of"),
        ({"quantization": {"dtype": "uint8"}}, "needs the field 'scale'"),
        ({"quantization": {"dtype": "uint8", "scale": 10**400}}, "needs the field 'scale'"),
        ({"quantization": {"dtype": "uint8", "scale": np.nan}}, "needs the field 'scale'"),
        ({"name": "other"}, "lacks the constant 'depthwise'"),
    ],
)
def test_a_malformed_manifest_names_the_weight(fields, problem, folder):
    edit(folder, lambda model: model["weightsManifest"][0]["weights"][0].update(fields))
    assert_refused(folder, problem)


def test_a_malformed_topology_or_signature(folder):
    edit(folder, lambda model: model["signature"]["outputs"].update(more={"name": "gone:0"}))
    assert_refused(folder, "needs 'gone'")
    for odd in ({"i": float("inf")}, {"type": "\ud800"}, 5):
        edit(folder, lambda model, x=odd: model["modelTopology"]["node"][0].update(attr={"a": x}))
        assert_refused(folder, "modelTopology is damaged")
    edit(folder, lambda model: model["modelTopology"]["node"][0].update(input=5, attr={}))
    assert_refused(folder, "modelTopology is damaged")


SHORT = f'tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims(2)} }} tensor_content: "abcd" }}'


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ([node("a", "Neg", "b")], "'a' needs 'b', which is not in the graph"),
        ([node("a", "NoOp", "^b")], "'a' needs 'b', which is not in the graph"),
        ([placeholder("a"), node("b", "Neg", "a:1")], "'a:1' is read"),
        ([placeholder("a"), placeholder("a")], "more than one node is named 'a'"),
        ([node("a", "Neg", "b"), node("b", "Neg", "a")], "'a', 'b' form a cycle"),
        ([const("c", 1.0, shape=[2**20, 2**20])], "'c'.*exceeds the limit"),
        ([const("c", [1.0, 2.0, 3.0], shape=[2])], "3 values are too many"),
        ([node("c", "Const", value=SHORT)], "4 bytes do not make"),
    ],
)
def test_a_damaged_graph_names_its_nodes(nodes, problem, load):
    with pytest.raises(hr.FormatError, match=problem):
        load(*nodes)


@pytest.mark.parametrize("option", [{"signature": "serving_default"}, {"tags": ["serve"]}])
def test_options_of_other_formats_are_refused(option):
    with pytest.raises(hr.FormatError, match=f"leave out `{next(iter(option))}`"):
        hr.load(FIXTURES / "text.pbtxt", **option)
