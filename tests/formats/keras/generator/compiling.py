"""Compiles a model with drawn losses and an optimiser, and draws labels that suit the losses."""

import numpy as np
from draw import BATCH

# By the last activation: a loss's function, its class, and the labels that it takes.
LOSSES = {
    "linear": [
        ("mse", "MeanSquaredError", "real"),
        ("mean_squared_error", "MeanSquaredError", "real"),
        ("mae", "MeanAbsoluteError", "real"),
        ("logcosh", "LogCosh", "real"),
        ("huber", "Huber", "real"),
        ("hinge", "Hinge", "signs"),
        ("squared_hinge", "SquaredHinge", "signs"),
        (None, "BinaryCrossentropy", "bits"),
        (None, "CategoricalCrossentropy", "one-hot"),
        (None, "SparseCategoricalCrossentropy", "classes"),
    ],
    "sigmoid": [
        *[("binary_crossentropy", "BinaryCrossentropy", "bits")] * 4,
        ("mse", "MeanSquaredError", "bits"),
        ("poisson", "Poisson", "positive"),
        ("msle", "MeanSquaredLogarithmicError", "positive"),
        ("categorical_crossentropy", "CategoricalCrossentropy", "one-hot"),
    ],
    "softmax": [
        *[("categorical_crossentropy", "CategoricalCrossentropy", "one-hot")] * 3,
        *[("sparse_categorical_crossentropy", "SparseCategoricalCrossentropy", "classes")] * 3,
        ("binary_crossentropy", "BinaryCrossentropy", "one-hot"),
        ("kld", "KLDivergence", "one-hot"),
        ("categorical_hinge", "CategoricalHinge", "one-hot"),
        ("cosine_similarity", "CosineSimilarity", "one-hot"),
    ],
}
OLD_NAMES = {"huber": "logcosh", "cosine_similarity": "cosine_proximity"}
NEW_NAMES = {"logcosh": "log_cosh", "kld": "kl_divergence"}

# An epsilon is large, so that its place in the formula shows.
_ADAM = {"beta_1": [0.7], "beta_2": [0.9], "epsilon": [0.01]}
OPTIMIZERS = {
    "SGD": {"momentum": [0.8], "nesterov": [True]},
    "Adam": dict(_ADAM, amsgrad=[True]),
    "AdamW": _ADAM,
    "Adamax": _ADAM,
    "Nadam": _ADAM,
    "RMSprop": {"rho": [0.8], "epsilon": [0.01], "momentum": [0.6], "centered": [True]},
    "Adagrad": {"epsilon": [0.01], "initial_accumulator_value": [0.3]},
    "Adadelta": {"rho": [0.8], "epsilon": [0.01]},
}
NOT_IN_MULTI_BACKEND = {
    "RMSprop": ("momentum", "centered"),
    "Adagrad": ("initial_accumulator_value",),
}


def compile_model(draw, built):
    """Gives the kind of labels for each output's name."""
    drawn = [_loss(draw, output) for output in built.outputs]
    names, losses = [output.name for output in built.outputs], [loss for loss, _ in drawn]

    def for_each(values):
        by_name = built.has_dicts or (len(values) > 1 and draw.feature("losses by name", 0.4))
        return dict(zip(names, values)) if by_name else values

    options = {"loss": for_each(losses) if len(losses) > 1 or built.has_dicts else losses[0]}
    if draw.feature("loss_weights", 0.5 if len(losses) > 1 else 0.1 * (draw.version != (3, 0))):
        options["loss_weights"] = for_each([0.6, 1.7][: len(losses)])
    if not draw.is_multi_backend:
        options["run_eagerly"] = True
    built.model.compile(_optimizer(draw), **options)
    return {name: labels for name, (_, labels) in zip(names, drawn)}


def _loss(draw, output):
    has_classes = draw.version >= (2, 3)
    fitting = [
        (name, kind, labels)
        for name, kind, labels in LOSSES[output.activation]
        if (name or has_classes) and (output.shape[-1] > 1 or labels not in ("one-hot", "classes"))
    ]
    name, kind, labels = draw.one_of(*fitting)
    draw.features.add(f"{kind} of {output.activation}")
    module = draw.keras.losses
    if name and not (has_classes and hasattr(module, kind) and draw.chance(0.5)):
        name = (OLD_NAMES if draw.is_multi_backend else NEW_NAMES).get(name, name)
        as_function = hasattr(module, name) and draw.feature("loss as a function", 0.2)
        return getattr(module, name) if as_function else name, labels
    options = {} if name else {"from_logits": True}
    if kind in ("BinaryCrossentropy", "CategoricalCrossentropy"):
        options.update(draw.options("loss", label_smoothing=[0.2]))
    if kind == "SparseCategoricalCrossentropy" and not draw.is_multi_backend:
        options.update(draw.options("loss", ignore_class=[1]))
    if kind == "Huber":
        options.update(draw.options("loss", delta=[0.4]))
    if draw.chance(0.4):
        reductions = ["sum", "sum_over_batch_size"] + ["none"] * (not draw.is_multi_backend)
        reductions += ["mean", "mean_with_sample_weight"] * (draw.version >= (3, 7))
        options["reduction"] = draw.one_of(*reductions)
        draw.features.add(f"reduction {options['reduction']}")
    draw.features.add("loss as an object")
    loss = getattr(module, kind)(**options)
    return loss.from_config(loss.get_config()), labels  # some versions' files lose an option


def _optimizer(draw):
    module = draw.keras.optimizers
    is_legacy = draw.is_multi_backend
    by_name = draw.feature("optimiser by name", 0.25)
    if draw.is_tf_keras and not by_name and draw.feature("legacy optimiser", 0.3):
        module, is_legacy = module.legacy, True
    kind = draw.one_of("SGD", "SGD", "Adam", *(x for x in OPTIMIZERS if hasattr(module, x)))
    draw.features.add(kind)
    if by_name:
        return kind.lower()
    lacking = NOT_IN_MULTI_BACKEND.get(kind, ()) if draw.is_multi_backend else ()
    options = draw.options(kind, **{k: v for k, v in OPTIMIZERS[kind].items() if k not in lacking})
    if draw.chance(0.25):
        clips = ["clipnorm", "clipvalue"] + ["global_clipnorm"] * (not draw.is_multi_backend)
        clip = draw.one_of(*clips)
        options[clip] = 0.15
        draw.features.add(clip)
    decay = "decay" if is_legacy else "weight_decay"
    if (kind, decay) != ("Nadam", "decay") and draw.feature(decay, 0.2):
        options[decay] = 0.3
    rate = {"SGD": 0.05, "Adagrad": 0.05, "Adadelta": 0.5}.get(kind, 0.02)
    if not draw.is_multi_backend and "decay" not in options and draw.chance(0.2):
        rate = _schedule(draw, rate)
    return getattr(module, kind)(rate, **options)


def _schedule(draw, rate):
    kind, args, options = draw.one_of(
        ("ExponentialDecay", (rate, 2, 0.5), {"staircase": [True]}),
        ("InverseTimeDecay", (rate, 2, 0.5), {"staircase": [True]}),
        ("PolynomialDecay", (rate, 3, rate / 4), {"power": [2.0], "cycle": [True]}),
        ("PiecewiseConstantDecay", ([1, 3], [rate, rate / 2, rate / 4]), {}),
        ("CosineDecay", (rate, 4), {"alpha": [0.2]}),
    )
    draw.features.add(kind)
    return getattr(draw.keras.optimizers.schedules, kind)(*args, **draw.options(kind, **options))


def draw_labels(draw, kind, shape):
    classes = draw.arrays.randint(shape[-1], size=shape[:-1])
    bits = (draw.normal(*shape) > 0).astype(np.float32)
    return {
        "real": draw.normal(*shape),
        "positive": draw.uniform(0.2, 2, *shape),
        "bits": bits,
        "signs": 2 * bits - 1,
        "one-hot": np.eye(shape[-1], dtype=np.float32)[classes],
        "classes": classes[..., None].astype(np.int32),
    }[kind]


def draw_sample_weights(draw):
    """One is zero, since early versions leave such rows out of the mean."""
    weights = draw.uniform(0.3, 2, BATCH)
    weights[draw.arrays.randint(BATCH)] = 0
    return weights
