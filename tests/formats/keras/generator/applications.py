"""Compares the smallest model of each family in `keras.applications` with the installed Keras.

    python applications.py PACKAGE [MODEL...]    with `keras` or `tf_keras`

It needs headrace beside TensorFlow. Weights are random, and each batch normalisation has the
statistics of its own input, so that values keep a size at which an error shows.
"""

import importlib
import os
import sys
import tempfile

import numpy as np

import headrace as hr

SIDES = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "RegNetX002": 32,
    "RegNetY002": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "ResNetRS50": 32,
    "VGG16": 32,
    "Xception": 71,
}
SCALE_THEMSELVES = ("ConvNeXt", "EfficientNet", "MobileNetV3", "RegNet", "ResNetRS")
TOLERANCE = 1e-3  # of the largest feature; rounding errors grow through a hundred random layers


def layers_in(model):
    for layer in model.layers:
        yield from layers_in(layer) if hasattr(layer, "layers") else [layer]


def randomise(model, images, rng):
    for weight in model.weights:
        shape, name = tuple(weight.shape), weight.name.rpartition("/")[2]
        if "kernel" in name:
            is_depthwise = "depthwise" in name or shape[-1] == 1
            count = np.prod(shape[:-2] if is_depthwise else shape[:-1])
            weight.assign(rng.standard_normal(shape, "f") * np.float32((2 / count) ** 0.5))
        elif "float" in str(weight.dtype):
            is_shift = name.startswith(("bias", "beta", "mean"))
            weight.assign(rng.uniform(*(-0.2, 0.2) if is_shift else (0.5, 1), shape).astype("f"))
    for layer in layers_in(model):
        if type(layer).__name__ == "BatchNormalization":
            layer.momentum = 0.0
        elif type(layer).__name__ == "Normalization":
            layer.finalize_state()  # it computes with copies of its weights
    model(images, training=True)


def differences(keras, name, folder):
    """For each format, the largest error over the largest value, of the features and the scores."""
    rng, side = np.random.default_rng(0), SIDES[name]
    options = {"weights": None, "input_shape": (side, side, 3), "classes": 10}
    whole = getattr(keras.applications, name)(**options)
    features = next(x.output for x in whole.layers[::-1] if len(x.output.shape) == 4)
    model = keras.Model(whole.input, [features, whole.output])
    images = rng.uniform(0, 255 if name.startswith(SCALE_THEMSELVES) else 1, (16, side, side, 3))
    images = images.astype("f")
    randomise(model, images, rng)
    answers = [np.asarray(y) for y in model(images[:2], training=False)]
    for suffix in (".keras", ".h5"):
        path = os.path.join(folder, "model" + suffix)
        model.save(path)
        try:
            g = hr.load(path)
            feeds = {next(iter(g.inputs)): images[:2]}
            results = g.run(feeds, list(g.outputs.values()), backend="numpy")
        except hr.Error as error:
            yield suffix, np.inf, str(error)[:300]
            continue
        errors = [np.abs(y - a).max() / np.abs(a).max() for y, a in zip(results, answers)]
        yield suffix, np.max(errors), f"features up to {np.abs(answers[0]).max():.3g}"


if __name__ == "__main__":
    keras, failed = importlib.import_module(sys.argv[1]), False
    for name in sys.argv[2:] or [x for x in SIDES if hasattr(keras.applications, x)]:
        keras.backend.clear_session()
        with tempfile.TemporaryDirectory() as folder:
            for suffix, error, remark in differences(keras, name, folder):
                failed |= not error <= TOLERANCE
                print(f"{name:18} {suffix:7} {error:8.1e}  {remark}", flush=True)
    sys.exit(int(failed))
