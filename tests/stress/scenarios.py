"""Hard uses of one graph, which check every answer. benchmarks/endurance.py runs them for long."""

import os
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import headrace as hr
from comparing import floats

WEIGHTS = floats(24, 32) / 8


def python(code, *arguments, **environment):
    """Starts a process that can import the tests' modules."""
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0, f"the process ended with {process.returncode}"
    return output


def model():
    """A product, a loop that fills a list, and a step in NumPy, over two open sizes."""
    g = hr.Graph()
    hidden = hr.tanh(g.placeholder("x", "float32", [None, None, 24]) @ g.variable("w", WEIGHTS))
    totals = hr.scan(lambda total, row: (total + row,) * 2, hr.sum(hidden, 0) * 0, hidden)[1]
    hr.max(hr.numpy_function(np.abs, outputs=[("float32", [None] * 3)])(totals), 2, name="y")
    return g


def check(g, steps, rows, shift):
    x = np.sin(np.arange(steps * rows * 24, dtype=np.float32) + shift).reshape(steps, rows, 24)
    expected = np.abs(np.tanh(x @ WEIGHTS).cumsum(0)).max(2)
    result = g.run({"x": x}, "y", threads=2)
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() < 1e-3


def in_threads(g, runs, threads=8):
    def serve(thread):
        for turn in range(runs // threads):
            # Now and then a run is large enough to share its work with the pool.
            check(g, 1 + turn % 4, 1 + thread if turn % 50 else 300, turn + thread)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(serve, range(threads)))


def with_new_shapes(g, numbers):
    for number in numbers:
        check(g, 1 + number // 200, 1 + number % 200, number)


def in_forked_children(children, runs):
    """Each is forked while other threads of its parent plan, compile or run the graph."""
    g = model()
    check(g, 1, 1, 0)  # Python does not survive a fork in the middle of an import
    with ThreadPoolExecutor(1) as pool:
        for number in range(children):
            if number % 2 == 0:
                g = model()
            busy = pool.submit(in_threads, g, 200)
            time.sleep(0.01 * (1 + number % 5))
            if not (child := os.fork()):
                os._exit(_status_of_child(g, runs))
            assert os.waitpid(child, 0)[1] == 0
            busy.result()


def _status_of_child(g, runs):
    signal.alarm(120)  # a lock that the fork left held
    try:
        in_threads(g, runs)
        check(model(), 3, 5, 0)  # it also plans and links anew
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


_FILLING = """
import sys
from stress.scenarios import check, model
from headrace.backends.cpu.llvm import compiler
if sys.argv[1:]:
    compiler.compile_routine = None
check(model(), 3, 5, 0)
"""


def fill_one_cache(folder):
    """Two processes fill it at once. A third, which cannot compile, finds all that it needs."""
    for process in [python(_FILLING, HEADRACE_CACHE=str(folder)) for _ in range(2)]:
        output_of(process)
    output_of(python(_FILLING, "only read", HEADRACE_CACHE=str(folder)))
