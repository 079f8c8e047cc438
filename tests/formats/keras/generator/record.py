"""Generates seeded Keras models, and records what the installed Keras answers for each.

    python record.py FOLDER --models 300    until FOLDER/VERSION holds so many
    python record.py FOLDER --seeds 7 12    these

It runs on Python 3.7 or later, with Keras 2.2.4 or later on TensorFlow, and without headrace.
A model's folder holds its files, `case.json` and `arrays.npz`. compare.py reads them. Where that
has found a wrong result, the next run adds what Keras answers after loading the file itself, and
for the model without the history that no file holds.
"""

import argparse
import contextlib
import gc
import importlib
import itertools
import json
import logging
import os
import shutil
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from compiling import OPTIMIZERS, compile_model, draw_labels, draw_sample_weights
from draw import Draw
from models import Architect, draw_inputs, packed

TRAINING_STEPS = 3
LARGEST_LOSS = 100  # steps that diverge magnify rounding errors
TOLERANCE = 1e-4  # that of compare.py
SAVED_MODEL_EVERY = 50  # tracing one takes as long as recording ten models


class Keras:
    """What differs among the versions in how they are driven."""

    def __init__(self, package):
        os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
        os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
        os.environ["TF_USE_LEGACY_KERAS"] = str(int(package == "tf_keras"))
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        self.tf = importlib.import_module("tensorflow")
        self.module = importlib.import_module(package)
        self.version = self.module.__version__
        self.name = f"{package}-{self.version}"
        self.has_sessions = self.tf.__version__.startswith("1.")
        if self.has_sessions:
            for name in OPTIMIZERS.keys() & vars(self.module.optimizers).keys():
                self._order_updates(getattr(self.module.optimizers, name))
        else:  # clear_session would drop the kernels, which the next model needs again
            context = importlib.import_module("tensorflow.python.eager.context")
            context.Context.clear_kernel_cache = lambda self: None
        if int(self.version.split(".")[0]) >= 3:
            self._densify_gradients(self.module.optimizers.Optimizer)
        gc.freeze()  # or each collection walks all of TensorFlow

    def _order_updates(self, optimizer):
        """Makes a step compute all new values before it assigns any.

        Keras 2.2 and 2.3 leave that order to the session, so a gradient may read a kernel that has
        already moved, and Adam a count of steps that has already grown.
        """
        backend, tf, get_updates = self.module.backend, self.tf, optimizer.get_updates
        deferred = {"update": lambda x, new: (x, new), "update_add": lambda x, more: (x, x + more)}

        def ordered(self, loss, params):
            with mock.patch.multiple(backend, **deferred):
                variables, values = zip(*get_updates(self, loss, params))
            return list(map(tf.assign, variables, tf.tuple(values, control_inputs=[loss])))

        optimizer.get_updates = ordered

    def _densify_gradients(self, optimizer):
        """Sums the gradients of a row that is looked up twice, as the other back ends do."""
        dense, apply = self.tf.convert_to_tensor, optimizer.apply_gradients
        optimizer.apply_gradients = lambda self, pairs: apply(
            self, [(gradient if gradient is None else dense(gradient), x) for gradient, x in pairs]
        )

    def clear(self):
        self.module.backend.clear_session()
        if self.has_sessions:
            config = self.tf.ConfigProto(
                intra_op_parallelism_threads=1, inter_op_parallelism_threads=1
            )
            config.graph_options.rewrite_options.disable_meta_optimizer = True
            config.graph_options.optimizer_options.opt_level = self.tf.OptimizerOptions.L0
            self.module.backend.set_session(self.tf.Session(config=config))

    def predict(self, model, built, batch):
        x = packed(built.inputs, [batch[port.name] for port in built.inputs], built.has_dicts)
        if self.has_sessions:
            y = model.predict_on_batch(x)
        else:
            y = model(self.tf.nest.map_structure(self.tf.constant, x), training=False)
        if isinstance(y, dict):
            return {name: np.asarray(value) for name, value in y.items()}
        values = y if isinstance(y, (list, tuple)) else [y]
        return {port.name: np.asarray(value) for port, value in zip(built.outputs, values)}

    def train(self, model, built, batch):
        """The total loss of one step."""
        x, y = (
            packed(ports, [batch[port.name] for port in ports], built.has_dicts)
            for ports in (built.inputs, built.outputs)
        )
        weights = batch.get("sample_weight")
        if weights is not None:
            weights = packed(built.outputs, [weights] * len(built.outputs), built.has_dicts)
        if self.has_sessions:
            return np.ravel(model.train_on_batch(x, y, weights))[0]
        model.reset_metrics()
        return model.train_on_batch(x, y, weights, return_dict=True)["loss"]


def save_whole(model, path):
    model.save(str(path))


def export(model, path):
    with contextlib.redirect_stdout(None):
        model.export(str(path))


def save_apart(weights):
    def save(model, path):
        path.mkdir()
        (path / "model.json").write_text(model.to_json())
        model.save_weights(str(path / weights))

    return save


def formats_of(draw, seed):
    """How to save each of the version's formats, by the name of its file or folder."""
    formats = {}
    # An archive holds no state of a legacy optimiser.
    if not draw.is_multi_backend and not {"legacy optimiser", "earlier steps"} <= draw.features:
        formats["model.keras"] = save_whole
    if draw.version >= (3, 5) and seed % 10 == 9:
        formats["model.unzipped"] = lambda model, path: model.save(str(path), zipped=False)
    by_path = draw.is_keras3 or (draw.is_tf_keras and seed % 2)
    if seed % 3 == 0:
        formats["apart"] = save_apart("model.weights.h5" if by_path else "model.h5")
    # After the archive, since Keras 3.0 forgets the optimiser's config when it writes this.
    formats["model.h5"] = save_whole
    if not draw.is_multi_backend and seed % SAVED_MODEL_EVERY == SAVED_MODEL_EVERY - 1:
        formats["saved_model"] = export if draw.is_keras3 else save_whole
    return formats


def save(model, formats, folder):
    """The names of the files that Keras could write."""
    for name, write in formats.items():
        try:
            write(model, folder / name)
        except Exception as error:  # Keras raises all kinds
            print(f"{folder.name}: Keras cannot save {name}: {one_line(error)}")
            remove(folder / name)
    return [name for name in formats if (folder / name).exists()]


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def one_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def generate(keras, seed):
    """A compiled model, which may have been trained a little, and batches for it."""
    keras.clear()
    draw = Draw(keras.module, keras.version, seed)
    built = Architect(draw).build()
    labels = compile_model(draw, built)
    is_flat = all(len(output.shape) == 2 for output in built.outputs)
    weighted = (is_flat or not draw.is_keras3) and draw.feature("sample_weight", 0.25)

    def batch():
        arrays = draw_inputs(draw, built.inputs)
        for output in built.outputs:
            arrays[output.name] = draw_labels(draw, labels[output.name], output.shape)
        return dict(arrays, sample_weight=draw_sample_weights(draw)) if weighted else arrays

    if draw.feature("earlier steps", 0.4):
        keras.train(built.model, built, batch())
    return draw, built, [batch() for _ in range(1 + TRAINING_STEPS)]


def answers_of(keras, model, built, batches):
    """The prediction for the first batch, before and after a step on each of the others."""
    before = keras.predict(model, built, batches[0])
    losses = np.array([keras.train(model, built, batch) for batch in batches[1:]], np.float32)
    after = keras.predict(model, built, batches[0])
    if not (np.abs(losses) < LARGEST_LOSS).all() or not all(
        np.isfinite(y).all() for y in after.values()
    ):
        raise ValueError(f"the steps diverge, with the losses {losses}")
    answers = {f"before/{name}": y for name, y in before.items()}
    answers.update({f"after/{name}": y for name, y in after.items()}, losses=losses)
    return answers


def record(keras, seed, folder):
    draw, built, batches = generate(keras, seed)
    remove(folder)
    folder.mkdir(parents=True)
    files = save(built.model, formats_of(draw, seed), folder)
    if not any(name.startswith("model.") for name in files):
        raise ValueError("no format holds the whole model")
    arrays = answers_of(keras, built.model, built, batches)
    arrays.update({f"batches/{name}": [batch[name] for batch in batches] for name in batches[0]})
    np.savez(folder / "arrays.npz", **arrays)
    case = {
        "files": files,
        "inputs": [port.name for port in built.inputs],
        "outputs": [port.name for port in built.outputs],
        "features": sorted(draw.features),
    }
    (folder / "case.json").write_text(json.dumps(case))


def is_well_conditioned(keras, seed):
    """Whether Keras agrees with itself when the rows of each training batch are reversed.

    An adaptive optimiser magnifies the rounding error of a gradient that should be 0.
    """
    both = []
    for step in (1, -1):
        draw, built, (first, *rest) = generate(keras, seed)
        if not draw.is_keras3:
            forget_history(keras, built.model)
        rest = [{name: x[::step].copy() for name, x in batch.items()} for batch in rest]
        both.append(answers_of(keras, built.model, built, [first, *rest]))
    errors = (
        np.abs(y - both[1][name]).max() / max(1, np.abs(y).max()) for name, y in both[0].items()
    )
    return max(errors) <= TOLERANCE


def record_reloaded(keras, folder, files):
    """A file may lose what the model knew. Then Keras's own reading of it is right too."""
    draw, built, batches = generate(keras, int(folder.name))
    for path in (folder / name for name in files if name.startswith("model.")):
        try:
            model = keras.module.models.load_model(str(path))
            if not keras.has_sessions:
                model.run_eagerly = True
            answers = answers_of(keras, model, built, batches)
        except Exception as error:
            print(f"{folder.name}: Keras cannot go on from {path.name}: {one_line(error)}")
        else:
            np.savez(folder / f"reloaded-{path.suffix[1:]}.npz", **answers)
    # Keras fails on some of its own files, and gives a frozen model's weights to other layers.
    if not draw.is_keras3:
        forget_history(keras, built.model)
        np.savez(folder / "without-history.npz", **answers_of(keras, built.model, built, batches))


def forget_history(keras, model):
    """Thaws each nested model whose flag leaves no trace in a file, and stops frozen statistics.

    Keras 2.2 and 2.3 go on moving those if they were frozen after their model was called.
    """
    state = model.optimizer.get_weights() if keras.has_sessions else model.optimizer.variables()
    models = [layer for layer in layers_under(model) if isinstance(layer, keras.module.Model)]

    def traces():
        lists = [layer.trainable_weights + layer.non_trainable_weights for layer in model.layers]
        lists.append(model.trainable_weights if len(state) > 1 else [])
        return [list(map(id, weights)) for weights in lists]

    flag, saved = "trainable" if keras.has_sessions else "_trainable", traces()
    for nested in models:
        if not nested.trainable and "trainable" not in nested.get_config():
            setattr(nested, flag, True)  # without its layers' flags
            setattr(nested, flag, traces() == saved)
    model.train_function = None
    if not keras.has_sessions:
        model._compiled_trainable_state.update(model._get_trainable_state())  # a step restores it
        return
    frozen = [
        x for layer in layers_under(model) if not layer.trainable for x in layers_under(layer)
    ]
    stale = {op for layer in frozen if layer not in models for op in layer._updates}
    for nested in models:
        for updates in (nested._updates, *nested._per_input_updates.values()):
            updates[:] = [op for op in updates if op not in stale]
    model._collected_trainable_weights = model.trainable_weights
    model._make_train_function()
    if state:
        model.optimizer.set_weights(state)
    if not any(x is model.optimizer.iterations for x in model.optimizer.weights):
        keras.module.backend.set_value(model.optimizer.iterations, 0)  # no file has the count


def layers_under(layer):
    yield layer
    for inner in getattr(layer, "layers", ()):
        yield from layers_under(inner)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--package", default="keras", choices=["keras", "tf_keras"])
    parser.add_argument("--models", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+")
    args = parser.parse_args()
    keras = Keras(args.package)
    root = args.folder / keras.name
    for path in root.glob("*/found.json"):
        wrong = [file for verdict, file, _ in json.loads(path.read_text()) if verdict == "wrong"]
        if wrong and not is_well_conditioned(keras, int(path.parent.name)):
            print(f"{path.parent.name}: rounding decides Keras's answers, so it does not count")
            remove(path.parent)
        elif wrong:
            record_reloaded(keras, path.parent, wrong)
    done = [int(path.parent.name) for path in root.glob("*/case.json")]
    for seed in args.seeds or itertools.count(max(done, default=-1) + 1):
        if not args.seeds and len(done) >= args.models:
            break
        try:
            record(keras, seed, root / str(seed))
        except Exception as error:  # such a model does not count
            print(f"{seed}: Keras cannot build or train it: {one_line(error)}", flush=True)
            remove(root / str(seed))
        else:
            done.append(seed)


if __name__ == "__main__":
    main()
