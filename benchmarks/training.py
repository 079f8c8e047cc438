"""Times a training step in headrace and in Keras on each of its back ends, as compare.py does.

All engines open the same compiled `.keras` file, and fit it to the same batches. The loss of the
first epoch must be that of Keras on TensorFlow.
"""

import functools
import json
import os

import numpy as np

import compare
from workloads import HERE

CLASSES = 10
LOSS_TOLERANCE = 0.02  # Adam magnifies rounding, step by step
# An example's shape, the batch size, and the steps of an epoch.
SIZES = {
    "tiny": ((16,), 32, 1000),
    "mlp": ((784,), 128, 200),
    "convnet": ((28, 28, 1), 64, 30),
    "lstm": ((50, 16), 32, 60),
    "mobilenet_v2": ((96, 96, 3), 16, 6),
}


def hidden_layers(name, keras):
    layers = keras.layers
    if name == "mobilenet_v2":
        options = {"include_top": False, "weights": None, "pooling": "avg"}
        return [keras.applications.MobileNetV2(SIZES[name][0], **options)]
    if name == "convnet":
        pairs = [(layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D()) for n in (32, 64)]
        return [*pairs[0], *pairs[1], layers.Flatten()]
    if name == "lstm":
        return [layers.LSTM(64)]
    return [layers.Dense(n, "relu") for n in {"tiny": (32, 32), "mlp": (512, 256)}[name]]


class Task:
    """A model's file, its data, and the first loss that Keras gave."""

    def __init__(self, name):
        self.name, (self.shape, self.batch_size, self.steps) = name, SIZES[name]
        self.path = HERE.parent / "build" / "benchmarks" / "training" / f"{name}.keras"
        self.answer = self.path.with_suffix(".json")
        random, rows = np.random.default_rng(0), self.batch_size * self.steps
        labels = random.integers(CLASSES, size=rows, dtype=np.int32)
        centres = random.normal(size=(CLASSES, *self.shape))
        examples = centres[labels] / 8 + random.normal(size=(rows, *self.shape))
        self.feed = examples.astype(np.float32), labels
        self._is_trained = False

    def export(self):
        import keras

        keras.utils.set_random_seed(0)
        hidden = hidden_layers(self.name, keras)
        ends = keras.Input(self.shape, name="x"), keras.layers.Dense(CLASSES)
        model = keras.Sequential([ends[0], *hidden, ends[1]])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(1e-4), loss)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        model.save(self.path)
        self.answer.write_text(json.dumps(in_keras("tensorflow", self, 2)(self.feed)))

    def require_right(self, loss):
        first = json.loads(self.answer.read_text())
        if not (loss < first if self._is_trained else abs(loss / first - 1) < LOSS_TOLERANCE):
            raise ValueError(f"its loss is {loss}, and Keras's first was {first}")
        self._is_trained = True


def in_headrace(task, threads):
    import headrace as hr

    graph = hr.load(task.path)
    options = {"batch_size": task.batch_size, "shuffle": False, "threads": threads}

    def epoch(feed):
        return hr.fit(graph, {"x": feed[0], "label": feed[1]}, progress=False, **options).loss[0]

    return epoch


def in_keras(backend, task, threads):
    """Its threads follow the affinity, which compare.py sets."""
    os.environ["KERAS_BACKEND"] = backend
    import keras

    model = keras.saving.load_model(task.path)
    # Keras's default on a CPU. The file holds TensorFlow's, with which JAX would run op by op.
    model.jit_compile = backend == "jax"
    options = {"batch_size": task.batch_size, "shuffle": False, "verbose": 0}
    return lambda feed: model.fit(*feed, **options).history["loss"][0]


ENGINES = {
    "headrace": in_headrace,
    **{x: functools.partial(in_keras, x) for x in ("tensorflow", "jax", "torch")},
}


def main():
    args = compare.parsed_options(__doc__, SIZES, ENGINES, rounds=1)
    with compare.new_process() as exporting:  # it ends before any engine is timed
        for task in map(Task, args.models):
            if not task.answer.exists():
                exporting.submit(task.export).result()
    load = functools.partial(compare.load, engines=ENGINES, workload_for=Task)
    compare.race(args, load, "training step", lambda name: SIZES[name][2])


if __name__ == "__main__":
    main()
