"""Trains on nine kinds of handwritten digit, and shows the variance of the tenth.

python examples/uncertainty/unseen_digit.py unseen_digit.png [DIGIT]
"""

import sys
from pathlib import Path

import numpy as np

import headrace as hr

TRAINING_ROWS = 1200


def trained(images, labels, *, sngp):
    """The graph, its probabilities, and what it has to tell an unfamiliar image by."""
    g = hr.Graph(seed=0)
    pixels = hr.reshape(g.placeholder("image", "float32", [None, 8, 8]), [-1, 64]) / 16
    hidden = pixels + hr.layers.dense(pixels, 64, activation="relu")
    hidden += hr.layers.dense(hidden, 64, activation="relu")
    if sngp:
        hr.sngp.bound_norms(g, bound=0.95)
        logits, doubt, probabilities = hr.sngp.head(hidden, 10)
    else:
        probabilities = hr.nn.softmax(logits := hr.layers.dense(hidden, 10))
        doubt = 1 - hr.max(probabilities, -1)
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), logits)
    data = {"image": images, "label": labels}
    hr.fit(g, data, optimizer=hr.optim.Adam(1e-3), epochs=10, seed=0, progress=False)
    if sngp:
        hr.sngp.solve(g, data)  # which also calibrates the head
    return g, probabilities, doubt


def main(picture, unseen=4):
    from matplotlib.figure import Figure

    with np.load(Path(__file__).with_name("digits.npz")) as digits:
        images, labels = digits["images"], digits["labels"]
    seen = (np.arange(len(labels)) < TRAINING_ROWS) & (labels != unseen)
    training, images, labels = (
        (images[seen], labels[seen]),
        images[TRAINING_ROWS:],
        labels[TRAINING_ROWS:],
    )
    test = {"image": images, "label": labels, "new": labels == unseen, "known": labels != unseen}

    print("head     accuracy  calibration error  AUROC")
    results = {}
    for name in ("softmax", "SNGP"):
        g, probabilities, doubt = trained(*training, sngp=name == "SNGP")
        metrics = [
            hr.metrics.Accuracy("label", probabilities, mask="known"),
            hr.metrics.Calibration("label", probabilities, mask="known"),
            hr.metrics.ROC("new", doubt),
        ]
        results[name] = accuracy, error, auroc = hr.evaluate(g, test, metrics).scalars().values()
        print(f"{name:8} {accuracy:8.3f}  {error:17.3f}  {auroc:5.3f}")

    variance = hr.predict(g, test, doubt)
    axes = Figure((7, 3.6), layout="constrained").subplots()
    across = labels + np.random.default_rng(0).uniform(-0.25, 0.25, len(labels))
    axes.scatter(across, variance, s=8, c=np.where(test["new"], "tab:red", "tab:blue"))
    axes.set(xticks=range(10), xlabel="digit", ylabel="variance", ylim=0)
    axes.set_title(f"Held-out images. The model has seen no {unseen}")
    axes.figure.savefig(picture, dpi=80)
    return results


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "unseen_digit.png", *map(int, sys.argv[2:]))
