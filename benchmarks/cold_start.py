"""Measures the time and memory from a process's start to a model's first answer. It needs Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from reporting import print_table
from workloads import HERE, NAMES, Workload

# It imports little that a user's own script would not. The answer is checked after the timing.
FIRST_ANSWER = """
import sys
from engines import ENGINES
from workloads import Workload
workload = Workload(sys.argv[2])
results = ENGINES[sys.argv[1]](workload, int(sys.argv[3]))(workload.feed)
{report}
workload.require_right(results)
"""
REPORT = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], flush=True)"


def first_report(command, subject, **options):
    """The seconds until a new process reports, and its peak of memory in MiB."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        peak = process.stdout.readline()
        seconds = time.perf_counter() - began
    if process.returncode:
        raise SystemExit(f"The process for {subject} failed.")
    return seconds, int(peak) / 1024


def start(script, *arguments, cache):
    command = [sys.executable, "-c", script.format(report=REPORT), *map(str, arguments)]
    environment = {**os.environ, "HEADRACE_CACHE": cache, "TF_CPP_MIN_LOG_LEVEL": "3"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
    return first_report(command, arguments or script, cwd=HERE, env=environment)


def one_round(model, threads, cache):
    def first_answer(engine, cache=cache):
        return start(FIRST_ANSWER, engine, model, threads, cache=cache)

    with tempfile.TemporaryDirectory() as empty:
        return {
            "import numpy": start("import numpy\n{report}", cache=cache),
            "import headrace": start("import headrace\n{report}", cache=cache),
            "from headrace import Graph": start(
                "from headrace import Graph\n{report}", cache=cache
            ),
            "headrace, with a warm cache": first_answer("headrace"),
            "ONNX Runtime": first_answer("onnxruntime"),
            "headrace, with an empty cache": first_answer("headrace", empty),
            "TensorFlow": first_answer("tensorflow"),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=NAMES[:-1], default="mobilenet_v2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    Workload(args.model)
    with tempfile.TemporaryDirectory() as cache:
        start(FIRST_ANSWER, "headrace", args.model, args.threads, cache=cache)
        rounds = [one_round(args.model, args.threads, cache) for _ in range(args.rounds)]
    best = {name: min(figures[name] for figures in rounds) for name in rounds[0]}
    rows = [[name, f"{seconds:.3f}", f"{peak:.0f}"] for name, (seconds, peak) in best.items()]
    caption = f"From the start to {args.model}'s first answer, the best of {args.rounds}"
    print_table(caption, ["process", "seconds", "MiB at the peak"], rows)


if __name__ == "__main__":
    main()
