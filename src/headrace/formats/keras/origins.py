"""Tells Keras's own layers, activations and penalties from a user's that have their names.

A .keras file gives each one's module. An .h5 file gives none, so there the config's keys and the
version must tell.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from headrace.errors import UnsupportedError
from headrace.formats.common.json_fields import expected
from headrace.formats.keras import configs
from headrace.formats.keras.configs import Entry
from headrace.ir.names import quoted
from headrace.layers.activations import BY_NAME, snake_case
from headrace.layers.dialect import Dialect
from headrace.layers.operations import OPERATIONS

# Keys that every version writes for a class, though its function here has defaults for them.
_ALWAYS_WRITTEN = {
    r"Dense|EinsumDense|(Separable|Depthwise)?Conv\dD(Transpose)?": "activation bias_initializer",
    r"(SimpleRNN|GRU|LSTM)(Cell)?|ConvLSTM\dD": "recurrent_initializer",
    "Embedding": "embeddings_initializer",
    "(Batch|Layer|Group)Normalization": "axis epsilon center scale gamma_initializer",
    "RMSNormalization": "axis epsilon",
    "Normalization|UnitNormalization|Softmax|Concatenate": "axis",
    "(Additive)?Attention": "use_scale",
    "MultiHeadAttention|Group(ed)?QueryAttention": "kernel_initializer",
    "(Spatial)?Dropout(\\dD)?": "seed",
    r"(Max|Average)Pooling\dD": "pool_size strides padding",
    r"UpSampling\dD": "size",
    r"ZeroPadding\dD": "padding",
    r"Cropping\dD": "cropping",
    "ReLU": "max_value",
    "LeakyReLU": "alpha|negative_slope",
    "ELU": "alpha",
    "PReLU": "alpha_initializer",
    "ThresholdedReLU": "theta",
    "Masking": "mask_value",
    "Resizing": "interpolation",
    "Rescaling": "offset",
}

# Those of the separate Keras. Its MobileNets brought relu6 along.
_FIRST_ACTIVATIONS = {"elu", "exponential", "hard_sigmoid", "linear", "relu", "relu6", "selu"}
_FIRST_ACTIVATIONS |= {"sigmoid", "softmax", "softplus", "softsign", "tanh"}
# The first version of tf.keras that has each, where `tf.nn` did not have it before.
_LATER_ACTIVATIONS: dict[str, tuple[int, ...]] = {
    "gelu": (2, 4),
    "mish": (2, 12),
    **dict.fromkeys(("celu", "gelu_new", "glu", "hard_shrink", "hard_silu", "hard_swish"), (3,)),
    **dict.fromkeys(("hard_tanh", "soft_shrink", "sparse_plus", "sparse_sigmoid"), (3,)),
    **dict.fromkeys(("sparsemax", "squareplus", "tanh_shrink"), (3,)),
}

_PENALTY_KEYS = {
    "L1": {"l1"},
    "L2": {"l2"},
    "L1L2": {"l1", "l2"},
    "OrthogonalRegularizer": {"factor", "mode"},
    "MaxNorm": {"max_value", "axis"},
    "MinMaxNorm": {"min_value", "max_value", "rate", "axis"},
    "UnitNorm": {"axis"},
    "NonNeg": set(),
}


def require_built_in(entry: Entry, known: Mapping[str, object], dialect: Dialect) -> None:
    if entry.kind not in known:
        raise UnsupportedError(f"{entry.kind} is not a built-in layer")
    if not entry.is_built_in:
        raise UnsupportedError(f"its class {entry.kind} is the model's own, not that of Keras")
    # A config that lacks the keys of all layers was written by hand, and may lack any default.
    common = {"trainable", "dtype"} if not dialect.multi_backend else {"trainable"}
    if entry.module or dialect.tfjs or not common <= entry.config.keys():
        return
    for classes, keys in _ALWAYS_WRITTEN.items():
        if re.fullmatch(classes, entry.kind):
            lacking = [
                key for key in keys.split() if entry.config.keys().isdisjoint(key.split("|"))
            ]
            if lacking:
                raise UnsupportedError(
                    f"its class {entry.kind} is the model's own, as that of Keras would have "
                    f"saved {quoted(lacking)}"
                )


def activation_function(given: Any, dialect: Dialect, custom: Mapping[str, Any]) -> Any:
    """The user's function, one of the framework's ops, or the name of a built-in activation."""
    full = given["config"] if isinstance(given, dict) else given
    if not isinstance(full, str):
        return given
    name = re.sub(r"^[^<]*>", "", full)  # without its package; the name may be "<lambda>"
    if (supplied := custom.get(full, custom.get(name))) is not None:
        return supplied
    module = str(given.get("module")) if isinstance(given, dict) else "keras.activations"
    package, *inner = module.split(".")
    if name == full and package in configs.PACKAGES:
        if "activations" in inner:
            if _has_activation(dialect, name):
                return name
        elif operation := _operation_named(package, name):
            return operation
    raise UnsupportedError(
        f"its activation '{name}' is the model's own function, not that of Keras: give that as "
        f"custom={{'{name}': function}}"
    )


def _has_activation(dialect: Dialect, name: str) -> bool:
    """Keras 3 saves a bare name only for its own. Before, it did so for any function."""
    if (snake_case(name) if dialect.tfjs else name) not in BY_NAME:
        return False
    if dialect.tfjs or dialect.keras3:
        return True
    if dialect.multi_backend:
        return name in _FIRST_ACTIVATIONS
    return name not in _LATER_ACTIVATIONS or dialect.since(*_LATER_ACTIVATIONS[name])


def _operation_named(package: str, name: str) -> Callable[..., Any] | None:
    if package == "tensorflow":
        name = name.removesuffix("_v2")
        return OPERATIONS.get(f"nn.{name}") or OPERATIONS.get(f"math.{name}")
    return OPERATIONS.get(f"keras.ops.{name.title().replace('_', '')}")


def penalty_record(given: Any) -> dict[str, Any]:
    """A regulariser or a constraint. A user's gets a class that no fit knows."""
    record = configs.plain_object(given)
    keys, config = _PENALTY_KEYS.get(record["class"]), record["config"]
    if keys is None or not isinstance(given, dict):
        return record
    config = configs.snake_keys(expected(config, dict))
    fits = config.keys() <= keys and bool(config) == bool(keys)
    own = not (fits and configs.is_built_in(given))
    return {"class": record["class"] + " of the model's own" * own, "config": config}


def training_settings(config: Mapping[str, Any], weight: str) -> dict[str, Any]:
    """The regulariser and the constraint of one weight, as plain data."""
    stem = weight.removesuffix("_kernel")
    found = {kind: config.get(f"{stem}_{kind}") for kind in ("regularizer", "constraint")}
    return {kind: penalty_record(value) for kind, value in found.items() if value}


def settings_without_weight(config: Mapping[str, Any], weights: Iterable[str]) -> list[str]:
    """The keys of regularisers and constraints that are named after none of the weights."""
    stems = {"activity", *(weight.removesuffix("_kernel") for weight in weights)}
    keys = [key for key in config if key.endswith(("_regularizer", "_constraint")) and config[key]]
    return [key for key in keys if key.rpartition("_")[0] not in stems]
