"""Loading and planning pause the garbage collector, and leave it as they found it."""

import gc
import os
import subprocess
import sys

import pytest

import headrace as hr

FORKED_MEANWHILE = """
import gc, os
from headrace._garbage import uncollected
with uncollected():
    if not os.fork():
        print(gc.isenabled(), flush=True)
        os._exit(0)
os.wait()
"""


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_as_before_after_a_run_and_after_an_error(enabled):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [2])
    (gc.enable if enabled else gc.disable)()
    try:
        g.run({x: [1, 2]}, hr.grad(x * x, x))
        assert gc.isenabled() == enabled
        with pytest.raises(hr.FeedError):
            g.run({}, x * x)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_pause_collects():
    assert subprocess.check_output([sys.executable, "-c", FORKED_MEANWHILE], text=True) == "True\n"
