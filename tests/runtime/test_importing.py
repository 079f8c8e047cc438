"""A process imports only what it uses."""

import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import headrace as hr
from formats.onnx.read.texts import parsed


def modules_after(script):
    script = f"import sys, headrace as hr\n{script}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_headrace_loads_nothing_yet():
    loaded = modules_after("")
    assert not {name for name in loaded if re.match(r"headrace\.[^_]|numpy", name)}


def test_building_a_graph_loads_no_heavy_dependency():
    loaded = modules_after("hr.exp(hr.Graph().placeholder('x', 'float32', [2]))")
    heavy = {"llvmlite", "google.protobuf", "PIL", "click", "ml_dtypes", "asyncio", "h5py"}
    assert "numpy" in loaded and not loaded & {*heavy, "headrace.prep", "headrace.train"}


def test_each_public_name_is_listed_and_found():
    assert set(hr.__all__) <= set(dir(hr))
    names = {}
    exec("from headrace import *", names)
    assert names.keys() - {"__builtins__"} == set(hr.__all__)
    assert hr.nn is importlib.import_module("headrace.functional.nn")
    with pytest.raises(AttributeError, match="attribute missing"):
        _ = hr.missing


def test_no_submodule_can_hide_a_public_name():
    """Importing `headrace.x` sets `hr.x`, whatever that name was meant to be."""
    for module in pkgutil.iter_modules(hr.__path__):
        if module.name in hr.__all__:
            assert hr.__getattr__(module.name).__name__ == f"headrace.{module.name}"
            assert isinstance(getattr(hr, module.name), ModuleType)


def own_modules_after(script):
    return {name.removeprefix("headrace.") for name in modules_after(script)}


def test_running_a_network_imports_only_its_reader_and_the_common_ops():
    model = Path(__file__).parents[2] / "examples/digits/digits.pb"
    script = f"import numpy; hr.load({str(model)!r}).run({{'image': numpy.ones((1, 8, 8, 1))}})"
    loaded = own_modules_after(script)
    readers = {"formats.keras", "formats.onnx", "formats.samediff", "formats.tfjs"}
    assert "formats.tensorflow.importer" in loaded
    assert not loaded & {
        *readers,
        "ops.text",
        "functional.image",
        "functional.linalg",
        "edit",
        "train",
        "data",
    }


def test_an_onnx_model_imports_no_other_reader(tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    loaded = own_modules_after(f"hr.load({str(tmp_path)!r})")
    assert "formats.onnx" in loaded
    assert not loaded & {"formats.keras", "formats.samediff", "formats.tensorflow.importer"}
