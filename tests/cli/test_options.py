"""Each command that loads a model can choose a SavedModel's graph and signature."""

import json

import numpy as np

import headrace as hr
from formats.tensorflow.saved.models import MODELS, X, assert_answer

OLD = MODELS / "old"


def test_inspect(headrace):
    assert "'number', 'project', 'shift'" in headrace.error("inspect", OLD)
    for tags in (["--tags", "eval,cpu"], ["--tags", "cpu", "--tags", "eval"]):
        summary = json.loads("".join(headrace("inspect", OLD, *tags, "--json")))
        assert list(summary["outputs"]) == ["total"]


def test_run(headrace):
    np.save("x.npy", X)
    headrace("run", OLD, "x.npy", "--signature", "project", "--backend", "numpy", "-o", "y.npy")
    assert_answer(np.load("y.npy"), "old/y")


def test_bench(headrace):
    options = ["--tags", "eval,cpu", "--signature", "sum", "--backend", "numpy", "--runs", 1]
    assert headrace("bench", OLD, "--shape", "2,4", *options)


def test_convert(headrace):
    headrace("convert", OLD, "number.hr", "--tags", "serve", "--signature", "number")
    assert hr.load("number.hr").run({"words": ["owl"]}, "ids", backend="numpy").tolist() == [2]
