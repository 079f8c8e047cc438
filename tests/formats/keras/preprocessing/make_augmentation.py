"""Records the mean and the deviation of each pixel under Keras 3's augmenting layers.

Run it with Keras 3. It writes augmentation.npz.
"""

import json
from pathlib import Path

import keras
import numpy as np

COPIES = 20_000
UNIT = {"value_range": (0, 1)}
CASES = [
    ("RandomHue", {"factor": (0.2, 0.6)}),
    ("RandomHue", {"factor": 0.3, **UNIT}),
    ("RandomSaturation", {"factor": (0.2, 0.7)}),
    ("RandomSaturation", {"factor": (0.4, 0.9), **UNIT}),
    ("RandomGrayscale", {"factor": 0.3}),
    ("RandomColorDegeneration", {"factor": 0.6}),
    ("RandomInvert", {"factor": (0.2, 0.6), **UNIT}),
    ("RandomPosterization", {"factor": (2, 5)}),
    ("RandomPosterization", {"factor": (3, 3), **UNIT}),
    ("Solarization", {"addition_factor": 0.2, "threshold_factor": (0.5, 0.9), **UNIT}),
    ("Equalization", {"bins": 16}),
    ("Equalization", {"bins": 16, **UNIT}),
    ("RandomShear", {"x_factor": (0.1, 0.5), "y_factor": 0.3, "seed": 1}),
    ("RandomSharpness", {"factor": (0.3, 1.0)}),
    ("RandomGaussianBlur", {"factor": 0.8, "kernel_size": (3, 5), "sigma": (0.7, 0.7)}),
    ("RandomErasing", {"factor": (0.5, 1.0), "seed": 1}),
    ("RandomErasing", {"scale": (0.3, 0.5), "fill_value": 0.5, **UNIT}),
    (
        "RandomColorJitter",
        {
            "brightness_factor": 0.2,
            "contrast_factor": 0.4,
            "saturation_factor": (0.3, 0.6),
            "hue_factor": 0.2,
            "seed": 1,
        },
    ),
]
IMAGE = np.random.default_rng(0).uniform(20, 235, (6, 5, 3)).astype("float32")


def moments(layer, copies=COPIES):
    x = np.repeat(IMAGE[None] / 255 * layer.get_config().get("value_range", (0, 255))[1], copies, 0)
    y = np.asarray(layer(x, training=True), "float64")
    return np.float32([y.mean(0), y.std(0)])


keras.utils.set_random_seed(0)
layers = [getattr(keras.layers, kind)(**options) for kind, options in CASES]
policy = keras.layers.RandAugment(num_ops=1, factor=(0.2, 0.4))
parts = [getattr(policy, name) for name in policy._AUGMENT_LAYERS]
np.savez_compressed(
    Path(__file__).with_name("augmentation.npz"),
    image=IMAGE,
    configs=json.dumps([(type(x).__name__, x.get_config()) for x in (*layers, policy)]),
    moments=[moments(x) for x in layers],
    parts=[moments(x, 2000) for x in parts],
)
