"""Models of one Lambda, from the recorded code of each Python."""

import json
import lzma
from pathlib import Path

import h5py

import headrace as hr
from keras_files import layer, sequential, write_h5

FIXTURES = Path(__file__).parent / "fixtures"


def recorded(name):
    return json.loads(lzma.decompress((FIXTURES / name).read_bytes()))


def sources(name):
    return (FIXTURES / name).read_text().strip().split("\n\n")


CODE = recorded("code.json.xz")


def lambda_layer(function, **config):
    return layer("Lambda", "f", function=function, function_type="lambda", **config)


def side_by_side(folder, shape, functions):
    """A model with an output for each function."""
    config = sequential(shape)
    names = [f"f{i}" for i in range(len(functions))]
    for name, function in zip(names, functions, strict=True):
        record = layer("Lambda", name, function=function, function_type="lambda")
        config["config"]["layers"].append(record | {"inbound_nodes": [[["x", 0, 0, {}]]]})
    config["config"] |= {"input_layers": [["x", 0, 0]], "output_layers": [[x, 0, 0] for x in names]}
    return hr.load(write_h5(folder / "model.h5", config | {"class_name": "Functional"}, {}))


def load(folder, shape, *layers, version="2.9.0", custom=None):
    path = write_h5(folder / "model.h5", sequential(shape, *layers), {})
    with h5py.File(path, "a") as file:
        file.attrs["keras_version"] = version
        file.attrs["backend"] = "tensorflow"
    return hr.load(path, custom=custom)
