"""The fixed list of functions that a Lambda may call."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.keras.lambdas import constants
from headrace.formats.keras.lambdas.applications import preprocessor
from headrace.formats.keras.lambdas.keras_functions import backend_functions, keras3_functions
from headrace.formats.keras.lambdas.names import Path
from headrace.formats.keras.lambdas.tf_functions import may_be_version_1, tensor, tf_functions
from headrace.layers.activations import BY_NAME, activate
from headrace.layers.operations import OPERATIONS, Operation
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor

# Those whose first argument is no tensor, and those whose first is a list of them.
_NOT_OF_A_TENSOR = re.compile(
    r"random.*|truncated_normal|normal|uniform|constant|convert_to_tensor|zeros|ones|fill|full|eye"
    r"|a?range|einsum|in_train_phase"
)
_OF_A_LIST = ("concat", "concatenate", "stack", "add_n")
_OLD_KEYWORDS = {"keep_dims": "keepdims", "reduction_indices": "axis", "dim": "axis"}
_CHANGED_IN_VERSION_2 = ("image.resize", "where", "dropout", "pad")
# With this many arguments, `keras.backend` and `keras.ops` read a call in two ways.
_OTHER_IN_OPS = dict.fromkeys(("argmax", "argmin", "concatenate", "cumsum", "hard_sigmoid"), 1)
_OTHER_IN_OPS["repeat"] = 2
_DTYPES = {f"numpy.{name}": name for name in constants.DTYPES}
_DTYPES |= {"builtins.float": "float32", "builtins.int": "int32"}  # as TensorFlow reads them


class Library:
    """The functions as the framework that saved the layer defines them."""

    def __init__(self, site: Site, globals: Mapping[str, Any]) -> None:
        self._site = site
        self.globals = globals  # the values that the user gave for them
        self.may_be_tensorflow_1 = may_be_version_1(site)

    @cached_property
    def _functions(self) -> dict[str, Operation]:
        site, tf = self._site, tf_functions(self._site)
        backend = backend_functions(site, tf)
        activations: dict[str, Operation] = {
            **{name: partial(_activation, site, name) for name in BY_NAME},
            **{name: backend[name] for name in ("elu", "softmax")},
            "relu": backend["relu"],
        }
        tables = {
            "tensorflow": tf,
            "tensorflow.compat.v1": {k: f for k, f in tf.items() if k not in _CHANGED_IN_VERSION_2},
            "keras.backend": backend,
            "keras.activations": activations,
            "keras": keras3_functions(site, tf, backend),
        }
        return {f"{at}.{name}": f for at, table in tables.items() for name, f in table.items()}

    def find(self, path: Path) -> Callable[..., Any] | None:
        if path.name in constants.FUNCTIONS:
            return partial(_call_plain, constants.FUNCTIONS[path.name])
        function = self._functions.get(path.name) or preprocessor(path.name)
        return function and partial(self._call, path.name.rpartition(".")[2], function)

    def require_one_reading(
        self, name: str, args: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        """Of a call of `K.name`. With Keras 3, people import either module as K."""
        given = len(args) + len(options)
        if self._site.dialect.keras3 and given == _OTHER_IN_OPS.get(name) and "n" not in options:
            raise UnsupportedError("`K` may be keras.backend or keras.ops, which differ here")

    def operator(self, in_tensorflow: str, in_keras3: str) -> Operation:
        keras3 = self._site.dialect.keras3
        function = OPERATIONS[f"keras.ops.{in_keras3}" if keras3 else in_tensorflow]
        return lambda a, b: function(*self._operands([a, b]))

    def _operands(self, values: list[Any]) -> list[Any]:
        """A size that only a run knows stands for Python's integer, and so takes any dtype."""
        a, b = (tensor(self._site, x) if constants.has_tensor(x) else x for x in values)
        if is_tensor(a) and is_tensor(b) and a.dtype != b.dtype:
            if a.ndim == 0 and a.dtype == np.int64:
                return [a.astype(b.dtype), b]
            if b.ndim == 0 and b.dtype == np.int64:
                return [a, b.astype(a.dtype)]
        return [a, b]

    def _call(self, name: str, function: Operation, /, *args: Any, **options: Any) -> Any:
        listed = [_argument(x) for x in args]
        options = {_OLD_KEYWORDS.get(k, k): _argument(x) for k, x in options.items() if k != "name"}
        if listed and name not in _OF_A_LIST and not _NOT_OF_A_TENSOR.fullmatch(name):
            # A number beside a tensor takes its dtype, as in `maximum(0, x)`.
            is_beside = np.isscalar(listed[0]) and any(map(is_tensor, listed[1:]))
            listed[0] = listed[0] if is_beside else tensor(self._site, listed[0])
        return function(*listed, **options)


def _argument(value: Any) -> Any:
    if not isinstance(value, Path):
        return value
    if value.name not in _DTYPES:
        raise UnsupportedError(f"`{value.name}` is not among the constants that are read")
    return _DTYPES[value.name]


def _call_plain(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    def argument(x: Any) -> Any:
        wide = {Path("builtins.float"): "float64", Path("builtins.int"): "int64"}
        return wide.get(x) or _argument(x) if isinstance(x, Path) else x

    return function(*map(argument, args), **{key: argument(x) for key, x in options.items()})


def _activation(site: Site, name: str, x: Any) -> Any:
    return activate(site, x, name)
