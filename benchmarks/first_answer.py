"""One engine's way to a SavedModel's first answer. saved_models.py starts it and times it.

It imports nothing that a user's own script would not need.
"""

import sys

import numpy as np


def headrace(model, threads):
    import headrace as hr

    graph = hr.load(model.path, signature=model.signature)
    return lambda feeds: graph.run(feeds, threads=threads)


def tensorflow(model, threads):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    loaded = tf.saved_model.load(model.path)

    def run(feeds):
        tensors = {key: tf.constant(x) for key, x in feeds.items()}
        return {key: x.numpy() for key, x in loaded.signatures[model.signature](**tensors).items()}

    return run


ENGINES = {"headrace": headrace, "tensorflow": tensorflow}


class Model:
    """A model, given as PATH or PATH@SIGNATURE, and the folder with its feeds and its answers."""

    def __init__(self, given, folder):
        self.path, _, signature = given.partition("@")
        self.signature = signature or "serving_default"
        self.feeds_file, self.answers_file = f"{folder}/feeds.npz", f"{folder}/answers.npz"


def main(engine, given, folder, threads, results_file):
    model = Model(given, folder)
    results = ENGINES[engine](model, int(threads))(dict(np.load(model.feeds_file)))
    with open("/proc/self/status") as status:
        print(next(line for line in status if line.startswith("VmHWM")).split()[1], flush=True)
    np.savez(
        results_file, **{k: x.astype("S") if x.dtype == object else x for k, x in results.items()}
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
