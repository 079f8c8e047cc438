"""The augmenting layers in training, against the moments that make_augmentation.py recorded."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import headrace as hr
from keras_files import layer, sequential, write_h5

with np.load(Path(__file__).with_name("augmentation.npz")) as file:
    IMAGE, MOMENTS, PARTS = file["image"], file["moments"], file["parts"]
    *CONFIGS, POLICY = json.loads(file["configs"].item())


@pytest.fixture
def loaded(tmp_path):
    def load(kind, config, shape=IMAGE.shape, version="3.9.0", **options):
        own = {key: x for key, x in config.items() if key not in ("name", "dtype")}
        path = write_h5(tmp_path / "m.h5", sequential(shape, layer(kind, "y", **own)), {})
        with h5py.File(path, "a") as file:
            file.attrs["keras_version"] = version
        return hr.load(path, **options)

    return load


def trained(g, x, backend="numpy"):
    return g.run({"x": x}, "y", training=True, backend=backend)


@pytest.mark.parametrize("case", range(len(CONFIGS)), ids=[kind for kind, _ in CONFIGS])
def test_each_pixel_has_the_distribution_that_keras_gives_it(loaded, case):
    (kind, config), (mean, deviation), copies = CONFIGS[case], MOMENTS[case], 4000
    top = config.get("value_range", (0, 255))[1]
    x = np.repeat(IMAGE[None] / 255 * top, copies, 0)
    y = trained(g := loaded(kind, {**config, "seed": 7} if "seed" in config else config), x)
    errors = y.astype(float) - mean
    slack = 1e-5 * top
    assert (abs(errors.mean(0)) <= 5 * deviation / np.sqrt(copies) + slack).all()
    assert (
        abs(np.sqrt((errors**2).mean()) - np.sqrt((deviation**2).mean()))
        <= 0.04 * deviation.mean() + slack
    )
    np.testing.assert_array_equal(g.run({"x": x[:1]}, "y", backend="numpy"), x[:1])


def test_rand_augment_applies_each_of_its_layers_to_some_batch(loaded):
    kind, config = POLICY
    g, copies, found = loaded(kind, {**config, "seed": 7}), 300, set()
    for _ in range(60):
        mean = trained(g, np.repeat(IMAGE[None], copies, 0)).mean(0, float)
        near = abs(mean - PARTS[:, 0]) <= 6 * PARTS[:, 1] / np.sqrt(copies) + 0.01
        (matches,) = np.nonzero(near.all((1, 2, 3)))
        assert len(matches) == 1
        found.update(matches)
    assert len(found) == len(PARTS)


@pytest.mark.parametrize(("kind", "axis"), [("RandomHeight", 1), ("RandomWidth", 2)])
def test_one_side_is_stretched(loaded, kind, axis):
    g = loaded(kind, {"factor": (0.2, 0.6), "seed": 7}, (10, 10, 1), "2.9.0")
    shapes = np.array([trained(g, np.ones((2, 10, 10, 1))).shape for _ in range(30)])
    assert set(shapes[:, axis]) == {12, 13, 14, 15} and set(shapes[:, 3 - axis]) == {10}


def test_a_lacking_training_form_fails_only_in_training_and_the_advice_works(loaded):
    g, x = loaded("MixUp", {"alpha": 0.2}), IMAGE[None]
    np.testing.assert_array_equal(g.run({"x": x}, "y", backend="numpy"), x)
    with pytest.raises(hr.Error, match=r"at inference only.*custom=\{'MixUp'"):
        trained(g, x)
    np.testing.assert_array_equal(trained(loaded("MixUp", {}, custom={"MixUp": lambda x: x}), x), x)


def test_one_channel_is_grey_already_and_has_no_hue(loaded):
    x = IMAGE[None, ..., :1]
    grey = loaded("RandomGrayscale", {"factor": 1.0}, x.shape[1:])
    np.testing.assert_array_equal(trained(grey, x), x)
    g = loaded("RandomHue", {"factor": 0.5}, x.shape[1:])
    np.testing.assert_array_equal(g.run({"x": x}, "y", backend="numpy"), x)
    with pytest.raises(hr.Error, match="augmentation"):
        trained(g, x)
