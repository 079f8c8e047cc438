"""Times scikit-learn's forests of 100 trees, exported to ONNX, beside ONNX Runtime."""

import argparse
import io
import time

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn import datasets, ensemble

import headrace as hr
from reporting import print_table

TRAINING_ROWS, FEATURES, BATCHES = 5000, 20, (1, 10_000)
SECONDS_A_ROUND = 0.05


def forests():
    """Each as a file's bytes, with rows that it has not seen."""
    size = TRAINING_ROWS + max(BATCHES), FEATURES
    classes = datasets.make_classification(*size, n_informative=10, n_classes=3, random_state=0)
    numbers = datasets.make_regression(*size, random_state=0)
    options = {"n_estimators": 100, "max_features": "sqrt", "random_state": 0}
    for name, model, (x, y) in [
        ("random forest, 3 classes", ensemble.RandomForestClassifier(**options), classes),
        ("random forest, regression", ensemble.RandomForestRegressor(**options), numbers),
        ("boosting, depth 3", ensemble.GradientBoostingRegressor(**options), numbers),
    ]:
        x = x.astype(np.float32)
        model.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
        # ONNX Runtime would otherwise spend its time on a dict for each row.
        plain = {"zipmap": False} if hasattr(model, "classes_") else None
        yield name, to_onnx(model, x[:1], options=plain).SerializeToString(), x[TRAINING_ROWS:]


def engines(data, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session, g = onnxruntime.InferenceSession(data, options), hr.load(io.BytesIO(data))
    ours = g.function(["X"], list(g.outputs.values()), threads=threads)
    return ours, lambda x: session.run(None, {"X": x})


def seconds(call, x, clock):
    start, calls = clock(), 0
    while (elapsed := clock() - start) < SECONDS_A_ROUND:
        for _ in range(count := 100 if len(x) == 1 else 1):
            call(x)
        calls += count
    return elapsed / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    arguments = parser.parse_args()
    clock, rows = time.process_time if arguments.cpu_time else time.perf_counter, []
    for name, data, unseen in forests():
        calls = engines(data, arguments.threads)
        for x in (unseen[:batch] for batch in BATCHES):
            for got, expected in zip(*(call(x) for call in calls), strict=True):
                np.testing.assert_allclose(got, expected, 1e-5, 1e-5 * np.abs(expected).max())
            rounds = [[seconds(call, x, clock) for call in calls] for _ in range(arguments.rounds)]
            ours, theirs = np.median(rounds, axis=0) * 1e6
            rows.append(
                [name, f"{len(x):,}", f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}"]
            )
    header = ["model", "rows", "headrace", "ONNX Runtime", "ratio"]
    print_table(f"Microseconds a call with threads={arguments.threads}", header, rows)


if __name__ == "__main__":
    main()
