"""The files that fixtures/make_older.py wrote, and their answers."""

import io
import tarfile
from pathlib import Path

import numpy as np

with tarfile.open(Path(__file__).parent / "fixtures" / "older.tar.xz") as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}


def answers_of(name):
    return np.load(io.BytesIO(FILES[name.partition(".")[0] + ".npz"]))


def assert_agrees(g, name, backend="numpy"):
    answers = answers_of(name)
    feeds = {x: answers[f"x{i}"] for i, x in enumerate(g.inputs.values())}
    results = g.run(feeds, list(g.outputs.values()), backend=backend)
    assert len(results) == sum(key.startswith("y") for key in answers)
    for i, result in enumerate(results):
        assert (result.dtype, result.shape) == (answers[f"y{i}"].dtype, answers[f"y{i}"].shape)
        np.testing.assert_allclose(result, answers[f"y{i}"], 1e-4, 1e-5, err_msg=f"output {i}")
