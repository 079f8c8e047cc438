"""Times SavedModels in headrace and TensorFlow: from a process's start, and in later calls.

It needs Linux's /proc. Each engine first runs once untimed, which fills the caches of code and
files. Then the two take turns, and a figure is the median of the rounds.
"""

import argparse
import contextlib
import functools
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import compare
import first_answer
import headrace as hr
from cold_start import first_report
from first_answer import ENGINES, Model
from reporting import print_table
from workloads import TOLERANCE

BATCH, LENGTH = 2, 30  # for the first axis and the others, where a model leaves them open
TEXT = Path(__file__).read_bytes()[:2000]


def drawn(x, random):
    if x.shape is None:
        raise SystemExit(f"The input '{x.name}' has no declared rank, so it cannot be made up.")
    shape = [size or (LENGTH if axis else BATCH) for axis, size in enumerate(x.shape)]
    if x.dtype == object:
        return np.full(shape, TEXT)
    return random.uniform(-1 if x.dtype.kind == "f" else 0, 2, shape).astype(x.dtype)


class Workload(Model):
    """A model whose feeds are made, and which TensorFlow has answered."""

    def __init__(self, given, folder):
        super().__init__(given, folder)
        self.feed, self._answers = dict(np.load(self.feeds_file)), dict(np.load(self.answers_file))

    def require_right(self, results):
        for key, answer in self._answers.items():
            result = results[key]
            if answer.dtype.kind == "f":
                allowed = TOLERANCE * np.abs(answer).max()
                right = result.shape == answer.shape and np.all(np.abs(result - answer) <= allowed)
            else:
                right = result.tolist() == answer.tolist()
            if not right:
                raise ValueError(f"its '{key}' is not TensorFlow's")


def start(engine, given, folder, threads, results_file):
    """The seconds until a new process has the first answer, and its peak of memory in MiB."""
    arguments = [first_answer.__file__, engine, given, folder, str(threads), results_file]
    return first_report([sys.executable, *arguments], f"{engine} on {given}")


def prepare(given, folder, threads):
    model, random = Model(given, folder), np.random.default_rng(0)
    inputs = hr.load(model.path, signature=model.signature).inputs
    np.savez(model.feeds_file, **{key: drawn(x, random) for key, x in inputs.items()})
    start("tensorflow", given, folder, threads, model.answers_file)
    start("headrace", given, folder, threads, f"{folder}/results.npz")


def starts(given, folder, threads, rounds):
    """For each engine, the median seconds and MiB."""
    workload, figures = Workload(given, folder), {engine: [] for engine in ENGINES}
    for _ in range(rounds):
        for engine, pairs in figures.items():
            pairs.append(start(engine, given, folder, threads, f"{folder}/results.npz"))
            workload.require_right(dict(np.load(f"{folder}/results.npz")))
    return {
        e: list(map(statistics.median, zip(*pairs, strict=True))) for e, pairs in figures.items()
    }


def later_calls(given, folder, threads, rounds):
    workload_for = functools.partial(Workload, folder=folder)
    load = functools.partial(compare.load, engines=ENGINES, workload_for=workload_for)
    with contextlib.ExitStack() as stack:
        processes = {e: stack.enter_context(compare.new_process()) for e in ENGINES}
        times, failures = compare.measure(given, processes, threads, rounds, load)
    if failures:
        raise SystemExit("\n".join(failures))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="PATH[@SIGNATURE]")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode

    rows = []
    for given in args.models:
        with tempfile.TemporaryDirectory() as folder:
            prepare(given, folder, args.threads)
            first = starts(given, folder, args.threads, args.rounds)
            later = later_calls(given, folder, args.threads, args.rounds)
        name = "/".join(Path(given).parts[-2:])
        figures = {
            "seconds to the first answer": {engine: first[engine][0] for engine in ENGINES},
            "MiB at the peak until then": {engine: first[engine][1] for engine in ENGINES},
            "milliseconds a later call": later,
        }
        rows += [compare.row(f"{name}: {what}", ENGINES, by) for what, by in figures.items()]
    header = ["model", "headrace", "TensorFlow", "headrace / TensorFlow"]
    print_table(f"SavedModels, with {args.threads} threads", header, rows)


if __name__ == "__main__":
    main()
