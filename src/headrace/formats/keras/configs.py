"""The ways in which configs spell the same things."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import FormatError, UnsupportedError
from headrace.formats.common.json_fields import expected, member, optional
from headrace.ir.dtypes import FLOAT32, FLOAT64, DType, as_dtype
from headrace.ir.types import Shape

PACKAGES = ("keras", "tf_keras", "tensorflow")
_MODELS = ("Sequential", "Model", "Functional")
_WITHOUT_FLAG = ("Discretization", "HashedCrossing", "Pipeline")  # layers that save no `trainable`

# What every layer may have, and its function does not take.
_COMMON = {"name", "trainable", "dtype", "autocast", "batch_input_shape", "batch_shape", "dynamic"}
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")
_NULL_MEANS_NONE = {"merge_mode", "axis"}
_MOST_SHOWN = 16  # items of a list. A longer one is data, such as a vocabulary
_DEEPEST_SHOWN = 8


class Use(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int
    declared: tuple[str, Shape] | None = None  # its dtype and shape, which Keras 3 notes


class Call(NamedTuple):
    """The arguments of one call of a layer, with a `Use` for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any]


class Entry(NamedTuple):
    """A layer, as a model's config lists it."""

    kind: str
    name: str
    config: dict[str, Any]
    module: str
    calls: list[Call]
    is_built_in: bool = True  # as far as its module and its registered name tell
    is_shared: bool = False  # marked as one that the file lists elsewhere too
    built_for: Shape = None  # the shape of its input, which later versions note

    @property
    def is_model(self) -> bool:
        return (self.kind in _MODELS or self.is_chain) and self.is_built_in

    @property
    def is_chain(self) -> bool:
        """Whether each of its layers reads the one before it."""
        return self.kind == "Sequential" or (self.kind == "Pipeline" and "layers" in self.config)

    @property
    def is_frozen(self) -> bool:
        return self.config.get("trainable") is False

    @property
    def is_operation(self) -> bool:
        """Keras 3 has ops beside its layers, some with the same class names."""
        return self.is_built_in and ".ops." in f"{self.module}."

    @property
    def snake_kind(self) -> str:
        """As a .keras file's paths spell the class."""
        # The configs of some versions have this class's public name, and the paths its own.
        kind = self.kind.replace("GroupQuery", "GroupedQuery")
        words = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", kind)
        return re.sub("([a-z])([A-Z])", r"\1_\2", words).lower()


def read_entry(record: Any, default_name: str = "") -> Entry:
    record = snake_keys(member({"layer": record}, "layer", dict, "the model"))
    kind = member(record, "class_name", str, "each layer")
    listed = record.get("config")
    config = (
        {"layers": listed} if isinstance(listed, list) else member(record, "config", dict, kind)
    )
    config = snake_keys(config)
    name = str(record.get("name") or config.get("name") or default_name or kind.lower())
    calls = [_call(node) for node in _nodes(record)]
    module = str(record.get("module") or "")
    # An .h5 file has no modules. There an op is known by a config without a trainable flag.
    is_bare = "module" not in record and bool(config) and "trainable" not in config
    if is_bare and has_keras3_calls(record) and kind not in (*_MODELS, *_WITHOUT_FLAG):
        module = "keras.ops"
    # Keras 2 puts a registered class's package before its name.
    short, shared = kind.rpartition(">")[2], "shared_object_id" in record
    build = record.get("build_config")
    built_for = stated_shape(build.get("input_shape")) if isinstance(build, dict) else None
    return Entry(short, name, config, module, calls, is_built_in(record), shared, built_for)


def entries_of(model: Entry) -> list[Entry]:
    records = member(model.config, "layers", list, f"the model '{model.name}'")
    return [read_entry(record, f"layer_{i}") for i, record in enumerate(records)]


def is_built_in(record: Mapping[str, Any]) -> bool:
    """Whether an object may be Keras's own. The module of one from a user's script is null."""
    names = {str(record.get(key)) for key in ("class_name", "registered_name")}
    if "Addons>GroupNormalization" in names:
        return True  # Keras took it over as it was
    package = str(record.get("module", "keras")).split(".")[0]
    names.discard("Custom>CustomScaleLayer")  # as Keras 2 registers Inception-ResNet's
    return package in PACKAGES and not any(">" in name for name in names)


def has_keras3_calls(record: Mapping[str, Any]) -> bool:
    return any(isinstance(x, dict) and "args" in x for x in _nodes(record))


def _nodes(record: Mapping[str, Any]) -> list[Any]:
    return optional(record, "inbound_nodes", list, "each layer")


def snake_keys(record: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub("(?<=[a-z])([A-Z])", r"_\1", key).lower(): x for key, x in record.items()}


def _call(node: Any) -> Call:
    if isinstance(node, dict) and "args" in node:
        return Call(_items(decoded(node["args"])), expected(decoded(node.get("kwargs", {})), dict))
    kwargs: dict[str, Any] = {}

    def argument(item: Any) -> Any:
        if _is_reference(item):
            if len(item) > 3 and item[3]:
                kwargs.update(expected(_with_uses(decoded(item[3])), dict))
            return decoded(item[2]) if item[0] == "_CONSTANT_VALUE" else _use(item[:3])
        if isinstance(item, dict):
            return {key: argument(value) for key, value in item.items()}
        return [argument(value) for value in _items(item)]

    first = argument(node)
    return Call([first[0] if isinstance(first, list) and len(first) == 1 else first], kwargs)


def _items(listed: Any) -> list[Any]:
    return list(listed) if isinstance(listed, tuple) else expected(listed, list)


def _use(listed: Any) -> Use:
    layer, call, output = _items(listed)
    return Use(expected(layer, str), expected(call, int), expected(output, int))


def _is_reference(item: Any) -> bool:
    if not isinstance(item, list | tuple) or len(item) not in (3, 4):
        return False
    return isinstance(item[0], str) and type(item[1]) is int


def _with_uses(value: Any) -> Any:
    """In old configs a tensor among the keywords is a bare (layer, call, output)."""
    if _is_reference(value):
        return _use(value[:3])
    if isinstance(value, dict):
        return {key: _with_uses(item) for key, item in value.items()}
    return type(value)(map(_with_uses, value)) if type(value) in (list, tuple) else value


def ports(listed: Any) -> Any:
    """A model's inputs or outputs: a `Use`, or lists or dicts of them."""
    return _with_uses(decoded(listed))


def decoded(value: Any) -> Any:
    """Python's values for those that JSON lacks. Nothing is imported or run."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value

    def field(key: str) -> Any:
        return expected(value["config"], dict)[key]

    match value.get("class_name"):
        case "__keras_tensor__":
            use, noted = _use(field("keras_history")), value["config"]
            dtype = optional(noted, "dtype", str, "a tensor")
            return use._replace(declared=(dtype, stated_shape(noted.get("shape"))))
        case "__tuple__":
            return tuple(
                _items(decoded(value["items"] if value.get("config") is None else field("value")))
            )
        case "__slice__":
            return slice(*(decoded(field(key)) for key in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
        case "__numpy__" | "__tensor__":
            if not all(
                isinstance(x, int | float | str) for x in np.array(field("value"), object).flat
            ):
                raise ValueError("an array holds other things than numbers")
            return np.array(field("value"), as_dtype(expected(field("dtype"), str)))
        case "TensorShape":
            return value["items"]
        case str():
            return value
    return {key: decoded(item) for key, item in value.items()}


def stated_shape(value: Any) -> Shape:
    """None unless the value is one shape."""
    sizes = decoded(value)
    is_shape = isinstance(sizes, list | tuple) and all(n is None or type(n) is int for n in sizes)
    return tuple(sizes) if is_shape else None


def mapped(nested: Any, change: Callable[[Use], Any]) -> Any:
    if isinstance(nested, Use):
        return change(nested)
    if isinstance(nested, dict):
        return {key: mapped(item, change) for key, item in nested.items()}
    if isinstance(nested, slice):
        return slice(*mapped([nested.start, nested.stop, nested.step], change))
    if type(nested) in (list, tuple):
        return type(nested)(mapped(item, change) for item in nested)
    return nested


def leaves(nested: Any) -> list[Any]:
    """In the order in which Keras flattens: a dict by its sorted keys."""
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    if type(nested) in (list, tuple):
        return [leaf for item in nested for leaf in leaves(item)]
    return [nested]


def options_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that bear on a layer's result. TF.js writes null for one that was left alone."""
    return {key: decoded(value) for key, value in config.items() if _is_option(key, value)}


def options_as_text(config: Mapping[str, Any], depth: int = 0) -> dict[str, str]:
    """The same keys, with their values written for a reader. No config is refused."""
    return {key: _shown(x, depth) for key, x in config.items() if _is_option(key, x)}


def _is_option(key: str, value: Any) -> bool:
    is_stated = value is not None or key in _NULL_MEANS_NONE
    return is_stated and key not in _COMMON and not key.endswith(_FOR_TRAINING)


def _shown(value: Any, depth: int) -> str:
    """An object, such as a wrapped layer, is written as a call of its class."""
    match value:
        case list() | dict() if depth > _DEEPEST_SHOWN:
            return "…"
        case list() if len(value) > _MOST_SHOWN:
            return f"{len(value):,} items"
        case list():
            return f"[{', '.join(_shown(item, depth + 1) for item in value)}]"
        case {"class_name": "__tuple__", "items": x} | {"config": {"value": list(x)}}:
            return _shown(x, depth + 1)
        case dict():
            record = snake_keys(value)
            kind, config = record.get("class_name", ""), record.get("config", record)
            if not isinstance(config, dict):  # a function, by its name
                return _shown(config, depth + 1)
            options = options_as_text(snake_keys(config), depth + 1)
            return f"{kind}({', '.join(map('='.join, options.items()))})"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def plain_object(value: Any) -> dict[str, Any]:
    record = snake_keys(value) if isinstance(value, dict) else {"class_name": value}
    return {"class": str(record.get("class_name")), "config": record.get("config") or {}}


def policy_of(config: Mapping[str, Any]) -> str:
    """The name of a layer's dtype policy, such as "mixed_float16"."""
    policy = config.get("dtype")
    if isinstance(policy, dict):
        policy = optional(policy, "config", dict, "a dtype policy").get("name")
    return str(policy)


def computing_dtype(config: Mapping[str, Any]) -> DType:
    """Half and mixed precision are computed in float32, which only loses less."""
    policy, name = config.get("dtype"), policy_of(config)
    if isinstance(policy, dict) and "Quantized" in str(policy.get("class_name")):
        raise UnsupportedError("its weights are quantised.")
    if "_from_" in name:
        raise UnsupportedError(f"its weights are quantised, as {name}.")
    return FLOAT64 if name == "float64" else FLOAT32


def input_type(entry: Entry) -> tuple[DType, list[int | None] | None]:
    config = entry.config
    if config.get("sparse") or config.get("ragged"):
        raise FormatError(f"the input '{entry.name}' is sparse or ragged, which is not read.")
    shape = decoded(config.get("batch_input_shape") or config.get("batch_shape"))
    declared = config.get("dtype")
    dtype = as_dtype(declared) if isinstance(declared, str) else computing_dtype(config)
    return dtype, None if shape is None else _items(shape)
