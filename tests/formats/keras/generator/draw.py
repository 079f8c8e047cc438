"""The random choices of one model, and a note of each that was made."""

import random

import numpy as np

BATCH, STEPS, WIDTH = 5, 3, 3
# All layers have one width, so that weights which are mixed up still fit.
SHAPES = {
    "vector": (WIDTH,),
    "sequence": (STEPS, WIDTH),
    "masked": (STEPS, WIDTH),
    "image": (4, 4, WIDTH),
}


class Draw:
    def __init__(self, keras, version, seed):
        self.keras = keras
        self.version = tuple(int(part) for part in version.split(".")[:2])
        self.is_keras3 = self.version >= (3, 0)
        self.is_multi_backend = self.version < (2, 4)
        self.is_tf_keras = not self.is_keras3 and not self.is_multi_backend
        self.random = random.Random(f"{version} {seed}")
        self.arrays = np.random.RandomState(self.random.getrandbits(32))
        self.features = set()
        # Most models lack most features, so that one fault does not hide all the others.
        self.penalties = self.one_of(0, 0, 0.3)
        self.activity_penalties = self.one_of(0, 0, 0, 0.4)
        self.constraints = self.one_of(0, 0, 0.3)
        self.namesakes = self.feature("namesakes", 0.25)
        self.names = set()  # those taken in the model that is being built

    def one_of(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def feature(self, name, probability):
        """Whether the model gets this feature."""
        chosen = self.chance(probability)
        if chosen:
            self.features.add(name)
        return chosen

    def options(self, owner, **choices):
        """Some of these options, each with one of its values."""
        return {
            name: self.one_of(*values)
            for name, values in choices.items()
            if self.feature(f"{owner}.{name}", 0.3)
        }

    def name(self):
        """None, which lets Keras choose, or a name that layers of other models have too."""
        if not self.namesakes:
            return None
        free = (f"layer_{i}" for i in range(len(self.names) + 2))
        name = self.one_of(*(name for name in free if name not in self.names))
        self.names.add(name)
        return name

    def layer(self, kind, *args, **options):
        self.features.add(kind)
        if "name" not in options:
            options["name"] = self.name()
        layer = getattr(self.keras.layers, kind)(*args, **options)
        if "activity_regularizer" in options.keys() - layer.get_config().keys():
            layer.activity_regularizer = None  # this version leaves it out of the file
        return layer

    def has(self, kind):
        return hasattr(self.keras.layers, kind)

    def activation(self):
        names = ["tanh", "tanh", "relu", "sigmoid", "elu", "selu", "softplus", "softsign"]
        names += ["hard_sigmoid", "linear"] + ["gelu", "swish"] * (not self.is_multi_backend)
        return self.one_of(*names)

    def regularizer(self):
        module = self.keras.regularizers
        return self.one_of(module.l1(0.02), module.l2(0.05), module.L1L2(0.01, 0.03), "l2")

    def constraint(self):
        module = self.keras.constraints
        return self.one_of(
            module.MaxNorm(0.6),
            module.NonNeg(),
            module.UnitNorm(),
            module.MinMaxNorm(0.5, 0.8, rate=0.7),
        )

    def rules(self, *weights, activity=True):
        """The options that put penalties and constraints on these weights, and on the output."""
        options = {}
        for weight in weights:
            if self.feature(f"{weight}_regularizer", self.penalties):
                options[f"{weight}_regularizer"] = self.regularizer()
            if self.feature(f"{weight}_constraint", self.constraints):
                options[f"{weight}_constraint"] = self.constraint()
        if activity and self.feature("activity_regularizer", self.activity_penalties):
            options["activity_regularizer"] = self.regularizer()
        return options

    def normal(self, *shape):
        return self.arrays.standard_normal(shape).astype(np.float32)

    def uniform(self, low, high, *shape):
        return self.arrays.uniform(low, high, shape).astype(np.float32)
