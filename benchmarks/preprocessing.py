"""Times `hr.prep` beside hand-written Polars, for numbers of rows that grow tenfold.

The table has 8 float and 8 string columns. The pipeline has six z-scores, two columns in ten
buckets, eight vocabularies and, in a second phase, a product of z-scores scaled to 0..1.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from reporting import print_table

SCALED, BUCKETED = [f"x{n}" for n in range(6)], ["x6", "x7"]
TOKENS = {f"word{n}": size for n, size in enumerate(np.geomspace(10, 100_000, 8).astype(int))}
GROUP_ROWS = 1 << 17


def write_table(path, rows):
    # Here, so that a pipeline's peak holds only what it loads itself.
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    words = {
        name: pa.array(map(hex, random.permutation(size) + 2**24)) for name, size in TOKENS.items()
    }

    def group(count):
        numbers = {name: random.lognormal(size=count).astype("f") for name in SCALED + BUCKETED}
        # Log-uniform ranks follow Zipf's law.
        ranks = {name: size ** random.random(count) for name, size in TOKENS.items()}
        return pa.table(numbers | {x: words[x].take(ranks[x].astype(int)) for x in TOKENS})

    with pq.ParquetWriter(path, group(1).schema) as file:
        for start in range(0, rows, GROUP_ROWS):
            file.write_table(group(min(GROUP_ROWS, rows - start)))


def with_headrace(path, output):
    from headrace import prep

    def features(row):
        found = {name: prep.scale_to_z_score(row[name]) for name in SCALED}
        found["product"] = prep.scale_to_0_1(found["x0"] * found["x1"])
        found |= {name: prep.bucketize(row[name], 10) for name in BUCKETED}
        return found | {name: prep.compute_and_apply_vocabulary(row[name]) for name in TOKENS}

    yield (fitted := prep.analyze(features, path))
    prep.apply(fitted, path, output)


def with_polars(path, output):
    import polars as pl

    table, columns = pl.scan_parquet(path), [pl.col(name) for name in SCALED]
    product = pl.Expr.mul(*((x - x.mean()) / x.std(0) for x in columns[:2]))
    statistics = table.select(
        means=pl.concat_list(x.mean() for x in columns),
        deviations=pl.concat_list(x.std(0) for x in columns),
        extremes=pl.concat_list(product.min(), product.max()),
        **{name: pl.col(name).quantile(list(np.arange(1, 10) / 10)) for name in BUCKETED},
    )
    counts = [table.group_by(name).len().sort("len", name, descending=True) for name in TOKENS]
    statistics, *counts = pl.collect_all([statistics, *counts])
    yield (known := statistics.row(0, named=True))

    z = [(x - m) / d for x, m, d in zip(columns, known["means"], known["deviations"], strict=True)]
    low, high = known["extremes"]
    buckets = [pl.sum_horizontal(pl.col(x) >= edge for edge in known[x]) for x in BUCKETED]
    ids = [pl.col(x.columns[0]).cast(pl.Enum(x.to_series())).to_physical() for x in counts]
    table.select(
        *z,
        ((z[0] * z[1] - low) / (high - low)).alias("product"),
        *(x.cast(pl.Int64) for x in buckets + ids),
    ).sink_parquet(output, compression="snappy")


def measured(pipeline, path, output, rounds):
    """The least seconds of each stage, and the peak of resident memory in MiB, on Linux."""
    times = []
    for _ in range(rounds):
        marks = [time.perf_counter()]
        marks += [time.perf_counter() for _ in pipeline(path, output)]
        times.append(np.diff([*marks, time.perf_counter()]))
    return *np.min(times, axis=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def require_same(first, second):
    """The first rows tell, since each depends on all the others."""
    import pyarrow.parquet as pq

    a, b = (next(pq.ParquetFile(path).iter_batches()) for path in (first, second))
    for name in a.schema.names:
        close = np.isclose(a[name], b[name], rtol=1e-3 * (name not in TOKENS), atol=1e-3)
        assert close.mean() >= (0.99 if name in BUCKETED else 1), f"'{name}' differs"


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without Polars")
    options, lines = parser.parse_args(), []
    pipelines = {"headrace": with_headrace} | ({} if options.alone else {"Polars": with_polars})
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_table, path := Path(folder, "in.parquet"), rows)
            outputs = [Path(folder, f"{name}.parquet") for name in pipelines]
            for (name, pipeline), output in zip(pipelines.items(), outputs, strict=True):
                analyze, apply, peak = in_new_process(
                    measured, pipeline, path, output, options.rounds
                )
                lines.append([name, f"{rows:,}", f"{analyze:.2f}", f"{apply:.2f}", f"{peak:.0f}"])
            if not options.alone:
                in_new_process(require_same, *outputs)
    print_table("Preprocessing", ["", "rows", "analyze, s", "apply, s", "peak, MiB"], lines)


if __name__ == "__main__":
    main()
