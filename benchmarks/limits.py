"""How soon a file past a limit is refused, in a new process that may have 2 GiB of memory."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reporting import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))

LOADING = """
import sys, headrace as hr
try:
    hr.load(sys.argv[1])
except hr.FormatError as error:
    print(error)
"""


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(path, problem):
    command, env = [sys.executable, "-c", LOADING, path], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    start, used = time.perf_counter(), cpu_seconds()
    message = subprocess.check_output(command, text=True, env=env, preexec_fn=cap_memory)
    assert problem in message, message
    return f"{time.perf_counter() - start:.2f}", f"{cpu_seconds() - used:.2f}"


def main():
    from fuzzing.excesses import REFUSED

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, problem) in REFUSED.items():
            size = (path := Path(folder) / "model").write_bytes(make())
            rows.append([name, f"{size:,}", *measure(path, problem)])
    print_table("From the start of Python to the refusal", ["file", "bytes", "s", "CPU s"], rows)


if __name__ == "__main__":
    main()
