"""The losses that `model.compile` was given, as records that hold their version's rules.

A loss that headrace lacks keeps a description in place of its name, for a fit to refuse it by.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.formats.keras.configs import Entry, decoded
from headrace.formats.keras.training.objects import is_users_own, read_object
from headrace.functional.training_setup import Record
from headrace.layers.dialect import Dialect

_CROSS_ENTROPY = ("from_logits", "label_smoothing", "axis")
_FOCAL = (*_CROSS_ENTROPY, "alpha", "gamma")
# By class: the names of its function, of which the first is the function's own, and its options.
_LOSSES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "MeanSquaredError": (("mean_squared_error", "mse", "MSE"), ()),
    "MeanAbsoluteError": (("mean_absolute_error", "mae", "MAE"), ()),
    "MeanAbsolutePercentageError": (("mean_absolute_percentage_error", "mape", "MAPE"), ()),
    "MeanSquaredLogarithmicError": (("mean_squared_logarithmic_error", "msle", "MSLE"), ()),
    "Huber": (("huber", "huber_loss"), ("delta",)),
    "LogCosh": (("log_cosh", "logcosh"), ()),
    "Hinge": (("hinge",), ()),
    "SquaredHinge": (("squared_hinge",), ()),
    "CategoricalHinge": (("categorical_hinge",), ()),
    "Poisson": (("poisson",), ()),
    "KLDivergence": (("kl_divergence", "kullback_leibler_divergence", "kld", "KLD"), ()),
    "CosineSimilarity": (("cosine_similarity", "cosine_proximity", "cosine"), ("axis",)),
    "BinaryCrossentropy": (("binary_crossentropy", "bce", "BCE"), _CROSS_ENTROPY),
    "CategoricalCrossentropy": (("categorical_crossentropy",), _CROSS_ENTROPY),
    "SparseCategoricalCrossentropy": (
        ("sparse_categorical_crossentropy",),
        (*_CROSS_ENTROPY, "ignore_class"),
    ),
    "BinaryFocalCrossentropy": (("binary_focal_crossentropy",), (*_FOCAL, "apply_class_balancing")),
    "CategoricalFocalCrossentropy": (("categorical_focal_crossentropy",), _FOCAL),
    "Dice": (("dice",), ("axis",)),
    "CTC": (("ctc",), ()),
}
_SINCE = {"CTC": (3,), "Dice": (3, 1)}
_CLASS_OF = {name: kind for kind, (names, _) in _LOSSES.items() for name in (kind, *names)}
_NO_EFFECT = ("name", "dtype")  # a loss is computed in at least float32
_MEANS = ("auto", "sum_over_batch_size", "mean")


class _LackingError(Exception):
    """Describes a loss that cannot be built."""


def loss_record(given: Any, dialect: Dialect, last_layer: Entry, in_float32: bool) -> Record:
    """`last_layer` is the one that gives the output."""
    try:
        kind, config = _built_in(given, dialect)
        config["reduction"] = _reduction(config.get("reduction", "auto"), dialect)
        if kind.endswith("Crossentropy"):
            config["logits_behind"] = _undone(kind, config, dialect, last_layer, in_float32)
        return {"class": kind, "config": config | _formula(kind, config, dialect)}
    except _LackingError as error:
        return {"class": str(error), "config": {}}


def _built_in(given: Any, dialect: Dialect) -> tuple[str, dict[str, Any]]:
    name, config = read_object(given)
    is_function = name == "function"
    if is_function:
        name, config = str(config).rpartition(".")[2], {}
    kind = _CLASS_OF.get(name)
    if kind is None:
        raise _LackingError(name)
    if is_users_own(given) or not _could_be_built_in(kind, name, config, is_function, dialect):
        raise _LackingError(f"a user's own {name}")
    known = ("reduction", "fn", *_NO_EFFECT, *_LOSSES[kind][1])
    if unknown := [key for key in config if key not in known]:
        raise _LackingError(f"{name} with the option '{unknown[0]}'")
    return kind, {key: x for key, x in config.items() if key not in ("fn", *_NO_EFFECT)}


def _could_be_built_in(
    kind: str, name: str, config: Mapping[str, Any], is_function: bool, dialect: Dialect
) -> bool:
    """HDF5 files name no module, so a user's namesake shows only in what Keras never writes."""
    if kind in _SINCE and (not dialect.keras3 or dialect.version < _SINCE[kind]):
        return False
    if is_function:  # an alias such as "mse" is no function's own name
        return name == _LOSSES[kind][0][0]
    if not config:
        if kind == "Huber" and not dialect.tfjs:
            first = (2, 3) if dialect.multi_backend else (2, 2, 4)
            return dialect.version >= first and not (dialect.keras3 and name == "huber_loss")
        return not (name == "cosine" and dialect.version >= (2, 4))
    function = config.get("fn", name)
    wrapped = function.get("config") if isinstance(function, dict) else function
    options = _LOSSES[kind][1]
    # Before 3.16, Keras 3 left the options of Huber and CosineSimilarity out.
    stated = not options or options[0] in config or (dialect.keras3 and "Cross" not in kind)
    named = config.get("name", "") is not None or not dialect.since(2, 3)
    return stated and named and _CLASS_OF.get(str(wrapped)) == kind


def _reduction(given: str | None, dialect: Dialect) -> str:
    """The means differ in their divisor. See `train.file_losses`."""
    if dialect.multi_backend and not dialect.since(2, 3):
        return "mean_of_nonzero_weights"
    if given in _MEANS or (given in (None, "none") and dialect.multi_backend):
        return "mean" if dialect.since(2, 11) else "mean_with_masked"
    if given not in (None, "none", "sum", "mean_with_sample_weight"):
        raise _LackingError(f"one with the reduction '{given}'")
    return given or "none"


def _undone(
    kind: str, config: Mapping[str, Any], dialect: Dialect, last_layer: Entry, in_float32: bool
) -> list[str]:
    """The last activations whose input a cross-entropy takes in place of their output."""
    own = ["sigmoid" if kind.startswith("Binary") else "softmax"]
    either, from_logits = ["sigmoid", "softmax"], config.get("from_logits")
    if dialect.tfjs or dialect.backend != "tensorflow":
        return []
    if dialect.keras3 and "Focal" in kind and (from_logits or kind.startswith("Categorical")):
        return []
    if dialect.keras3:  # a cast, or the masking of a class, hides them
        return either if in_float32 and config.get("ignore_class") is None else []
    if dialect.multi_backend and not dialect.since(2, 3):
        return []
    # Activations remember their logits from 2.4 on, and the Softmax layer from 2.14. Otherwise
    # only the loss's own op is undone.
    is_op = last_layer.kind.endswith("OpLambda") or (
        last_layer.kind == "Softmax" and not dialect.since(2, 14)
    )
    activation = last_layer.config.get("activation")
    if dialect.may_be_tf_2_3 and activation in either and (from_logits or activation not in own):
        raise _LackingError(
            f"{kind} behind a {activation} as in TensorFlow 2.3 or as in 2.4 (they differ, and "
            "both label their files 2.4.0)"
        )
    if dialect.since(2, 4) and not is_op:
        return either
    return own if dialect.since(2, 10) or not from_logits else []


def _formula(kind: str, config: Mapping[str, Any], dialect: Dialect) -> dict[str, Any]:
    """What else a version does in its own way."""
    earliest = dialect.tfjs or (dialect.multi_backend and not dialect.since(2, 3))
    if kind in ("Hinge", "SquaredHinge"):
        return {"converts_labels": not earliest}
    if kind.startswith("Binary"):
        in_log = not (earliest or dialect.keras3) and dialect.backend == "tensorflow"
        return {"epsilon_in_log": in_log}
    if kind in ("CTC", "Dice") and config["reduction"] == "none":
        raise _LackingError(f"{kind} without a reduction")
    if kind == "CTC":
        return {"counts_padding": not dialect.since(3, 4)}
    if kind == "Dice":
        axes = decoded(config.get("axis"))
        if config["reduction"] == "sum" and (axes is None or 0 in np.ravel(axes)):
            raise _LackingError("a summed Dice loss of the whole batch")
        return {"axis": -1, "summed_axes": None if axes is None else np.ravel(axes).tolist()}
    is_early_tf = not (dialect.multi_backend or dialect.tfjs or dialect.since(2, 3))
    if kind == "CosineSimilarity" and is_early_tf:
        raise _LackingError(
            "the cosine of TensorFlow before 2.2, whose releases differ in its sign"
        )
    if kind == "Huber" and config["reduction"] in ("sum", "none") and not dialect.since(2, 4):
        raise _LackingError("a summed Huber loss of Keras before 2.4")
    return {}
