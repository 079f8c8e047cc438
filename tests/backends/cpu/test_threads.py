"""The pool of workers: shared by callers, asleep when idle, and alive after a fork."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import headrace as hr
from comparing import floats
from systems import needs_posix

FORKING = """
import os, sys, numpy as np, headrace as hr
g = hr.Graph()
x = g.placeholder("x", "float32", [300, 300])
f = g.function(x, x @ x, threads=2)
ones = np.ones((300, 300), "f")
right = lambda: all((f(ones) == 300).all() for _ in range(20))
assert right()
if os.fork() == 0:
    os._exit(0 if right() else 1)
sys.exit(os.wait()[1] or not right())
"""


def product(threads):
    g, x = hr.Graph(), floats(200, 200)
    a = g.placeholder("a", "float32", [200, 200])
    return g.function(a, a @ x, threads=threads), x


def test_many_callers_share_the_workers():
    f, x = product(threads=3)

    def call(factor):
        return all(np.allclose(f(x * factor), x @ x * factor, atol=1e-2) for _ in range(30))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, range(8)))


def test_workers_that_fell_asleep_cost_no_result():
    f, x = product(threads=2)
    for pause in np.linspace(0, 2e-3, 40):
        time.sleep(pause)
        np.testing.assert_allclose(f(x), x @ x, atol=1e-3)


@needs_posix
def test_more_threads_than_the_pool_can_hold_are_capped():
    code = FORKING.replace("threads=2", "threads=1000")
    subprocess.run([sys.executable, "-c", code], check=True, timeout=100)


@needs_posix
def test_a_forked_child_and_its_parent_both_go_on():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=100)
