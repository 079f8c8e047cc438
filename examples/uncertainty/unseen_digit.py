"""Trains on nine kinds of handwritten digit, and shows the variance of the tenth.

python examples/uncertainty/unseen_digit.py unseen_digit.png [DIGIT]
"""

import sys
from pathlib import Path

import numpy as np

import headrace as hr

TRAINING_ROWS = 1200


def trained(images, labels):
    g = hr.Graph(seed=0)
    pixels = hr.reshape(g.placeholder("image", "float32", [None, 8, 8]), [-1, 64]) / 16
    hidden = pixels + hr.layers.dense(pixels, 64, activation="relu")
    hidden += hr.layers.dense(hidden, 64, activation="relu")
    hr.sngp.bound_norms(g, bound=0.95)
    head = hr.sngp.head(hidden, 10)
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), head.logits)
    data = {"image": images, "label": labels}
    hr.fit(g, data, optimizer=hr.optim.Adam(1e-3), epochs=10, seed=0, progress=False)
    return g, head


def main(picture, unseen=4):
    from matplotlib.figure import Figure

    with np.load(Path(__file__).with_name("digits.npz")) as digits:
        images, labels = digits["images"], digits["labels"]
    training = (np.arange(len(labels)) < TRAINING_ROWS) & (labels != unseen)
    g, head = trained(images[training], labels[training])

    images, labels = images[TRAINING_ROWS:], labels[TRAINING_ROWS:]
    test = {"image": images, "label": labels, "new": labels == unseen, "known": labels != unseen}
    metrics = {
        "accuracy on the known digits": hr.metrics.Accuracy("label", head.logits, mask="known"),
        "mean variance of the known digits": hr.metrics.Mean(head.variance, mask="known"),
        "mean variance of the unseen digit": hr.metrics.Mean(head.variance, mask="new"),
        "telling it by its variance": hr.metrics.ROC("new", head.variance),
    }
    print(result := hr.evaluate(g, test, metrics))

    variance = hr.predict(g, test, head.variance)
    axes = Figure((7, 3.6), layout="constrained").subplots()
    across = labels + np.random.default_rng(0).uniform(-0.25, 0.25, len(labels))
    axes.scatter(across, variance, s=8, c=np.where(test["new"], "tab:red", "tab:blue"))
    axes.set(xticks=range(10), xlabel="digit", ylabel="variance", ylim=0)
    axes.set_title(f"Held-out images. The model has seen no {unseen}")
    axes.figure.savefig(picture, dpi=80)
    return result


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "unseen_digit.png", *map(int, sys.argv[2:]))
