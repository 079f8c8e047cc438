"""The limits on a file. benchmarks/limits.py times the same files, under a cap on memory."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import load_bytes, resaved
from formats.tensorflow.recorded import const, node, placeholder
from fuzzing import excesses
from headrace.errors import MAX_NESTING

CAPPED = """
import resource, sys, headrace as hr
g = hr.load(sys.argv[1])
g.run({"x": 1.0}, "small")
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for backend in ("numpy", "native"):
    for name in ("big", "y", "filled"):
        try:
            g.run({"x": 1.0}, name, backend=backend, threads=1)
        except hr.RunError as error:
            print(error)
"""


@pytest.mark.parametrize("name", excesses.REFUSED)
def test_a_file_past_a_limit_is_refused(name, tmp_path):
    make, problem = excesses.REFUSED[name]
    (tmp_path / "model").write_bytes(make())
    with pytest.raises(hr.FormatError, match=problem):
        hr.load(tmp_path / "model")


@pytest.mark.parametrize("make", [excesses.calls, excesses.branches])
def test_a_file_at_the_limit_of_nesting_runs_and_is_saved(make, backend):
    g = resaved(load_bytes(make(MAX_NESTING)))
    feeds = {x: True if x.dtype == bool else 2.0 for x in g.inputs.values()}
    assert list(g.run(feeds, backend=backend).values()) == [-2]


@pytest.mark.parametrize("name", excesses.LOADED)
def test_a_huge_constant_takes_no_memory_at_load(name):
    load_bytes(data := excesses.LOADED[name]())  # the imports
    tracemalloc.start()
    try:
        (g := load_bytes(data)).summary()
        assert tracemalloc.get_traced_memory()[1] < max(1 << 20, 4096 * len(g.nodes))
    finally:
        tracemalloc.stop()


def test_the_values_that_a_large_constant_leaves_out_repeat_its_last(backend):
    g = load_bytes(const("c", [5, 6, 7], shape=[300, 400]).encode())
    expected = np.array([5, 6, *[7] * 119_998], "int32").reshape(300, 400)
    np.testing.assert_array_equal(g.run({}, "c", backend=backend), expected, strict=True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the cap")
def test_a_run_that_cannot_fit_names_its_node(tmp_path):
    nodes = [placeholder("x"), node("small", "Neg", "x"), excesses.huge([1])]
    nodes += [node("y", "Mul", "big", "x"), const("shape", [1 << 16, 1 << 15], shape=[2])]
    (tmp_path / "model").write_text("".join([*nodes, node("filled", "Fill", "shape", "x")]))
    command = [sys.executable, "-c", CAPPED, tmp_path / "model"]
    lines = subprocess.check_output(command, text=True).splitlines()
    named = [line.partition(": out of memory")[0] for line in lines]
    assert named == ["Node 'big' (Const)", "Node 'y' (Mul)", "Node 'filled' (Fill)"] * 2


def test_a_node_with_too_many_outputs_is_refused_by_the_run():
    g = load_bytes((placeholder("x") + node("y", "Unpack", "x", num=f"i: {1 << 31}")).encode())
    with pytest.raises(hr.UnsupportedError, match="at most 65,536 outputs"):
        g.run({"x": [1.0]})
