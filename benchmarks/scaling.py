"""Times a loop that fills a list, for lengths that grow tenfold. So should the times."""

import functools
import timeit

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


def milliseconds(fill, length):
    np.testing.assert_array_equal(fill(length), np.arange(length).repeat(WIDTH).reshape(-1, WIDTH))
    return min(timeit.repeat(functools.partial(fill, length), number=1, repeat=9)) * 1e3


def main():
    rows = []
    for kind, fill in (("fixed", filler(growing=False)), ("growing", filler(growing=True))):
        rows.append([kind, *(f"{milliseconds(fill, length):.3g}" for length in LENGTHS)])
    header = ["list", *(f"{length:,} rows" for length in LENGTHS)]
    print_table(f"Milliseconds to fill and stack a list of {WIDTH} integers a row", header, rows)


if __name__ == "__main__":
    main()
