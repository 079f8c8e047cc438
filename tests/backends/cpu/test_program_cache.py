"""A stored program serves every graph for which it is right, and no other."""

import os
import pickle
import subprocess
import sys
import zlib

import numpy as np
import pytest

import headrace as hr
from formats.onnx.read.texts import loaded
from headrace.backends.cpu.llvm import cache
from headrace.compiler import fingerprint
from headrace.runtime import plans

rng = np.random.default_rng(0)
X, W = rng.standard_normal((3, 80)).astype("f"), rng.standard_normal((80, 80)).astype("f")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its kernels serve all these tests."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def planned(monkeypatch, folder):
    """Starts with no stored program, and lists the requests that the native back end plans."""
    monkeypatch.setenv("HEADRACE_CACHE", str(folder))
    monkeypatch.setattr(fingerprint, "FEWEST_NODES", 0)
    for entry in entries(folder):
        entry.unlink()
    requests, make_plan = [], plans.make_plan

    def noting(request, backend, *rest):
        requests.extend([request] * (backend.name == "native"))
        return make_plan(request, backend, *rest)

    monkeypatch.setattr(plans, "make_plan", noting)
    return requests


def entries(folder):
    return list(folder.glob("*/Program_*"))


def dense(weights=W, scale=2.0, name="x", activation=hr.tanh, variable=False):
    g = hr.Graph()
    w = g.variable("w", weights) if variable else g.constant(weights, name="w")
    g.outputs = {"y": activation(g.placeholder(name, shape=[None, 80]) @ w) * scale}
    return g


def check(g, weights=W, scale=2.0, name="x", activation=np.tanh):
    got = g.run({name: X}, "y")
    np.testing.assert_allclose(got, activation(X @ weights) * scale, atol=1e-4)
    return got


@pytest.mark.parametrize("variable", [False, True])
def test_an_equal_graph_is_not_planned_and_uses_its_own_weights(planned, variable):
    first = check(dense(variable=variable))
    assert np.array_equal(check(dense(variable=variable)), first)
    check(g := dense(-W, variable=variable), -W)
    assert len(planned) == 1
    g.set_value("w", W / 2)
    check(g, W / 2)


def test_whatever_planning_can_see_is_in_the_key(planned):
    check(dense())
    check(dense(scale=3.0), scale=3.0)
    check(dense(name="other"), name="other")
    check(dense(activation=hr.sin), activation=np.sin)
    check(dense(W[:, :70]), W[:, :70])
    check(dense(variable=True))
    dense().run({"x": X}, "y", training=True)
    assert np.array_equal(dense().run({"x": X}, ["w", "y"])[0], W)
    assert len(planned) == 8


def test_a_large_constant_that_a_pass_looked_at_must_be_the_same(planned):
    def branching(table):
        g = hr.Graph()
        x = g.placeholder("x", shape=[None, 80])
        g.outputs = {"y": hr.cond(hr.sum(g.constant(table)) > 0, lambda: x + 1, lambda: x - 1)}
        return g.run({"x": X}, "y")

    assert np.array_equal(branching(abs(W)), X + 1) and np.array_equal(branching(abs(W)), X + 1)
    assert len(planned) == 1
    assert np.array_equal(branching(-abs(W)), X - 1)


def test_a_choice_that_lowering_made_by_the_weights_holds_only_for_them():
    """Winograd's method suits random filters, but whole numbers must give exact counts."""
    images = rng.integers(0, 9, (1, 8, 8, 32)).astype("f")

    def convolved(filter, backend="native"):
        g = hr.Graph()
        y = hr.nn.conv(g.placeholder("x", shape=images.shape), g.constant(filter), padding="same")
        return g.run({"x": images}, y, backend=backend)

    convolved(rng.standard_normal((3, 3, 32, 32)).astype("f"))
    whole = rng.integers(1, 9, (3, 3, 32, 32)).astype("f")
    assert np.array_equal(convolved(whole), convolved(whole, "numpy"))


def test_a_plan_that_assumes_sizes_serves_only_those(planned):
    text = """g (float[A, B] x) => (float[] y) {
        s = Shape<start=1>(x) one = Constant<value_ints=[1]>() c = Equal(s, one)
        y = If(c) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                   else_branch = b () => (float[] q) { q = Neg(x) }> }"""
    for _ in range(2):
        assert loaded(text).run({"x": X[:, :1]}, "y").tolist() == X[:, 0].tolist()
        assert (g := loaded(text)).run({"x": X}, "y").tolist() == (-X).tolist()
        assert g.run({"x": X[:2, :1]}, "y").tolist() == X[:2, 0].tolist()
    assert len(planned) == 3


def test_errors_effects_and_branches_are_those_of_a_new_plan(planned):
    def outcomes():
        g = hr.Graph(seed=1)
        x, y = (g.placeholder(name, shape=[None, 80]) for name in "xy")
        row, calls = g.placeholder("row", "int32", []), g.variable("calls", np.float32(0))
        _, sums = hr.scan(lambda s, each: (s + each, s + each), np.zeros(80, "f"), x + y)
        noise = hr.random.uniform([2], graph=g)
        fetches = [hr.take(sums, row), hr.assign_add(calls, 4.0), noise, hr.sort(x), noise]
        found = [[a.tolist() for a in g.run({x: X, y: X, row: 1}, fetches)] for _ in range(2)]
        for feeds in ({x: X, y: X[:2], row: 1}, {x: X, y: X, row: 9}):
            with pytest.raises(hr.Error) as error:
                g.run(feeds, fetches)
            found.append((error.type, str(error.value)))
        return found, calls.value.item(), str(g.explain({x: X, y: X, row: 1}, fetches))

    assert outcomes() == outcomes() and len(planned) == 1


def test_a_fit_takes_its_step_from_the_cache(planned):
    def fitted():
        g = dense(variable=True)
        g.losses = {"loss": hr.mean(g.outputs["y"] ** 2)}
        hr.fit_batch(g, {"x": X}, optimizer=hr.optim.SGD(0.1, momentum=0.9))
        return g["w"].value

    assert np.array_equal(first := fitted(), fitted()) and not np.array_equal(first, W)
    assert len(planned) == 1


def test_a_graph_with_the_users_code_is_not_stored(folder):
    for function in (np.negative, lambda x: x * 2):
        check(dense(activation=hr.numpy_function(lambda x, f=function: f(x))), activation=function)
    assert not entries(folder)


def test_an_edit_during_planning_stores_nothing(monkeypatch, folder):
    g, make_plan = dense(), plans.make_plan
    monkeypatch.setattr(plans, "make_plan", lambda *a: g.set_value("w", -W) or make_plan(*a))
    check(g, -W)
    assert not entries(folder)


class Foreign:
    def __reduce__(self):
        return os.putenv, ("NEVER", "called")


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: entry.write_bytes(entry.read_bytes()[:-9]),
        lambda entry, other: entry.write_bytes(other.read_bytes()),
        lambda entry, other: cache.write(entry.name, b"not a program"),
        lambda entry, other: cache.write(entry.name, zlib.compress(pickle.dumps([1, 2, 3, 4]))),
        lambda entry, other: cache.write(entry.name, zlib.compress(pickle.dumps(Foreign()))),
        lambda entry, other: [x.unlink() for x in entry.parents[1].glob("*/KernelRoutine_*")],
    ],
)
def test_a_bad_entry_costs_one_plan(planned, folder, monkeypatch, damage):
    check(dense(scale=3.0), scale=3.0)
    (other,) = entries(folder)
    check(dense())
    damage(next(x for x in entries(folder) if x != other), other)
    monkeypatch.setattr(os, "putenv", pytest.fail)
    check(dense())
    check(dense())
    monkeypatch.undo()
    assert len(planned) == 3


def test_other_source_or_another_cpu_plans_anew(planned, monkeypatch):
    check(dense())
    version = cache.source_version
    monkeypatch.setattr(cache, "source_version", lambda *x: "edited" if "ir" in x else version(*x))
    check(dense())
    assert len(planned) == 2
    if os.uname().machine == "x86_64" and not os.environ.get("HEADRACE_ISA"):
        monkeypatch.setenv("HEADRACE_ISA", "sse2")
        check(dense())
        assert len(planned) == 3


def test_an_entry_that_exceeds_its_share_evicts_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    monkeypatch.setenv("HEADRACE_CACHE_MB", "1")
    cache.write(small := f"Kernel_{0:032}", b"code")
    cache.write(large := f"Program_{0:032}", bytes(20_000))
    assert (cache.read(small), cache.read(large)) == (b"code", None)


def test_after_warming_another_process_imports_no_pass(tmp_path, monkeypatch):
    g = hr.Graph()
    y = g.placeholder("x", shape=[None, 80])
    for _ in range(20):
        y = hr.tanh(y @ g.constant(W))
    g.outputs = {"y": y}
    g.save(path := tmp_path / "model.hr")
    hr.load(path).warm()
    script = (
        "import sys, numpy, headrace as hr; "
        "assert not hr.load(sys.argv[1]).run({'x': numpy.zeros((2, 80))}, 'y').any(); "
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not [name for name in modules if "cpu.passes" in name or "cpu.lowering" in name]
