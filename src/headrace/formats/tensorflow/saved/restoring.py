"""Gives variables their values, by following the nodes that would restore them in a session.

Names do not tell which tensor of a checkpoint is whose, but those nodes do, in every version.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import FormatError
from headrace.formats.dataflow.definitions import NodeDef, Ref, Unreadable
from headrace.formats.dataflow.wiring import Nodes, needed_by, source_of
from headrace.formats.tensorflow.graphdef import parse_binary
from headrace.formats.tensorflow.saved.checkpoint import Checkpoint, InCheckpoint
from headrace.formats.tensorflow.variables import ASSIGNMENTS, STORED, VARIABLES, Stored
from headrace.ir.dtypes import STRING, Array, kind_of, name_of
from headrace.ir.types import format_dims


class Restored(NamedTuple):
    key: str
    value: Array | Unreadable
    part: str = ""


def restore(meta_graph: Any, nodes: Nodes, checkpoint: Callable[[], Checkpoint]) -> list[str]:
    """Fills the variables. Gives the nodes that restore the rest, now from constants."""
    steps = needed_by([Ref.parse(meta_graph.saver_def.restore_op_name).node], nodes)
    is_trainable = _trainability(meta_graph)
    if not steps:  # without a saver, TensorFlow makes one that goes by names
        for name, (key, part) in _collected(meta_graph, "variables").items():
            if name in nodes:
                found = Restored(key, checkpoint().read(key, part), part)
                nodes[name] = holding(nodes[name], found, is_trainable(name, key))
        return []
    writes = [step for step in steps if step.op.startswith(("Assign", "LookupTable"))]
    if not writes:
        return []
    restored = dict(_restored_tensors(steps, nodes, checkpoint()))
    for step in writes:
        if step.op in ASSIGNMENTS and len(step.inputs) == 2:
            handle, value = (source_of(ref, nodes) for ref in step.inputs)
            variable = nodes.get(handle.node)
            if variable and variable.op in VARIABLES and value in restored:
                trainable = is_trainable(variable.name, restored[value].key)
                nodes[variable.name] = holding(variable, restored[value], trainable)
                nodes[step.name] = NodeDef(step.name, "NoOp")
    _read_as_constants(steps, restored, nodes)
    return [step.name for step in writes if nodes[step.name].op != "NoOp"]


def _read_as_constants(steps: list[NodeDef], restored: dict[Ref, Restored], nodes: Nodes) -> None:
    constants = {ref: Ref(f"{ref.node}/restored_{ref.output}") for ref in restored}
    for step in steps:
        nodes[step.name] = nodes[step.name].rewired(constants, {})
    for ref, (name, _, _) in constants.items():
        nodes[ref.node] = NodeDef(ref.node, "NoOp")
        nodes[name] = NodeDef(name, "Const", attributes={"value": restored[ref].value})


def _restored_tensors(
    steps: list[NodeDef], nodes: Nodes, checkpoint: Checkpoint
) -> Iterator[tuple[Ref, Restored]]:
    for step in (step for step in steps if step.op == "RestoreV2"):
        lists = [_texts(ref, nodes) for ref in step.inputs[1:]]
        if len(lists) != 2 or not lists[0] or len(lists[0]) != len(lists[1]):
            raise FormatError(f"'{step.name}' does not list the tensors that it restores.")
        for index, (key, part) in enumerate(zip(*lists, strict=True)):
            yield Ref(step.name, index), Restored(key, checkpoint.read(key, part), part)


def _texts(ref: Ref, nodes: Nodes) -> list[str]:
    node = nodes.get(source_of(ref, nodes).node)
    value = node.attributes.get("value") if node else None
    if not isinstance(value, np.ndarray) or value.dtype != STRING or value.size > 1 << 24:
        return []
    return [text.decode(errors="replace") for text in value.flat]


def holding(variable: NodeDef, restored: Restored, trainable: bool) -> NodeDef:
    key, value, part = restored
    if isinstance(value, Unreadable):
        return variable  # its own dtype is as unreadable, which makes it an opaque node
    dtype, shape = variable.attributes.get("dtype"), variable.attributes.get("shape")
    # Old files give the empty shape to a variable that takes any.
    sizes = shape if isinstance(shape, tuple) and shape else value.shape
    fits = len(sizes) == value.ndim and all(
        size in (None, actual) for size, actual in zip(sizes, value.shape, strict=True)
    )
    if not isinstance(dtype, np.dtype) or dtype != value.dtype or not fits:
        declared = name_of(dtype) if isinstance(dtype, np.dtype) else "of another dtype, "
        raise FormatError(
            f"the variable '{variable.name}' is {declared}{format_dims(sizes)}, but its checkpoint "
            f"holds {name_of(value.dtype)}{format_dims(value.shape)} as '{key}'. "
            "It may be another model's."
        )
    stored = Stored(value, trainable and kind_of(value.dtype) in "fc")
    attributes = {**variable.attributes, STORED: stored}
    return replace(variable, attributes=attributes, place=InCheckpoint(key, part))


def _trainability(meta_graph: Any) -> Callable[[str, str], bool]:
    """Tells from a variable's name and its key whether the file marks it as trainable."""
    objects = meta_graph.object_graph_def.nodes
    if not objects:
        listed = _collected(meta_graph, "trainable_variables")
        unmarked = not listed and not _collected(meta_graph, "variables")
        return lambda name, key: unmarked or name in listed

    def by_path(name: str, key: str) -> bool:
        """A key is a path through the saved objects, in which `.S` is a slash and `..` a dot."""
        found = objects[0]
        for step in key.partition("/.ATTRIBUTES/")[0].split("/"):
            label = re.sub(r"\.([.S])", lambda match: "." if match[1] == "." else "/", step)
            ids = [child.node_id for child in found.children if child.local_name == label]
            if not ids or not 0 <= ids[0] < len(objects):
                return False  # such as an optimiser's slot
            found = objects[ids[0]]
        return bool(found.variable.trainable)

    return by_path


def _collected(meta_graph: Any, collection: str) -> dict[str, tuple[str, str]]:
    """For each variable of a collection, the key and the part under which a saver would put it."""
    if collection not in meta_graph.collection_def:
        return {}
    variables = {}
    for data in meta_graph.collection_def[collection].bytes_list.value:
        if not (variable := parse_binary(data, "VariableDef")):
            raise FormatError(f"its collection '{collection}' is damaged.")
        name, info = Ref.parse(variable.variable_name).node, variable.save_slice_info_def
        extents = ":".join(map("{},{}".format, info.var_offset, info.var_shape))
        variables[name] = info.full_name or name, " ".join([*map(str, info.full_shape), extents])
    return variables
