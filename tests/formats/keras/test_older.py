"""Layers of older versions, and rarer options, give Keras's answers. See make_older.py."""

import io

import numpy as np
import pytest

import headrace as hr
from formats.keras.older_files import FILES, answers_of, assert_agrees
from keras_files import layer, sequential, write_h5, write_tfjs

MODELS = [x for x in FILES if x.endswith((".h5", ".keras")) and "weights_alone" not in x]


def loaded(name):
    return hr.load(io.BytesIO(FILES[name]))


@pytest.mark.parametrize("name", MODELS)
def test_a_prediction_is_that_of_keras(name):
    assert_agrees(loaded(name), name)


@pytest.mark.parametrize("name", ["cudnn-tf_keras.h5", "locally_connected-tf_keras.h5"])
def test_it_still_is_in_generated_code_after_saving(name):
    loaded(name).save(file := io.BytesIO())
    assert_agrees(hr.load(io.BytesIO(file.getvalue())), name, "native")


@pytest.mark.parametrize("name", [x for x in MODELS if "loss" in answers_of(x)])
def test_a_step_is_that_of_keras(name):
    g, answers = loaded(name), answers_of(name)
    (x,), (y,) = g.inputs, g.outputs.values()
    batch = {x: answers["x0"], "label": answers["x0"]}
    batch |= {key: answers[key] for key in answers if key == "sample_weight"}
    np.testing.assert_allclose(
        hr.fit_batch(g, batch, backend="numpy")["loss"], answers["loss"], 1e-4
    )
    after = g.run({x: answers["x0"]}, y, backend="numpy")
    np.testing.assert_allclose(after, answers["after"], 1e-4, 1e-5)


@pytest.mark.parametrize(("declared", "fed"), [([], (3, 1)), ([1], (3,)), ([2, 1], (3, 2))])
def test_a_feed_may_differ_by_a_last_axis_of_one(tmp_path, backend, declared, fed):
    config = sequential(declared, layer("Rescaling", "twice", scale=2))
    g = hr.load(write_h5(tmp_path / "m.h5", config, {"twice": {}}))
    result = g.run({"x": np.ones(fed, np.float32)}, "twice", backend=backend)
    np.testing.assert_array_equal(result, np.full([3, *declared], 2, np.float32), strict=True)
    with pytest.raises(hr.FeedError, match=r"has the shape \[3, 4\]"):
        g.run({"x": np.ones((3, 4), np.float32)}, "twice", backend=backend)


def functional(inputs, *layers):
    """Each layer reads all inputs."""
    starts = [layer("InputLayer", name, batch_input_shape=shape) for name, shape in inputs.items()]
    ports = [[name, 0, 0] for name in inputs]
    records = [*starts, *({**x, "inbound_nodes": [ports]} for x in layers)]
    ends = [[x["config"]["name"], 0, 0] for x in layers]
    config = {"name": "inner", "layers": records, "input_layers": ports, "output_layers": ends}
    return {"class_name": "Model", "config": config}


def test_inputs_may_differ_in_batch_size(tmp_path, backend):
    config = functional({"a": [None, 2], "b": [None, 2]}, layer("Add", "sum"))
    g = hr.load(write_h5(tmp_path / "m.h5", config, {"sum": {}}))
    rows = np.arange(6, dtype=np.float32).reshape(3, 2)
    for other in (rows, rows[:1], rows):
        result = g.run({"a": rows, "b": other}, "sum", backend=backend)
        np.testing.assert_array_equal(result, rows + other)
    with pytest.raises(hr.Error, match="do not broadcast"):
        g.run({"a": rows, "b": rows[:2]}, "sum", backend=backend)


def test_a_sequential_may_start_with_models_as_teachable_machine_writes_it(tmp_path):
    def chain(name, *layers):
        return {"class_name": "Sequential", "config": {"name": name, "layers": list(layers)}}

    base = functional({"image": [None, 2, 2, 3]}, layer("ReLU", "relu", max_value=6))
    head = chain("head", layer("Dense", "d", units=1, use_bias=False, batch_input_shape=[None, 3]))
    config = chain("whole", chain("base", base, layer("GlobalAveragePooling2D", "pool")), head)
    g = hr.load(write_tfjs(tmp_path, config, {"d": {"kernel": np.ones((3, 1))}}))
    (x,) = g.inputs.values()
    assert x.shape == (None, 2, 2, 3)
    np.testing.assert_array_equal(
        g.run({x: np.full((1, 2, 2, 3), 9)}, "d", backend="numpy"), [[18]]
    )
