"""Recurrent layers draw the masks that their Keras drew. See fixtures/make_dropout.py."""

import io
import json
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import headrace as hr

with tarfile.open(Path(__file__).with_name("fixtures") / "dropout.tar.xz") as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}
CASES = sorted(name.removesuffix(".h5") for name in FILES if name.endswith(".h5"))


@pytest.mark.parametrize("case", CASES)
def test_training_gives_just_the_results_that_it_can_give_in_keras(case):
    arrays, g = np.load(io.BytesIO(FILES[f"{case}.npz"])), hr.load(io.BytesIO(FILES[f"{case}.h5"]))
    batch = np.broadcast_to(arrays["row"], (20000, *arrays["row"].shape))
    (y,) = g.run({"x": batch}, training=True, backend="numpy").values()
    distances = np.abs(np.unique(y)[:, None] - arrays["results"])
    assert distances.min(axis=0).max() < 2e-6
    assert distances.min(axis=1).max() < 2e-6


def test_a_json_is_asked_for_its_version_only_in_training(tmp_path):
    (tmp_path / "model.h5").write_bytes(FILES["keras-3.0.5/gru_after.h5"])
    with h5py.File(tmp_path / "model.h5") as file:
        config = json.loads(file.attrs["model_config"]) | {"module": "keras"}
    (tmp_path / "model.json").write_text(json.dumps(config))
    g, feeds = hr.load(tmp_path / "model.json"), {"x": np.ones((1, 2, 1), "f")}
    (y,), (expected,) = (
        each.run(feeds, backend="numpy").values() for each in (g, hr.load(tmp_path / "model.h5"))
    )
    np.testing.assert_array_equal(y, expected)
    with pytest.raises(hr.UnsupportedError, match="keras_version"):
        g.run(feeds, training=True, backend="numpy")
