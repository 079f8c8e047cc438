"""Two moons: a plain network is sure of itself far from the data, and one with SNGP is not.

python examples/uncertainty/moons.py moons.png
"""

import sys

import numpy as np

import headrace as hr

WIDTH, BLOCKS, EXTENT = 64, 3, 4


def moons(rows, rng):
    label = np.arange(rows) % 2
    angle = rng.uniform(0, np.pi, rows)
    arc = np.stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25], 1)
    x = np.where(label[:, None], -arc, arc) + rng.normal(0, 0.1, (rows, 2))
    return {"x": x.astype(np.float32), "label": label}


def far_points(data, rng):
    """Points of the map that lie more than 1 from every training point."""
    points = rng.uniform(-EXTENT, EXTENT, (1000, 2))
    return points[np.linalg.norm(points[:, None] - data["x"], axis=-1).min(1) > 1]


def trained(data, *, sngp, seed=0):
    """A residual network, whose "doubt" says how unfamiliar a point is."""
    g = hr.Graph(seed=seed)
    hidden = hr.layers.dense(g.placeholder("x", "float32", [None, 2]), WIDTH, trainable=False)
    for _ in range(BLOCKS):
        hidden += hr.layers.dense(hidden, WIDTH, activation="relu")
    if sngp:
        hr.sngp.bound_norms(g, bound=0.95)
        logits, doubt, probabilities = hr.sngp.head(hidden, 2)
    else:
        logits = hr.layers.dense(hidden, 2)
        probabilities = hr.nn.softmax(logits)
        doubt = 1 - hr.max(probabilities, -1)
    g.outputs = {"probabilities": probabilities, "doubt": doubt}
    hr.loss.sparse_softmax_cross_entropy(g.placeholder("label", "int32", [None]), logits)
    hr.fit(g, data, optimizer=hr.optim.Adam(1e-3), epochs=20, seed=seed, progress=False)
    return g


def scores(g, held_out, far):
    """The accuracy, and the AUROC with which doubt tells far points from held-out ones."""
    accuracy = hr.evaluate(g, held_out, hr.metrics.Accuracy("label", "probabilities"))
    mixed = np.concatenate([held_out["x"], far])
    is_far = np.arange(len(mixed)) >= len(held_out["x"])
    roc = hr.evaluate(g, {"x": mixed, "far": is_far}, hr.metrics.ROC("far", "doubt"))
    return accuracy["accuracy"], roc["roc"].area


def draw(axes, g, data, title, label):
    line = np.linspace(-EXTENT, EXTENT, 160)
    grid = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    doubt = hr.predict(g, {"x": grid}, "doubt", batch_size=1024).reshape(len(line), -1)
    image = axes.imshow(doubt, origin="lower", extent=[-EXTENT, EXTENT] * 2, vmin=0)
    axes.scatter(*data["x"].T, s=3, c=np.where(data["label"], "tab:orange", "white"))
    axes.set_title(title)
    axes.figure.colorbar(image, label=label, shrink=0.85)


def main(picture):
    from matplotlib.figure import Figure

    rng = np.random.default_rng(0)
    data, held_out = moons(1000, rng), moons(500, rng)
    far = far_points(data, rng)
    figure = Figure((10, 4.2), layout="constrained")
    kinds = {"plain network": "1 - top probability", "SNGP": "variance"}
    for axes, (name, doubt) in zip(figure.subplots(1, 2), kinds.items(), strict=True):
        g = trained(data, sngp=name == "SNGP")
        accuracy, auroc = scores(g, held_out, far)
        print(line := f"{name}: accuracy {accuracy:.3f}, AUROC {auroc:.3f}")
        draw(axes, g, data, line, doubt)
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "moons.png")
