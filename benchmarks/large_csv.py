"""Times `hr.prep.analyze` of one large CSV file on one core and on more, on Linux.

The file has floats, integers, times, words and notes, some of which hold line breaks and quotes.
Each timing is a new process's first call, and so includes its imports.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from preprocessing import in_new_process
from reporting import print_table

ROWS = 200_000  # which are written again until the file is large enough
SCALED, WORDS = ["x0", "x1", "x2", "x3", "count", "time"], {"few": 10, "many": 30_000}


def write_file(path, size):
    import pyarrow as pa
    from pyarrow import csv

    random = np.random.default_rng(0)
    columns = {f"x{n}": random.normal(n, 1, ROWS).round(4) for n in range(6)}
    columns["count"] = random.integers(0, 1000, ROWS)
    columns["time"] = random.integers(1.6e9, 1.7e9, ROWS).astype("M8[s]")
    columns |= {name: list(map(hex, random.integers(0, n, ROWS))) for name, n in WORDS.items()}
    columns["note"] = random.choice(["fine", "two\nlines, here", 'say "x"'], ROWS)
    table = pa.table(columns)
    with csv.CSVWriter(path, table.schema) as file:
        while path.stat().st_size < size:
            file.write(table)


def seconds(path, cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from headrace import prep

    def features(row):
        found = {name: prep.scale_to_z_score(row[name]) for name in SCALED}
        found["bucket"] = prep.bucketize(row["x4"], 10)
        return found | {name: prep.compute_and_apply_vocabulary(row[name]) for name in WORDS}

    start = time.perf_counter()
    prep.analyze(features, path)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_file, path := Path(folder, "rows.csv"), options.megabytes * 10**6)
        times = {cores: in_new_process(seconds, path, cores) for cores in options.cores}
    lines = [[str(n), f"{x:.2f}", f"{times[options.cores[0]] / x:.2f}"] for n, x in times.items()]
    print_table("A large CSV file", ["cores", "analyze, s", "speed-up"], lines)


if __name__ == "__main__":
    main()
