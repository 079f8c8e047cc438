"""One package that many tests share, since each takes a second to compile."""

import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import headrace as hr
from headrace.backends.cpu.llvm.target import runnable_cpus

# It would end a string or a comment of Python or C, and a trigraph would join its lines.
HOSTILE = "a\"'''*/ #error \\ ??/\n%s {x} $y \x011\x01 é"


def busy_graph():
    """Open sizes, a product, a gather, a loop that fills a list, a branch, a variable, chance."""
    g, rng = hr.Graph(seed=1), np.random.default_rng(0)
    x = g.placeholder("x", "float32", ["batch", 8])
    ids = g.placeholder("ids", "int32", ["batch", None])
    steps = g.placeholder(HOSTILE, "int64", [])
    g.placeholder("unread", "float32", [])
    rows = hr.take(g.constant(rng.normal(size=(5, 8)).astype(np.float32)), ids, axis=0, name="rows")

    def step(i, row, items):
        return i + 1, row * 2, hr.lists.write(items, i, row)

    first = (
        g.constant(np.int64(0)),
        x,
        g.tensor_list("float32", growing=True, element_shape=[None, 8]),
    )
    doubled = hr.while_loop(lambda i, *_: i < steps, step, first)[2]
    inside = []
    hr.cond(steps > 1, lambda: inside.append(-x) or inside[0], lambda: x)
    total = hr.assign_add(g.variable("calls", np.int64(10)), 1)
    g.outputs = {
        "y": x @ rng.normal(size=(8, 300)).astype(np.float32),
        "rows": rows,
        HOSTILE: hr.lists.stack(doubled),
        "pairs": hr.reshape(ids, [-1, 2], name=HOSTILE + "2"),
        "negated": inside[0],
        "calls": total,
        "noise": hr.random.uniform([3], graph=g),
        "fixed": g.constant([1, 2, 3]),
    }
    return g


@pytest.fixture(scope="session")
def imported():
    """Imports a package from its folder."""

    def load(folder):
        spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
        module = sys.modules[folder.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture(scope="session")
def busy(tmp_path_factory, imported):
    folder, graph = tmp_path_factory.mktemp("packages") / "busy", busy_graph()
    report = hr.compile(graph, folder, example={HOSTILE: 3}, cpu=runnable_cpus()[0])
    feeds = {"x": np.ones((2, 8), np.float32), "ids": np.zeros((2, 2), np.int32), HOSTILE: 2}
    return SimpleNamespace(
        graph=graph, folder=folder, report=report, module=imported(folder), feeds=feeds, odd=HOSTILE
    )
