"""The models that fixtures/make_models.py has recorded, with LiteRT's answers."""

import functools
import io
from pathlib import Path

import numpy as np

import headrace as hr

RUNS = 2


@functools.cache
def cases():
    found = {}
    with np.load(Path(__file__).with_name("fixtures") / "models.npz") as arrays:
        for key, array in arrays.items():
            name, _, part = key.partition("/")
            found.setdefault(name, {})[part] = array
    return found


def model_bytes(name):
    return cases()[name]["model"].tobytes()


def loaded(name):
    return hr.load(io.BytesIO(model_bytes(name)))


def feeds_of(name, g):
    return {key: cases()[name][f"feed {i}"] for i, key in enumerate(g.inputs)}


def answers(name, run=0):
    return [x for part, x in cases()[name].items() if part.startswith(f"run {run} ")]


def check_run(name, g, run=0, backend="numpy", levels=0):
    """`levels` is how far an integer may be off."""
    results = g.run(feeds_of(name, g), list(g.outputs), backend=backend)
    for x, got, wanted in zip(g.outputs.values(), results, answers(name, run), strict=True):
        where = f"run {run}, {x.producer.origin}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        if wanted.dtype.kind == "f":
            floor = 1e-5 * np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=floor, err_msg=where)
        else:
            assert np.abs(got.astype(int) - wanted).max(initial=0) <= levels, where
