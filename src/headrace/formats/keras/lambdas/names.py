"""What the dotted names in a function mean. They are only ever keys of tables."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from headrace.formats.keras.lambdas.constants import DTYPES

_BUILTINS = ("abs", "float", "int", "len", "list", "range", "slice", "tuple")

# A file does not hold its function's globals. These are taken to mean what they do everywhere.
GLOBALS = {
    **{name: name for name in ("tensorflow", "keras", "numpy", "math")},
    **{name: f"keras.{name}" for name in ("backend", "ops", "activations")},
    **{name: f"builtins.{name}" for name in _BUILTINS},
    **dict.fromkeys(("K", "KB", "Kb", "keras_backend"), "keras.backend"),
    "imagenet_utils": "keras.applications.imagenet_utils",
    "np": "numpy",
    "tf": "tensorflow",
    "tf_keras": "keras",
}

# Applied in order. A function means the same in each of TensorFlow's modules that exports it.
_SYNONYMS = {
    r"^(keras\.backend\.tf|tensorflow\.compat\.v2)\b": "tensorflow",
    r"^(tensorflow(\.compat\.v1|\.python)?\.keras|tf_keras)\b": "keras",
    r"^keras\.backend\.(?=(backend|ops|activations)\b)": "keras.",  # after `import keras as K`
    r"^keras\.ops\.(nn|numpy)\.": "keras.ops.",
    r"^tensorflow(\.compat\.v1)?\.(math|nn|linalg|dtypes)\.": r"tensorflow\1.",
    r"^tensorflow(\.compat\.v1)?\.random\.": r"tensorflow\1.random_",
}

# The modules in which the frameworks define what they export, as files name them.
_DEFINING = {
    r"(tensorflow\.python\.)?(tf_)?keras(\.src)?\.(legacy\.)?backend(\.tensorflow_backend)?": (
        "keras.backend"
    ),
    r"(tensorflow\.python\.)?(tf_)?keras(\.src)?(\.activations)+": "keras.activations",
    r"keras(\.src)?\.ops(\.(numpy|nn|math|core))?": "keras.ops",
    r"tensorflow\.python\.ops\.((gen_)?(math|nn|array)_ops|nn_impl)": "tensorflow",
}

_METHODS = {"BILINEAR": "bilinear", "NEAREST_NEIGHBOR": "nearest", "BICUBIC": "bicubic"}
VALUES: dict[str, Any] = {
    **{f"tensorflow.{name}": name for name in DTYPES},
    **{f"tensorflow.image.ResizeMethod.{name}": method for name, method in _METHODS.items()},
    **{
        f"{m}.{name}": getattr(math, name) for m in ("math", "numpy") for name in ("e", "inf", "pi")
    },
    **dict.fromkeys(("tensorflow.newaxis", "numpy.newaxis")),
}


@dataclass(frozen=True)
class Path:
    """A module or a function, by its one full name."""

    name: str


def resolved(name: str) -> Any:
    """The constant that a dotted name stands for, or else its path."""
    for pattern, replacement in _SYNONYMS.items():
        name = re.sub(pattern, replacement, name)
    return VALUES.get(name, Path(name))


def exported(module: str, name: str) -> Path | None:
    """The function that a file names by where it is defined, if that is within a framework."""
    if match := re.fullmatch(r"keras(?:\.src)?\.(applications\.\w+)", module):
        return Path(f"keras.{match[1]}.{name}")
    public = (to for pattern, to in _DEFINING.items() if re.fullmatch(pattern, module))
    return next((Path(f"{to}.{name.removesuffix('_v2')}") for to in public), None)
