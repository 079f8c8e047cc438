"""Measures the resident memory of processes that run graphs. It needs Linux's /proc."""

import multiprocessing
import re
from pathlib import Path

import numpy as np

import headrace as hr
from reporting import print_table
from workloads import Workload

MIB = 1 << 20


def resident(field):
    """In MiB: VmRSS is what the process holds now, and VmHWM the most that it has held."""
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


def many_runs(workload):
    run = hr.load(workload.folder / "model.pb").function([workload.source], workload.fetches)
    rows = []
    for count in range(1, 1001):
        results = run(workload.feed)
        if count in (10, 1000):
            rows.append((f"MobileNetV2, after run {count:,}", resident("VmRSS")))
    workload.require_right(results)
    return [*rows, ("MobileNetV2, at its peak", resident("VmHWM"))]


def unfusable_chain():
    g = hr.Graph()
    y = g.placeholder("x", "float32", [None, 16])
    for _ in range(50):
        y = hr.flip(y, axis=0) @ np.eye(16)[::-1]
    run = g.function()
    run(np.ones((1, 16), np.float32))
    before = resident("VmRSS")
    feed = np.random.default_rng(0).random((1 << 20, 16), np.float32)
    result = run(feed)
    growth = resident("VmHWM") - before
    np.testing.assert_array_equal(result, feed)
    steps, size = len(g.explain().steps), feed.nbytes // MIB
    return [(f"{steps} unfusable ops over {size} MiB: the peak's growth, with the feed", growth)]


def loop(iterations):
    def body(i, x):
        return i + 1, hr.cond(i % 2 > 0, lambda: x + 3, lambda: x - 2)

    g = hr.Graph()
    count = g.placeholder("count", "int32", [])
    _, x = hr.while_loop(lambda i, _: i < count, body, (0, g.constant([0] * 64)))
    np.testing.assert_array_equal(g.run({count: iterations}, x), iterations // 2)
    return [(f"a loop of {iterations:,} iterations, at its peak", resident("VmHWM"))]


def long_fit():
    """With all that a step can hold on to: statistics, dropout, Adam's state and validation."""
    g = hr.Graph(seed=0)
    y = hr.layers.dense(g.placeholder("x", "float32", [None, 32]), 64, activation="relu")
    logits = hr.layers.dense(hr.layers.dropout(hr.layers.batch_normalization(y), 0.1), 4)
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), logits)
    x = np.random.default_rng(0).standard_normal((4000, 32), np.float32)
    training, held_out = hr.data.split({"x": x, "label": x[:, :4].argmax(1)}, 0.2)
    rows = []

    class Probe(hr.listeners.Listener):
        def on_step(self, event):
            if event.step in (500, 10_000):
                rows.append((f"a fit, after step {event.step:,}", resident("VmRSS")))

    options = {"validation": held_out, "listeners": [Probe()], "progress": False}
    history = hr.fit(g, training, optimizer=hr.optim.Adam(), epochs=100, **options)
    np.testing.assert_array_less(history.validation_loss[-1], history.validation_loss[0] / 2)
    return rows


def in_new_process(measure, *arguments):
    """The second of two, which finds its code in the cache. To compile takes some 35 MiB more."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        processes.apply(measure, arguments)
        return processes.apply(measure, arguments)


def main():
    rows = [
        *in_new_process(many_runs, Workload("mobilenet_v2")),
        *in_new_process(unfusable_chain),
        *in_new_process(loop, 10),
        *in_new_process(loop, 10_000_000),
        *in_new_process(long_fit),
    ]
    print_table("Resident memory", ["process", "MiB"], [(what, f"{n:.1f}") for what, n in rows])


if __name__ == "__main__":
    main()
