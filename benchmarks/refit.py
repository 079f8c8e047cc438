"""Measures the time from a new class of examples to a head that answers for it."""

import statistics
import time

import numpy as np

import headrace as hr
from reporting import print_table

ROWS, WIDTH, FIRST_CLASSES, ROUNDS = 500, 1280, 5, 7


def embeddings(rows, classes, seed):
    """Clusters of positive numbers, as pooled ReLUs give. They overlap."""
    centres = np.random.default_rng(0).normal(0, 0.25, (classes, WIDTH))
    label = np.arange(rows) % classes
    noise = np.random.default_rng(seed).normal(size=(rows, WIDTH))
    return {"x": np.maximum(centres[label] + noise, 0).astype(np.float32), "label": label}


def refitted(data, classes):
    """All that a click has to do: a new head, its training, and a first answer."""
    g = hr.Graph(seed=0)
    head = hr.sngp.head(g.placeholder("x", "float32", [None, WIDTH]), classes)
    hr.sngp.solve(g, data, batch_size=ROWS)
    g.run({"x": data["x"][:1]}, [head.probabilities, head.variance])
    return g


def main():
    rows = []
    for classes in range(FIRST_CLASSES, FIRST_CLASSES + 3):
        data, times = embeddings(ROWS, classes, 1), []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            g = refitted(data, classes)
            times.append((time.perf_counter() - start) * 1e3)
        accuracy = hr.evaluate(g, embeddings(ROWS, classes, 2), "accuracy")["accuracy"]
        later = statistics.median(times[1:])
        rows.append([str(classes), f"{times[0]:.0f} ms", f"{later:.0f} ms", f"{accuracy:.3f}"])
    header = ["classes", "first refit", "later ones", "held-out accuracy"]
    print_table(f"A new SNGP head on {ROWS} embeddings of width {WIDTH:,}", header, rows)


if __name__ == "__main__":
    main()
