"""Measures loops over lists, for lengths that grow tenfold. So should time and memory."""

import functools
import timeit
import tracemalloc

import numpy as np

import headrace as hr
from reporting import print_table

LENGTHS = [1_000, 10_000, 100_000]
WIDTH = 16


def filler(*, growing):
    """A function from n to a table whose row i holds i, written row by row."""
    g = hr.Graph()
    n = g.placeholder("n", "int32", [])
    _, rows = hr.while_loop(
        lambda i, _: i < n,
        lambda i, rows: (i + 1, hr.lists.write(rows, i, hr.full([WIDTH], i))),
        (0, g.tensor_list("int32", 0 if growing else n, growing=growing)),
    )
    return g.function(n, hr.lists.stack(rows))


def running_sum_gradient():
    """A function from x to the gradient of a loop that reads x[t] and writes a list."""
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, WIDTH])
    _, sums = hr.scan(lambda total, row: (total + row * row,) * 2, hr.zeros_like(x[0]), x)
    return g.function(x, hr.grad(sums, x))


def filling(length):
    return length, np.arange(length).repeat(WIDTH).reshape(-1, WIDTH)


def differentiating(length):
    """Row t is in all sums from t on."""
    x = np.ones((length, WIDTH), np.float32)
    return x, 2 * np.arange(length, 0, -1)[:, None] * x


def measured(build, case, length):
    """The time of a call, and the most memory that the first call of this length takes."""
    function, (feed, expected) = build(), case(length)
    function(case(1)[0])
    tracemalloc.start()
    result = function(feed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(result, expected)
    seconds = min(timeit.repeat(functools.partial(function, feed), number=1, repeat=9))
    return f"{seconds * 1e3:.3g} ms, {peak / 2**20:.2f} MiB"


def main():
    loops = {
        "fills a list of fixed size": (functools.partial(filler, growing=False), filling),
        "fills a growing list": (functools.partial(filler, growing=True), filling),
        "reads x[t] and writes a list: its gradient": (running_sum_gradient, differentiating),
    }
    rows = [[name, *(measured(*loop, n) for n in LENGTHS)] for name, loop in loops.items()]
    header = ["a loop that", *(f"{length:,} steps" for length in LENGTHS)]
    print_table(f"Time and memory for rows of {WIDTH} numbers", header, rows)


if __name__ == "__main__":
    main()
