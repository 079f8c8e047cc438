"""The quick form of benchmarks/fuzz.py, and the faults that it found."""

import io
import json
import random

import h5py
import numpy as np
import pytest
from onnx import TensorProto, helper

import headrace as hr
from fuzzing.seeds import SEEDS
from fuzzing.trials import WORD, outcome, seeds_of, write_model


# PyArrow prints this for a row that is both ragged and not UTF-8, before our own error is raised.
@pytest.mark.filterwarnings("ignore:Exception ignored in.*DelimitedFile.split")
@pytest.mark.parametrize("format", SEEDS)
def test_damage_raises_only_our_own_errors(format, tmp_path):
    rng = random.Random(0)
    recipes = [rng.randbytes(WORD * rng.choice([2, 2, 3])) for _ in range(40)]
    outcomes = {outcome(write_model(format, x, tmp_path / "model")[1]) for x in recipes}
    assert {"refused", "ran"} <= outcomes  # so some damage gets past the parser, and some does not


def with_number(data, at, number):
    return data[:at] + number.to_bytes(8, "little") + data[at + 8 :]


def test_heaps_on_which_the_hdf5_library_would_loop_for_ever():
    data = seeds_of("keras-h5")[0]["model.h5"]
    strings, names = data.index(b"GCOL"), data.index(b"HEAP")
    free, base = (int.from_bytes(data[names + i : names + i + 8], "little") for i in (16, 24))
    empty_object = with_number(with_number(data, strings + 16, 0), strings + 24, 0)
    for damaged in (empty_object, with_number(data, base + free, free)):
        with pytest.raises(hr.FormatError, match="heap"):
            hr.load(io.BytesIO(damaged))


def test_an_onnx_attribute_whose_name_is_not_text():
    node = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    data = helper.make_model(helper.make_graph([node], "g", [x], [y])).SerializeToString()
    with pytest.raises(hr.FormatError, match="not UTF-8"):
        hr.load(io.BytesIO(data.replace(b"axis", b"ax\xffs")))


def test_an_initialiser_whose_settings_are_a_number(tmp_path):
    initializer = {"class_name": "Zeros", "config": 7}
    config = {"batch_input_shape": [None, 2], "name": "n", "moving_mean_initializer": initializer}
    layers = [{"class_name": "BatchNormalization", "config": config}]
    model = {"class_name": "Sequential", "config": layers, "keras_version": "2.2.4-tf"}
    (path := tmp_path / "model.json").write_text(json.dumps(model))
    assert outcome(path) in ("refused", "loaded")


@pytest.mark.parametrize(
    "damage",
    [
        lambda config: {"function": [config["function"][0], 3, None]},
        lambda config: {"function": [config["function"][0], None, True]},
        lambda config: {"arguments": 1.5},
    ],
)
def test_a_lambda_whose_values_are_of_the_wrong_type(damage, tmp_path):
    def damaged(item):
        return item | damage(item) if isinstance(item.get("function"), list) else item

    model = json.loads(seeds_of("keras-lambda")[0]["model.json"], object_hook=damaged)
    (path := tmp_path / "model.json").write_text(json.dumps(model))
    (tmp_path / "shard").touch()
    g = hr.load(path)
    with pytest.raises(hr.UnsupportedError, match="are damaged"):
        g.run({x: np.ones([n or 1 for n in x.shape], x.dtype) for x in g.inputs.values()})


def test_hdf5_strings_whose_type_is_damaged():
    file = io.BytesIO(seeds_of("keras-h5")[0]["model.h5"])
    with h5py.File(file, "r+") as model:
        model.attrs["model_config"] = str(model.attrs["model_config"])  # of variable length
    string, neither = b"\x19\x01\x01\0\x10\0\0\0", b"\x19\x07\x01\0\x10\0\0\0"
    with pytest.raises(hr.FormatError, match="neither numbers nor text"):
        hr.load(io.BytesIO(file.getvalue().replace(string, neither)))
