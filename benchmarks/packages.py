"""Measures a compiled package beside ONNX Runtime: its size, its start, and its later calls."""

import argparse
import importlib.metadata
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import headrace as hr
from cold_start import start
from reporting import print_table
from workloads import NAMES, Workload

BEFORE = """
import sys, numpy as np
feeds, threads = dict(np.load(sys.argv[2])), int(sys.argv[3])
"""
PROGRAMS = {
    "compiled package": "sys.path.insert(0, sys.argv[4])\nimport model\n"
    "model.run(feeds, threads=threads)",
    "ONNX Runtime": "import onnxruntime as ort\noptions = ort.SessionOptions()\n"
    "options.intra_op_num_threads = threads\n"
    "ort.InferenceSession(sys.argv[1], options).run(None, feeds)",
    "headrace, with a warm cache": "import headrace as hr\n"
    "hr.load(sys.argv[1]).run(feeds, threads=threads)",
}


def installed(name):
    """The files of a distribution and of those that it needs without extras."""
    distribution = importlib.metadata.distribution(name)
    needs = [re.match(r"[\w.-]+", x)[0] for x in distribution.requires or () if ";" not in x]
    return {Path(x.locate()) for x in distribution.files}.union(*map(installed, needs))


def megabytes(paths):
    return sum(x.stat().st_size for x in paths if x.is_file()) / 1e6


def milliseconds_a_call(calls, rounds):
    """The median for each. They take turns, and rest in between so that no thread still spins."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.2)
            for _ in range(10):
                began = time.perf_counter()
                call()
                own.append(time.perf_counter() - began)
    return [statistics.median(x) * 1e3 for x in times]


def measure(path, arrays, threads, rounds, work):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    graph, session = hr.load(path), onnxruntime.InferenceSession(path, options)
    feeds = {name: arrays(name) for name in graph.inputs}
    np.savez(work / "feeds.npz", **feeds)
    print(hr.compile(graph, work / "model", example=feeds), end="\n\n", file=sys.stderr)
    sys.path.insert(0, str(work))
    package = importlib.import_module("model")
    for ours, theirs in zip(package.run(feeds).values(), session.run(None, feeds), strict=True):
        assert np.linalg.norm(ours - theirs) <= 0.05 * np.linalg.norm(theirs), "they disagree"

    def first_answer(program):
        script = f"{BEFORE}{program}\n{{report}}"
        return start(script, path, work / "feeds.npz", threads, work, cache=str(work / "cache"))

    starts = [[first_answer(x) for x in PROGRAMS.values()] for _ in range(rounds + 1)][1:]
    sizes = (
        megabytes(installed("numpy").union((work / "model").rglob("*"))),
        megabytes(installed("onnxruntime") | {path}),
        megabytes(installed("headrace").union([path], Path(hr.__file__).parent.rglob("*"))),
    )
    calls = (
        lambda: package.run(feeds, threads=threads),
        lambda: session.run(None, feeds),
        lambda: graph.run(feeds, threads=threads),
    )
    best = map(min, zip(*starts, strict=True))
    rows = zip(PROGRAMS, sizes, best, milliseconds_a_call(calls, rounds), strict=True)
    return [
        [name, f"{size:.0f}", f"{seconds:.3f}", f"{peak:.0f}", f"{call:.2f}"]
        for name, size, (seconds, peak), call in rows
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=NAMES[:3], default="mobilenet_v2")
    parser.add_argument("--own", nargs=2, type=Path, metavar=("MODEL.onnx", "FEEDS.npz"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.own:
        path, arrays = args.own[0].resolve(), np.load(args.own[1]).__getitem__
    else:
        workload = Workload(args.model)
        path, arrays = workload.folder / "model.onnx", lambda name: workload.feed
    with tempfile.TemporaryDirectory() as work:
        rows = measure(path, arrays, args.threads, args.rounds, Path(work))
    header = ["", "MB installed", "seconds to the first answer", "MiB at the peak", "ms a call"]
    print_table(
        f"{path.stem if args.own else args.model} with {args.threads} threads", header, rows
    )


if __name__ == "__main__":
    main()
