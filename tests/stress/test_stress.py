"""The quick forms of benchmarks/endurance.py."""

import gc
import signal
import tracemalloc

import pytest

from stress import guard_pages, scenarios
from stress.scenarios import output_of, python

OVERRUN = """
import numpy as np, headrace as hr
from headrace.backends.cpu.lowering import context
from stress import guard_pages
guard_pages.install("after")
context.byte_count = lambda type: (type.count - 1) * type.dtype.itemsize
g = hr.Graph()
g.run({"x": np.ones(7)}, hr.square(g.placeholder("x", "float32", [None])))
"""


@pytest.fixture(scope="module")
def g():
    return scenarios.model()


def test_eight_threads_get_right_answers(g):
    scenarios.in_threads(g, 800)


def test_new_shapes_leave_nothing_behind(g):
    def held_after(numbers):
        scenarios.with_new_shapes(g, numbers)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        largest = held_after([599] * 10)
        assert held_after(range(599)) < largest + 100_000
    finally:
        tracemalloc.stop()


def test_children_that_are_forked_among_running_threads_get_right_answers():
    output_of(python("from stress.scenarios import *; in_forked_children(3, 40)"))


def test_two_processes_fill_one_cache_at_once(tmp_path):
    scenarios.fill_one_cache(tmp_path)


@pytest.mark.parametrize("side", guard_pages.SIDES)
def test_false_shapes_keep_generated_code_inside_its_buffers(side):
    outcomes = output_of(python(f"from stress import lies; lies.main({side!r})")).split()
    assert set(outcomes) == {"right", "refused"}


def test_the_guard_pages_notice_one_element_too_many():
    with python(OVERRUN) as process:
        assert -process.wait() in (signal.SIGSEGV, signal.SIGBUS)
