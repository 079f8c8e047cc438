"""A lowered program is data: it can be stored, and run again without its graph."""

import functools
import io
import pickle
import types

import numpy as np
import pytest

import headrace as hr
from headrace.backends.cpu.executable import NativeExecutable
from headrace.backends.cpu.llvm.target import current_target
from headrace.backends.cpu.lowering.lower import lower
from headrace.backends.cpu.vm import program as records
from headrace.compiler.backend import Limits
from headrace.ir.nodes import Node
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Function

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 8
LIMITS = Limits(1, None)


def program_and_order():
    """It has a loop, a list, a variable, a branch, guards, fallbacks and steps on the host."""
    g = hr.Graph()
    x, y = g.placeholder("x", "float32", [None, 3]), g.placeholder("y", "float32", [None, 3])
    row, flag = g.placeholder("row", "int32", []), g.placeholder("flag", "bool")
    flag = hr.cond(row > 0, lambda: flag, lambda: flag[None])  # only the run knows its rank
    calls = g.variable("calls", np.float32(0))
    _, sums = hr.scan(lambda total, each: (total + each, total + each), np.zeros(3, "f"), x + y)
    half = hr.cond(flag, lambda: x.astype("float16"), lambda: y.astype("float16"))
    grown = hr.linalg.cholesky(hr.reshape(hr.assign_add(calls, 4.0), [1, 1]))
    fetches = [hr.take(sums, row), half, grown, x @ np.ones((3, 2), "f")]
    feeds = {x: X, y: X, row: 1, "flag": True}
    plan = g.session.plan_for(feeds, fetches, False, "native")[0]
    return lower(plan, current_target()), [x.producer.name for x in plan.feeds]


class Pickler(pickle.Pickler):
    """Stores elementwise ops by their names, as a file does. Any other function is an error."""

    def persistent_id(self, item):
        assert not isinstance(item, Node | types.MethodType | functools.partial), item
        assert not isinstance(item, types.FunctionType) or "headrace" not in item.__module__, item
        return item.name if isinstance(item, Function) else None


class Unpickler(pickle.Unpickler):
    def persistent_load(self, name):
        return next(x for x in vars(functions).values() if getattr(x, "name", None) == name)


@pytest.fixture(scope="module")
def run_restored():
    program, order = program_and_order()
    Pickler(stored := io.BytesIO()).dump(program)
    executable = NativeExecutable(Unpickler(io.BytesIO(stored.getvalue())).load())

    def run(**changed):
        feeds = {"x": X, "y": 2 * X, "row": np.array(2, "i"), "flag": np.array(False)} | changed
        return executable.run([feeds[name] for name in order], LIMITS)

    return run


def test_the_example_has_each_kind_of_side_exit():
    program, _ = program_and_order()
    kinds = {x for x in records.Exit.__subclasses__() if x.__module__ == records.__name__}
    assert {type(x) for x, _ in program.exits.values()} == kinds


def test_a_stored_program_gives_its_results(run_restored):
    total, half, grown, product = run_restored()
    np.testing.assert_array_equal(total, 3 * X[:3].sum(0))
    np.testing.assert_array_equal(half, (2 * X).astype("float16"), strict=True)
    np.testing.assert_array_equal(product, X @ np.ones((3, 2)))
    np.testing.assert_allclose(run_restored()[2] ** 2, grown**2 + 4, rtol=1e-6)


def test_a_stored_program_words_its_errors(run_restored):
    with pytest.raises(hr.ShapeError, match=r"\(add\).*Check the shapes of the feeds"):
        run_restored(y=X[:3])
    with pytest.raises(hr.Error, match=r"\(gather\).*9"):
        run_restored(row=np.array(9, "i"))


def test_the_memory_of_a_large_result_is_reused_only_once_all_its_views_are_gone():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None])
    call, feed = g.function([x], x + 1), np.zeros(100_000, "float32")
    view = call(feed)[5:][::2]
    for step in range(1, 5):
        np.testing.assert_array_equal(call(feed + step), step + 1)
    np.testing.assert_array_equal(view, 1)

    addresses, hoard = set(), []
    for _ in range(8):  # as a cache is fed back
        feed = call(feed)
        addresses.add(feed.ctypes.data)
        hoard.append(np.empty_like(feed))  # it would take memory that was merely freed
    np.testing.assert_array_equal(feed, 8)
    assert len(addresses) == 2
