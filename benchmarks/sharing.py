"""Measures what an idle process costs, and how two processes share two cores. It needs Linux."""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import engines
from reporting import print_table
from workloads import NAMES, Workload

SECONDS = 2
THREADS = 2

_loaded = {}  # in a measured process: its workload, and the function that runs it


def load(name):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    workload = Workload(name)
    _loaded.update(workload=workload, run=engines.headrace(workload, THREADS))
    _loaded["run"](workload.feed)


def calls_per_second():
    workload, calls, began = _loaded["workload"], 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        results, calls = _loaded["run"](workload.feed), calls + 1
    workload.require_right(results)
    return calls / seconds


def idle_milliseconds():
    """The CPU time of all threads, in the seconds that follow a call."""
    _loaded["run"](_loaded["workload"].feed)
    before = time.process_time()
    time.sleep(SECONDS)
    return (time.process_time() - before) * 1e3


def measured(name):
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh) as first, ProcessPoolExecutor(1, fresh) as second:
        for process in (first, second):
            process.submit(load, name).result()
        alone = first.submit(calls_per_second).result()
        both = [process.submit(calls_per_second) for process in (first, second)]
        shares = " and ".join(f"{rate.result() / alone:.0%}" for rate in both)
        return [name, f"{alone:.0f}", shares, f"{first.submit(idle_milliseconds).result():.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=["mobilenet_v2"])
    rows = [measured(name) for name in parser.parse_args().models]
    header = ["model", "calls a second, alone", "each of two", f"ms of CPU in {SECONDS} idle s"]
    print_table(f"Processes of {THREADS} threads on {THREADS} cores", header, rows)


if __name__ == "__main__":
    main()
