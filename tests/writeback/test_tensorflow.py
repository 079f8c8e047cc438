"""GraphDefs, SavedModels, TF.js graph models and SameDiff's files take new weights."""

import io
import json
import shutil
from pathlib import Path

import farmhash
import numpy as np
import pytest

import headrace as hr
from formats.samediff import writing as samediff
from formats.tensorflow.recorded import const, function, library, node, placeholder
from formats.tensorflow.saved.models import MODELS
from headrace.formats.tensorflow.graphdef import parse_binary, parse_text
from headrace.formats.tensorflow.saved.checkpoint import Checkpoint
from writeback.tuning import assert_holds, files_in, tune

EXPORTED = Path(__file__).parent / "fixtures" / "exported"
TFJS = MODELS.parents[1] / "fixtures" / "tfjs"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("classifier", {}),
        ("classifier", {"signature": "features"}),
        ("sharded", {}),  # whose kernels lie in slices
        ("old", {"signature": "project"}),  # whose kernel is two variables
        ("old", {"tags": ["eval", "cpu"]}),
        ("old_text", {"signature": "project"}),
    ],
)
def test_only_the_checkpoint_of_a_saved_model_changes(tmp_path, name, options):
    g = hr.load(MODELS / name, **options)
    new = {key: x.value * 2 + 1 for key, x in g.variables.items() if "offset" not in key}
    for key, value in new.items():
        g.set_value(key, value)
    g.save(tmp_path / "tuned", like=MODELS / name)
    assert_holds(tmp_path / "tuned", new, **options)
    old, copy = files_in(MODELS / name), files_in(tmp_path / "tuned")
    assert old.keys() == copy.keys()
    assert {key.partition("/")[0] for key in old if old[key] != copy[key]} == {"variables"}


def test_the_fingerprint_follows_the_checkpoint(tmp_path):
    folder = shutil.copytree(MODELS / "sharded", tmp_path / "model")
    (folder / "fingerprint.pb").write_bytes(b"\x08\x07\x28\x01")  # a graph's hash, a checkpoint's
    tune(g := hr.load(folder))
    g.save(folder, like=folder)
    data = (folder / "fingerprint.pb").read_bytes()
    expected = farmhash.Fingerprint64((folder / "variables/variables.index").read_bytes())
    assert parse_binary(data, "Fingerprint").checkpoint_hash == expected
    assert b"\x08\x07" in data


def test_both_copies_of_a_weight_in_an_export_of_keras_change(tmp_path):
    """A session restores those under `_all_variables`, and tf.saved_model.load the others."""
    tune(g := hr.load(EXPORTED))
    g.save(tmp_path, like=EXPORTED)
    checkpoint = Checkpoint(tmp_path / "saved_model.pb", "variables/variables")
    for group in ("_all_variables/", "variables/"):
        stored = [checkpoint.read(key) for key in checkpoint.keys() if key.startswith(group)]  # noqa: SIM118
        assert {x.tobytes() for x in stored} == {x.value.tobytes() for x in g.variables.values()}


def test_a_meta_graph_gets_a_checkpoint_of_its_own_name(tmp_path):
    folder = shutil.copytree(MODELS / "training", tmp_path / "training")
    g = hr.load(folder / "model-7")
    g.set_value("kernel/part_1", new := g["kernel/part_1"].value + 1)
    for target in (folder / "tuned", tmp_path / "elsewhere" / "tuned.meta"):
        g.save(target, like=folder / "model-7")
        assert_holds(target, {"kernel/part_1": new})
    assert files_in(MODELS / "training").items() < files_in(folder).items()


def test_changed_strings_are_refused(tmp_path):
    g = hr.load(MODELS / "text")
    g.set_value("labels:0", ["a", "b"])
    with pytest.raises(hr.GraphError, match="strings of 'labels"):
        g.save(tmp_path / "tuned", like=MODELS / "text")


def call(name, source):
    return node(
        name, "PartitionedCall", source, f='func { name: "f" }', Tout="list { type: DT_FLOAT }"
    )


BODY = [const("w", [1.0, 2.0], shape=[2]), node("m", "Mul", "a", "w:output:0")]
GRAPH = (
    "# a comment with a brace {\n"
    + placeholder("x")
    + const("w", [5.0], shape=[2]).replace("op:", 'device: "/cpu:0 }" op:')
    + node("sum", "AddV2", "x", "w")
    + call("first", "sum")
    + call("y", "first")
    + library(function("f", ["a"], BODY, ["m:z:0"]))
)


@pytest.mark.parametrize("suffix", [".pbtxt", ".pb"])
def test_constants_change_in_the_graph_and_in_its_functions(tmp_path, suffix):
    unknown = b"\xa2\x06\x03abc"  # a field that headrace's schema lacks
    data = parse_text(GRAPH).SerializeToString() + unknown if suffix == ".pb" else GRAPH.encode()
    (source := tmp_path / f"model{suffix}").write_bytes(data)
    g = hr.load(source)
    g.set_value("w", [10, 20])
    g.set_value("first/w", [2, 3])
    with pytest.raises(hr.GraphError, match="'first/w:0' and 'y/w:0' differ, but are one weight"):
        g.save(source, like=source)
    hr.edit.replace(g, "y/w", "first/w")
    g.save(source, like=source)
    assert hr.load(source).run({"x": [1.0, 1.0]}, "y", backend="numpy").tolist() == [44, 189]
    for kept in [unknown] if suffix == ".pb" else [b"# a comment", b'device: "/cpu:0 }"']:
        assert kept in source.read_bytes()


def test_a_quantised_tfjs_model_gets_new_ranges_and_keeps_its_layout(tmp_path):
    folder = shutil.copytree(TFJS, tmp_path / "web")
    g = hr.load(folder)
    new = {key: g[key].value * 3 + 0.1 for key in ("depthwise", "filter", "bias", "dense")}
    for key, value in new.items():
        g.set_value(key, value)
    with pytest.warns(UserWarning, match="3 weights are rounded to float16, uint16, uint8"):
        g.save(folder / "tuned.json", like=folder / "model.json")
    assert files_in(TFJS).items() < files_in(folder).items()

    old, copy = (json.loads((folder / x).read_text()) for x in ("model.json", "tuned.json"))
    (group,), (before,) = copy.pop("weightsManifest"), old.pop("weightsManifest")
    assert copy == old
    shards = [(folder / name).read_bytes() for name in group["paths"]]
    assert list(map(len, shards)) == [len((folder / x).read_bytes()) for x in before["paths"]]
    data = io.BytesIO(b"".join(shards))
    for entry in group["weights"]:
        scheme = entry.get("quantization", entry)
        dtype = np.dtype(scheme["dtype"])
        stored = np.frombuffer(data.read(dtype.itemsize * np.prod(entry["shape"])), dtype)
        values = stored * scheme.get("scale", 1) + scheme.get("min", 0)
        error = scheme["scale"] * 0.501 if "scale" in scheme else 2e-3 * (scheme is not entry)
        np.testing.assert_allclose(values, g[entry["name"]].value.ravel(), 0, error)


def test_samediff_arrays_keep_their_order_of_bytes_and_of_axes(tmp_path):
    def file_with(kernel, offset):
        file = samediff.File()
        file.variable("w", kernel)
        file.variables["w"][4] = samediff.array(kernel, "F")
        file.op(
            "add",
            "y",
            file.op("mmul", "p", file.placeholder("x", [-1, 2]), "w"),
            file.constant("b", offset),
        )
        return file.bytes()

    kernel, offset = np.arange(6, dtype="f").reshape(2, 3), np.float32([1, 2, 3])
    (source := tmp_path / "model.fb").write_bytes(file_with(kernel, offset))
    g = hr.load(source)
    g.set_value("w", kernel * 2 + 1)
    g.set_value("b", -offset)
    g.save(tmp_path / "tuned.fb", like=source)
    assert (tmp_path / "tuned.fb").read_bytes() == file_with(kernel * 2 + 1, -offset)
