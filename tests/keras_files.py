"""Writes small .h5 and TF.js files by hand, for what no well-behaved Keras would write."""

import json

import h5py
import numpy as np


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def sequential(shape, *layers, dtype="float32"):
    first = layer("InputLayer", "x", batch_input_shape=[None, *shape], dtype=dtype)
    return {"class_name": "Sequential", "config": {"name": "model", "layers": [first, *layers]}}


def write_h5(path, config, weights):
    """`weights` holds {name: array} for each layer that has any. No config makes a weights file."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = "2.9.0"
        if config:
            file.attrs["model_config"] = json.dumps(config)
        root = file.create_group("model_weights") if config else file
        root.attrs["layer_names"] = list(weights)
        for name, arrays in weights.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = [f"{name}/{key}:0" for key in arrays]
            for key, array in arrays.items():
                group[f"{name}/{key}:0"] = array
    return path


def write_tfjs(folder, config, weights):
    named = {f"{name}/{key}": x for name, own in weights.items() for key, x in own.items()}
    entries = [{"name": key, "shape": x.shape, "dtype": "float32"} for key, x in named.items()]
    document = {
        "modelTopology": {**config, "keras_version": "tfjs-layers 4.22.0"},
        "weightsManifest": [{"paths": ["weights.bin"], "weights": entries}],
    }
    (folder / "weights.bin").write_bytes(b"".join(np.float32(x).tobytes() for x in named.values()))
    (folder / "model.json").write_text(json.dumps(document))
    return folder
