"""The nodes for the objects that TensorFlow 2's functions capture, by the model's object graph.

Keras 3 restores other variables than those which its signature reads. Only that graph ties them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from headrace.errors import FormatError
from headrace.formats.dataflow.definitions import REFUSAL, NodeDef, Ref
from headrace.formats.dataflow.wiring import Nodes, source_of
from headrace.formats.tensorflow.gradient_lookup import CALLS
from headrace.formats.tensorflow.graphdef import parse_binary
from headrace.formats.tensorflow.saved.checkpoint import Checkpoint, InCheckpoint
from headrace.formats.tensorflow.saved.restoring import Restored, holding
from headrace.formats.tensorflow.tensors import read_dtype, read_shape
from headrace.formats.tensorflow.variables import VARIABLES, stored_in
from headrace.ir.dtypes import STRING

_OBJECTS = "_CHECKPOINTABLE_OBJECT_GRAPH"


def add_node(nodes: Nodes, wanted: str, op: str, *inputs: Ref, **fields: Any) -> str:
    """Gives the new node's name, which has a number if the wanted one is taken."""
    name = wanted = wanted.replace(":", "_")
    count = 0
    while name in nodes:
        name = f"{wanted}_{(count := count + 1)}"
    nodes[name] = NodeDef(name, op, inputs, **fields)
    return name


class Captures:
    """Objects go by their numbers. It changes `nodes`."""

    def __init__(self, meta_graph: Any, nodes: Nodes, checkpoint: Callable[[], Checkpoint]) -> None:
        self._meta_graph, self._nodes, self._checkpoint = meta_graph, nodes, checkpoint
        self._objects = meta_graph.object_graph_def.nodes
        self._passed = dict(self._passed_by(nodes.values()))
        self._used = set(self._passed.values())
        self._variables: dict[int, Ref] = {}

    def bind_variables(self, calls: Iterable[NodeDef]) -> None:
        """Fills the variables that these nodes pass to functions, unless they are restored."""
        for number, ref in self._passed_by(calls):
            node = self._nodes.get(source_of(ref, self._nodes).node)
            if not node or node.op not in VARIABLES or number not in self._keys:
                continue
            if not stored_in(node):
                self._nodes[node.name] = self._filled(node, number)
            elif isinstance(place := node.place, InCheckpoint) and place.key != self._keys[number]:
                place = place._replace(second_key=self._keys[number])
                self._nodes[node.name] = replace(node, place=place)

    def tensor_of(self, number: int) -> Ref:
        saved = self._object(number)
        if saved.HasField("variable"):
            if number not in self._variables:
                self._variables[number] = self._variable(number)
            return self._variables[number]
        if saved.HasField("constant"):
            return Ref(saved.constant.name)
        assets = self._meta_graph.asset_file_def
        if saved.HasField("asset") and 0 <= saved.asset.asset_file_def_index < len(assets):
            return Ref.parse(assets[saved.asset.asset_file_def_index].tensor_info.name)
        if ref := self._passed.get(number) or self._table(saved):
            return ref
        refusal = {REFUSAL: "only the model's Python code can make this captured object."}
        return Ref(add_node(self._nodes, f"object_{number}", "Resource", attributes=refusal))

    def _object(self, number: int) -> Any:
        if not 0 <= number < len(self._objects):
            raise FormatError(f"a function captures the object {number}, which the file lacks.")
        return self._objects[number]

    def _passed_by(self, calls: Iterable[NodeDef]) -> Iterator[tuple[int, Ref]]:
        """A function's captures are its last arguments."""
        functions = self._meta_graph.object_graph_def.concrete_functions
        for call in calls:
            if call.op in CALLS and (name := str(call.attributes.get("f"))) in functions:
                yield from zip(functions[name].bound_inputs[::-1], call.inputs[::-1], strict=False)

    def _variable(self, number: int) -> Ref:
        """It takes over its name from a node that only the restoring needed."""
        saved = self._object(number).variable
        name = saved.name or "Variable"
        is_restored = name in self._nodes and stored_in(self._nodes[name])
        if self._passed.get(number) == Ref(name) or (is_restored and Ref(name) not in self._used):
            del self._nodes[name]
        attributes = {"dtype": read_dtype(saved.dtype), "shape": read_shape(saved.shape)}
        name = add_node(self._nodes, name, "VarHandleOp", attributes=attributes)
        if number in self._keys:
            self._nodes[name] = self._filled(self._nodes[name], number)
        self._used.add(Ref(name))
        return Ref(name)

    def _filled(self, node: NodeDef, number: int) -> NodeDef:
        restored = Restored(self._keys[number], self._checkpoint().read(self._keys[number]))
        return holding(node, restored, self._object(number).variable.trainable)

    def _table(self, saved: Any) -> Ref | None:
        """The graph's table with the shared name of the one that the object's function makes."""
        creators = {
            name
            for child in saved.children
            if child.local_name == "_create_resource"
            for name in self._object(child.node_id).function.concrete_functions
        }
        shared = {
            node.attr["shared_name"].s.decode(errors="surrogateescape")
            for function in self._meta_graph.graph_def.library.function
            if function.signature.name in creators
            for node in function.node_def
            if "shared_name" in node.attr
        } - {""}
        tables = (node for node in self._nodes.values() if "HashTable" in node.op)
        return next(
            (Ref(x.name) for x in tables if x.attributes.get("shared_name") in shared), None
        )

    @functools.cached_property
    def _keys(self) -> dict[int, str]:
        """The checkpoint's key for each variable. Its objects are matched by their paths."""
        data = self._checkpoint().read(_OBJECTS)
        is_text = isinstance(data, np.ndarray) and data.dtype == STRING and data.size == 1
        stored = parse_binary(data.item(), "TrackableGraph") if is_text else None  # type: ignore[union-attr]
        if not stored or not stored.nodes:
            raise FormatError("its checkpoint's list of objects is damaged.")
        matches, pending = {0: stored.nodes[0]}, [0]
        while pending:
            number = pending.pop()
            theirs = {child.local_name: child.node_id for child in matches[number].children}
            for child in self._object(number).children:
                other = theirs.get(child.local_name, -1)
                if child.node_id not in matches and 0 <= other < len(stored.nodes):
                    matches[child.node_id] = stored.nodes[other]
                    pending.append(child.node_id)
        return {
            number: attribute.checkpoint_key
            for number, match in matches.items()
            for attribute in match.attributes
            if attribute.name == "VARIABLE_VALUE"
        }
