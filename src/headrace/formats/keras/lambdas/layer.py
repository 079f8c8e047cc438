"""The Lambda layer: the ways in which configs hold its functions, and how Keras calls them."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError, quoted
from headrace.formats.keras import configs
from headrace.formats.keras.lambdas import names
from headrace.formats.keras.lambdas.constants import Budget
from headrace.formats.keras.lambdas.decompiler import Function, decompile
from headrace.formats.keras.lambdas.library import Library
from headrace.formats.keras.lambdas.syntax import brief, parameters
from headrace.formats.keras.lambdas.tf_functions import tensor
from headrace.formats.keras.lambdas.translator import MISFITS, MissingGlobalError, Translator
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import BOOL
from headrace.ir.op import Rows
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.shape.sizes import ShapeOf

# `output_shape` only tells Keras what to expect. The function alone decides what comes.
_KEYS = {"function", "function_type", "module", "arguments", "mask", "mask_type", "mask_module"}
_KEYS |= {"output_shape", "output_shape_type", "output_shape_module"}


@dataclass(frozen=True)
class _Marshalled:
    function: Function
    defaults: list[Any]
    closure: list[Any]

    @property
    def source(self) -> str:
        return self.function.source

    @property
    def positional(self) -> tuple[str, ...]:
        return self.function.code.locals[: self.function.code.positional]

    def __call__(self, library: Library, args: list[Any], options: Mapping[str, Any]) -> Any:
        code, positional = self.function.code, self.positional
        listed = parameters(code)
        given = dict(zip(positional[::-1], self.defaults[::-1], strict=False))
        given |= dict(zip(positional, args, strict=False))
        rest = {key: x for key, x in options.items() if key not in listed}
        for name in listed:
            if name.startswith("**"):
                given[name[2:]], rest = rest, {}
            elif name.startswith("*"):
                given[name[1:]] = tuple(args[len(positional) :])
            elif name in options:
                given[name] = options[name]
            elif name not in given:
                raise UnsupportedError(f"the file has no value for its parameter `{name}`")
        if rest or len(self.closure) != len(code.free):
            raise UnsupportedError("its arguments or its closure do not fit it")
        closure = dict(zip(code.free, self.closure, strict=True))
        return Translator(library, {**library.globals, **closure, **given}).run(self.function.body)


@dataclass(frozen=True)
class _Named:
    path: names.Path
    positional = ()

    @property
    def source(self) -> str:
        return self.path.name

    def __call__(self, library: Library, args: list[Any], options: Mapping[str, Any]) -> Any:
        if (function := library.find(self.path)) is None:
            raise UnsupportedError("it is not among the functions that are read")
        return function(*args, **options)


def source_of(config: Mapping[str, Any]) -> str:
    """A Lambda's function as Python, as far as it can be read."""
    try:
        return _read(config, "function").source
    except MISFITS as error:
        return f"not read, as {error}"


def call_lambda(
    site: Site, config: Mapping[str, Any], inputs: Any, globals: Mapping[str, Any]
) -> Any:
    """The layer's output or a tuple of them, with their masks."""
    if unknown := configs.options_of(config).keys() - _KEYS:
        raise UnsupportedError(f"the option {quoted(sorted(unknown))} is not known")
    function, dialect = _read(config, "function"), site.dialect
    library = Library(site, globals)
    inputs = _each(inputs, lambda x: _autocast(site, x))
    mask = _each(inputs, site.mask_of)
    mask = None if all(x is None for x in configs.leaves(mask)) and not dialect.keras3 else mask
    if not isinstance(options := _plain(config.get("arguments") or {}), dict):
        raise UnsupportedError("its arguments are damaged")
    if "mask" in function.positional:
        options["mask"] = mask

    def outputs(**mode: bool) -> tuple[Tensor, ...]:
        results = configs.leaves(_called(library, function, [inputs], options | mode))
        if not results or not all(map(is_tensor, results)):
            raise UnsupportedError(f"its function `{brief(function.source)}` gives no tensor")
        return tuple(results)

    start = len(site.graph.ir.nodes)
    if "training" in function.positional and not dialect.multi_backend:
        ys = site.by_mode(lambda: outputs(training=True), lambda: outputs(training=False))
    else:
        ys = outputs()
    if site.steps is not None:
        _require_rows_apart(configs.leaves(inputs)[0], site.graph.ir.nodes[start:])
    masks: list[Any] = [None] * len(ys)
    if not dialect.multi_backend and all(site.mask_of(y) is not None for y in ys):
        masks = [site.mask_of(y) for y in ys]  # an input that is handed on still carries its own
    elif config.get("mask") is not None:
        given = configs.leaves(_called(library, _read(config, "mask"), [inputs, mask], {}))
        masks[: len(given)] = (x if x is None else tensor(site, x, BOOL) for x in given)
    masked = tuple(map(site.masked, ys, masks))
    return masked[0] if len(masked) == 1 else masked


def _require_rows_apart(x: Tensor, nodes: Sequence[Node]) -> None:
    """Keras 3's TimeDistributed calls a layer for each step, where here all steps are one batch."""

    def has_rows(y: Tensor) -> bool:
        return (y.type.dims or ())[:1] == (x.type.dims or ())[:1]

    def keeps_them_apart(node: Node) -> bool:
        if not (node.op.batch_rule_is_exact or isinstance(node.op, Cumulative)):
            return True
        types, axes = (
            [y.type for y in node.inputs],
            [0 if has_rows(y) else None for y in node.inputs],
        )
        return node.op.keeps_rows_apart(Rows(types, axes, node.outputs[0].type, 0))

    for node in nodes:
        reads_rows = any(map(has_rows, node.inputs)) and not isinstance(node.op, ShapeOf)
        if reads_rows and not (all(map(has_rows, node.outputs)) and keeps_them_apart(node)):
            raise UnsupportedError("within TimeDistributed, its function mixes the examples")


def _called(library: Library, function: _Marshalled | _Named, args: list[Any], options: Any) -> Any:
    try:
        return function(library, args, options)
    except MISFITS as error:
        advice = ""
        if isinstance(error, MissingGlobalError):
            advice = f": give its value as custom={{'{brief(error.name)}': value}}"
        raise UnsupportedError(
            f"its function is `{brief(function.source)}`, and {brief(str(error))}{advice}"
        ) from None


def _read(config: Mapping[str, Any], key: str) -> _Marshalled | _Named:
    """The function under "function" or "mask"."""
    saved: Any = config.get(key)
    module = config.get("module" if key == "function" else f"{key}_module")
    match saved:
        case {"class_name": "__lambda__", "config": {"code": str(code)} as parts}:
            return _marshalled(code, parts.get("defaults"), parts.get("closure"))
        case {"class_name": "function", "config": str(name)}:
            module = saved.get("module")
        case str(code) if config.get(f"{key}_type") == "lambda":
            return _marshalled(code, None, None)
        case str(name):
            pass
        case _:
            match configs.decoded(saved):
                case [str(code), defaults, closure]:
                    return _marshalled(code, defaults, closure)
            raise UnsupportedError(f"its {key} is saved in a way that is not known")
    if (path := names.exported(str(module), name)) is None:
        raise UnsupportedError(f"the file holds only the name of its {key}, `{name}`")
    return _Named(path)


def _marshalled(code: str, defaults: Any, closure: Any) -> _Marshalled:
    # Before Keras 2.1 the bytes were saved as characters, and the first is then no ASCII.
    is_raw = not code.isascii() or "\0" in code
    try:
        data = code.encode("raw_unicode_escape") if is_raw else base64.b64decode(code)
    except ValueError:
        raise UnsupportedError("its code is damaged") from None
    defaults, closure = _plain(defaults or []), _plain(closure or [])
    if not all(isinstance(x, list | tuple) for x in (defaults, closure)):
        raise UnsupportedError("its function's defaults or closure are damaged")
    return _Marshalled(decompile(data), list(defaults), list(closure))


def _plain(saved: Any) -> Any:
    """Numbers, strings and arrays, in lists and dicts. A saved object is refused."""

    def checked(value: Any) -> Any:
        match value:
            case {"type": "ndarray", "value": items}:
                return np.array(items, float if np.array(items).dtype.kind == "f" else int)
            case {"class_name": str(kind)}:
                raise UnsupportedError(f"its function refers to a saved {kind}, which is not read")
            case dict():
                return {key: checked(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(checked, value))
        return value

    Budget().spend(saved)
    return checked(configs.decoded(saved))


def _each(nested: Any, change: Any) -> Any:
    if isinstance(nested, dict):
        return {key: _each(x, change) for key, x in nested.items()}
    if isinstance(nested, list | tuple):
        return [_each(x, change) for x in nested]
    return change(nested)


def _autocast(site: Site, x: Any) -> Any:
    if (
        not is_tensor(x)
        or x.dtype.kind != "f"
        or x.dtype == site.dtype
        or site.dialect.multi_backend
    ):
        return x
    return site.masked(site.floats(x), site.mask_of(x))
