"""Runs a SavedModel by its `__call__`, as TF Hub's are run. Its `training` becomes the graph's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace.errors import MAX_RANK, FormatError
from headrace.formats.dataflow.definitions import Ref
from headrace.formats.dataflow.wiring import Nodes
from headrace.formats.tensorflow.ops.control import TRAINING
from headrace.formats.tensorflow.saved.captures import Captures, add_node
from headrace.formats.tensorflow.saved.signatures import part_labels, signature_names
from headrace.formats.tensorflow.tensors import read_dtype, read_shape
from headrace.ir.dtypes import DType
from headrace.ir.types import Shape, format_dims

_CALL, _FLAG = "__call__", "training"


class _Form(NamedTuple):
    """The arguments for which a function was traced, but for the flag."""

    tensors: tuple[tuple[str, DType, Shape], ...]
    settings: tuple[tuple[str, object], ...]  # the Python values that differ from the defaults

    def covers(self, other: _Form) -> bool:
        def fits(wide: Shape, narrow: Shape) -> bool:
            if wide is None or narrow is None or len(wide) != len(narrow):
                return wide is None
            return all(a in (None, b) for a, b in zip(wide, narrow, strict=True))

        pairs = zip(self.tensors, other.tensors, strict=False)
        alike = len(self.tensors) == len(other.tensors) and self.settings == other.settings
        return alike and all(a[:2] == b[:2] and fits(a[2], b[2]) for a, b in pairs)

    def __str__(self) -> str:
        tensors = (f"{key}: {dtype}{format_dims(shape)}" for key, dtype, shape in self.tensors)
        return ", ".join([*tensors, *(f"{key}={value!r}" for key, value in self.settings)])


class _Trace(NamedTuple):
    function: str
    arguments: tuple[str, ...]  # the keys of its tensors, among which the flag may be


class Call(NamedTuple):
    """The traces of one form, by the flag's value."""

    form: _Form
    traces: dict[bool, _Trace]


def call_names(meta_graph: Any) -> list[str]:
    """The values of `signature` that choose each form of `__call__`."""
    return [f"{_CALL}:{number}" for number in range(len(_calls(meta_graph)))]


def chosen_call(meta_graph: Any, name: str | None) -> Call | None:
    """None if a signature is to be used, or if there is no `__call__` either."""
    asked = re.fullmatch(rf"{_CALL}(?::(\d{{1,9}}))?", name or "")
    names = signature_names(meta_graph)
    if name in names or not (asked or (name is None and not names)):
        return None
    calls = _calls(meta_graph)
    if not calls:
        return None
    if asked and asked[1]:
        candidates = calls[int(asked[1]) :][:1]
    else:
        usual = [call for call in calls if not call.form.settings] or calls
        candidates = [a for a in usual if all(a.form.covers(b.form) for b in usual)]
    if not candidates:
        offered = " or ".join(f"'{_CALL}:{i}' ({call.form})" for i, call in enumerate(calls))
        raise FormatError(f"its {_CALL} has several forms. Choose `signature` as {offered}.")
    return candidates[0]


def add_call(
    call: Call, meta_graph: Any, nodes: Nodes, captures: Captures
) -> tuple[dict[str, Ref], dict[str, Ref]]:
    """Adds the nodes that make the call. Gives its inputs and its outputs."""
    inputs = {
        key: Ref(add_node(nodes, key, "Placeholder", attributes={"dtype": dtype, "shape": shape}))
        for key, dtype, shape in call.form.tensors
    }
    given = {**inputs, _FLAG: Ref(add_node(nodes, "training_flag", TRAINING))}
    functions = meta_graph.object_graph_def.concrete_functions

    def called(name: str, trace: _Trace, *controls: str) -> dict[str, Ref]:
        concrete = functions[trace.function]
        captured = map(captures.tensor_of, concrete.bound_inputs)
        operands, fields = (
            [*map(given.__getitem__, trace.arguments), *captured],
            {"f": trace.function},
        )
        name = add_node(
            nodes, name, "StatefulPartitionedCall", *operands, controls=controls, attributes=fields
        )
        results = _tensors(dict(_leaves(concrete.output_signature, "")))
        keys = (key if key[:1].isalpha() else f"output_{key or 0}" for key in results)
        return {key: Ref(name, index) for index, key in enumerate(keys)}

    if len(call.traces) == 1:
        (trace,) = call.traces.values()
        return inputs, called("call", trace)
    switch = add_node(nodes, "mode", "Switch", given[_FLAG], given[_FLAG])
    off, on = (add_node(nodes, f"mode/{side}", "Identity", Ref(switch, side)) for side in (0, 1))
    usual = called("call", call.traces[False], off)
    training = called("training_call", call.traces[True], on)
    if not usual.keys() <= training.keys():
        raise FormatError(f"its {_CALL} has other results in training than otherwise.")
    return inputs, {
        key: Ref(add_node(nodes, key, "Merge", ref, training[key])) for key, ref in usual.items()
    }


def _calls(meta_graph: Any) -> list[Call]:
    objects = meta_graph.object_graph_def
    children = objects.nodes[0].children if objects.nodes else ()
    numbers = [child.node_id for child in children if child.local_name == _CALL]
    if not numbers or not 0 <= numbers[0] < len(objects.nodes):
        return []
    saved = objects.nodes[numbers[0]].function
    positional, defaults = _parameters(saved.function_spec)
    declared = {f.signature.name: f.signature for f in meta_graph.graph_def.library.function}
    calls: dict[_Form, Call] = {}
    for name in saved.concrete_functions:
        if name not in declared or name not in objects.concrete_functions:
            raise FormatError(f"it lacks the function '{name}' of its {_CALL}.")
        leaves = _arguments(objects.concrete_functions[name], positional)
        shapes = _tensors(leaves)
        dtypes = (read_dtype(argument.type) for argument in declared[name].input_arg)
        tensors = zip(shapes, dtypes, shapes.values(), strict=False)
        values = {key: _python_value(x) for key, x in leaves.items() if not _tensors({key: x})}
        training = bool(values.pop(_FLAG, False))
        form = _Form(
            tuple(tensor for tensor in tensors if tensor[0] != _FLAG),  # type: ignore[misc]
            tuple((key, x) for key, x in values.items() if x != defaults.get(key)),
        )
        call = calls.setdefault(form, Call(form, {}))
        call.traces.setdefault(training, _Trace(name, tuple(shapes)))
    return list(calls.values())


def _parameters(function_spec: Any) -> tuple[list[str], dict[str, object]]:
    """The names of the positional parameters, and the defaults of all."""
    spec = {pair.key: pair.value for pair in function_spec.fullargspec.named_tuple_value.values}
    names, defaults = (
        [_python_value(x) for _, x in _items(spec[key]) or ()] if key in spec else []
        for key in ("args", "defaults")
    )
    by_name = dict(zip(map(str, names[::-1]), defaults[::-1], strict=False))
    if "kwonlydefaults" in spec:
        by_name |= {key: _python_value(x) for key, x in _items(spec["kwonlydefaults"]) or ()}
    return list(map(str, names[function_spec.is_method :])), by_name


def _arguments(concrete: Any, positional: list[str]) -> dict[str, Any]:
    """The leaves of a trace's arguments, by their keys."""
    named = {}
    for _, group in _items(concrete.canonicalized_input_signature) or ():
        for key, value in _items(group) or ():
            if not group.HasField("dict_value"):
                key = dict(enumerate(positional)).get(int(key), f"args_{key}")
            named[key] = value
    holders = [key for key, x in named.items() if key != _FLAG and _tensors(dict(_leaves(x, "")))]
    # The keys of a dict that holds all tensors need no prefix.
    bare = holders if len(holders) == 1 and named[holders[0]].HasField("dict_value") else []
    return dict(leaf for key, x in named.items() for leaf in _leaves(x, "" if key in bare else key))


def _items(value: Any) -> list[tuple[str, Any]] | None:
    """Those of a container, in the order in which TensorFlow flattens it."""
    match value.WhichOneof("kind"):
        case "list_value" | "tuple_value" as kind:
            return [(str(index), x) for index, x in enumerate(getattr(value, kind).values)]
        case "dict_value":
            return [(key, value.dict_value.fields[key]) for key in sorted(value.dict_value.fields)]
        case "named_tuple_value":
            return [(pair.key, pair.value) for pair in value.named_tuple_value.values]
    return None


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if (items := _items(value)) is None:
        yield path, value
    for key, item in items or ():
        yield from _leaves(item, f"{path}/{key}" if path else key)


def _tensors(leaves: dict[str, Any]) -> dict[str, Shape]:
    """The shapes of the leaves that are tensors. A sparse or ragged one has several parts."""
    shapes: dict[str, Shape] = {}
    for key, leaf in leaves.items():
        kind = leaf.WhichOneof("kind") or ""
        if kind.endswith("tensor_spec_value"):
            shapes[key] = read_shape(getattr(leaf, kind).shape)
        elif kind == "type_spec_value":
            spec = leaf.type_spec_value
            labels = part_labels(spec.type_spec_class_name, min(spec.num_flat_components, MAX_RANK))
            shapes |= dict.fromkeys(f"{key or 0}/{label}" for label in labels)
    return shapes


def _python_value(value: Any) -> object:
    kind = value.WhichOneof("kind")
    is_plain = kind in ("bool_value", "int64_value", "float64_value", "string_value")
    return getattr(value, kind) if is_plain else None
