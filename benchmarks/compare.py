"""Times headrace beside other engines on the same models, and prints a Markdown table.

Each engine lives in a process of its own, and the processes take turns, so that a slow minute of
the machine falls on all alike. A figure is the median of the rounds' medians.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from engines import ENGINES
from reporting import print_table
from workloads import NAMES, Workload

ROUND_SECONDS = 0.5
FEWEST_CALLS = 5
REST_SECONDS = 0.3  # for an engine's idle workers to stop spinning
DETECTOR_ENGINES = ["headrace", "tensorflow"]  # the published file is not converted

_loaded = {}  # in an engine's process: its workload, and the function that runs it


def load(engine, name, threads, engines=ENGINES, workload_for=Workload):
    if hasattr(os, "sched_setaffinity"):  # XLA heeds no other limit on its threads
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    workload = workload_for(name)
    _loaded.update(workload=workload, run=engines[engine](workload, threads))
    workload.require_right(_loaded["run"](workload.feed))


def one_round():
    """The median time of a call, in milliseconds. The last results are checked."""
    workload, run = _loaded["workload"], _loaded["run"]
    seconds, end = [], time.perf_counter() + ROUND_SECONDS
    while len(seconds) < FEWEST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        results = run(workload.feed)
        seconds.append(time.perf_counter() - start)
    workload.require_right(results)
    return statistics.median(seconds) * 1e3


def measure(name, processes, threads, rounds, load=load):
    """The milliseconds of each engine that runs the workload, and why the others do not."""
    medians, failures = {}, []
    for engine, process in processes.items():
        if name == "ssdlite" and engine not in DETECTOR_ENGINES:
            continue
        if error := process.submit(load, engine, name, threads).exception():
            failures.append(f"{engine} on {name}: {' '.join(str(error).split())[:160]}")
        else:
            medians[engine] = []
    for _ in range(rounds):
        for engine, times in medians.items():
            time.sleep(REST_SECONDS)
            times.append(processes[engine].submit(one_round).result())
    return {engine: statistics.median(times) for engine, times in medians.items()}, failures


def row(name, engines, times):
    peers = [ms for engine, ms in times.items() if engine != "headrace"]
    ratio = f"{times['headrace'] / min(peers):.3g}" if peers and "headrace" in times else "-"
    return [name, *(f"{times[e]:.3g}" if e in times else "-" for e in engines), ratio]


def parsed_options(description, models, engines, rounds=5):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    parser.add_argument("--engines", nargs="+", choices=engines, default=list(engines))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=rounds)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return parser.parse_args()


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def race(args, load=load, unit="call", units_in=lambda name: 1):
    """Prints the table of the models and engines that the options name."""
    rows, failures = [], []
    with contextlib.ExitStack() as stack:
        processes = {engine: stack.enter_context(new_process()) for engine in args.engines}
        for name in args.models:
            times, failed = measure(name, processes, args.threads, args.rounds, load)
            each = {engine: ms / units_in(name) for engine, ms in times.items()}
            rows.append(row(name, args.engines, each))
            failures += failed
    header = ["model", *args.engines, "headrace / fastest peer"]
    print_table(f"Milliseconds a {unit}, with {args.threads} threads", header, rows)
    for failure in failures:
        print(f"- {failure}")


def main():
    args = parsed_options(__doc__, NAMES, ENGINES)
    for name in args.models:
        Workload(name)  # exports it, before any engine is timed
    race(args)


if __name__ == "__main__":
    main()
