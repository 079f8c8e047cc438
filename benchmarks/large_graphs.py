"""Measures building, differentiating and planning graphs of 10,000 and 100,000 nodes."""

import argparse
import multiprocessing
import time

import numpy as np

import headrace as hr
from reporting import print_table

WIDTH = 4
STAGES = ["building", "differentiating", "planning and first run"]


def chain(g, x, nodes):
    """Elementwise nodes, each reading the last."""
    for _ in range(nodes // 2):
        x = hr.tanh(x * x)
    return x


def layers(g, x, nodes):
    """Residual layers, each with its own weights."""
    for number in range(nodes // 4):
        with g.scope(f"layer{number}"):
            x = x + hr.tanh(x @ g.variable("w", np.zeros((WIDTH, WIDTH), np.float32)))
    return x


def fan(g, x, nodes):
    """One tensor with very many readers, whose results are all alive at once."""
    terms = [hr.nn.softmax(x * g.variable(f"scale{n}", 1.0)) for n in range(nodes // 4)]
    return sum(terms[1:], terms[0])


def branches(g, x, nodes):
    """Branches in a row."""
    positive = x[0, 0] > 0
    for _ in range(nodes // 4):
        x = hr.cond(positive, lambda x=x: hr.tanh(x), lambda x=x: hr.exp(-x))
    return x


SHAPES = {shape.__name__: shape for shape in (chain, layers, fan, branches)}


def stages(name, nodes):
    """The CPU time of each stage."""
    times = [time.process_time()]
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, WIDTH])
    y = SHAPES[name](g, x, nodes)
    times.append(time.process_time())
    dx = hr.grad(y, x)
    times.append(time.process_time())
    g.run({x: np.ones((1, WIDTH), np.float32)}, [y, dx], threads=1)
    times.append(time.process_time())
    return np.diff(times)


def measured(name, nodes):
    stages(name, 400)  # imports and compiles
    return stages(name, nodes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--nodes", type=int, default=10_000, help="those of the smaller graph")
    options = parser.parse_args()
    counts, rows = (options.nodes, 10 * options.nodes), []
    with multiprocessing.Pool(1, maxtasksperchild=1) as fresh:
        for name in options.shapes:
            small, large = (fresh.apply(measured, (name, count)) for count in counts)
            cells = (
                f"{a:.2f} s, {b:.1f} s: {b / a:.1f}" for a, b in zip(small, large, strict=True)
            )
            rows.append([name, *cells])
    caption = f"CPU time for {counts[0]:,} and {counts[1]:,} nodes, and their ratio"
    print_table(caption, ["graph", *STAGES], rows)


if __name__ == "__main__":
    main()
