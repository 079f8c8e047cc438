"""Times TFLite files that have float inputs beside LiteRT, and compares their results."""

import argparse
import functools
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import headrace as hr
from reporting import print_table

ROUNDS, SECONDS_A_ROUND = 8, 0.1


def engines(path, threads):
    """Each runs the same random feeds, and gives a list of results."""
    interpreter = Interpreter(model_path=str(path), num_threads=threads)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    rng, g = np.random.default_rng(0), hr.load(path)
    feeds = [rng.random(x["shape"], np.float32) for x in inputs]

    def litert():
        for x, feed in zip(inputs, feeds, strict=True):
            interpreter.set_tensor(x["index"], feed)
        interpreter.invoke()
        return [interpreter.get_tensor(y["index"]) for y in outputs]

    ours = g.function(list(g.inputs), list(g.outputs.values()), threads=threads)
    return functools.partial(ours, *feeds), litert


def least_seconds(run):
    time.sleep(0.05)  # until the other engine's threads have stopped spinning
    times = []
    while sum(times) < SECONDS_A_ROUND:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options, rows = parser.parse_args(), []
    for path in options.files:
        pair = engines(path, options.threads)
        results = zip(*(run() for run in pair), strict=True)
        error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in results)
        least = np.min([list(map(least_seconds, pair)) for _ in range(ROUNDS)], 0)
        rows.append([path.stem, *(f"{1e3 * x:.2f}" for x in least), f"{error:.0e}"])
    print_table("The fastest run, in ms", ["model", "headrace", "LiteRT", "difference"], rows)


if __name__ == "__main__":
    main()
