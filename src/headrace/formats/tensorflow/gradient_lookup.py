"""Finds the functions that a file holds as the gradients of its nodes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from headrace.formats.dataflow.definitions import GRADIENT, GradientSignature, NodeDef, Ref

CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def gradient_name(node: NodeDef) -> str | None:
    """The name under which another gradient than the node's own was registered."""
    name = node.attributes.get("_gradient_op_type")
    # TensorFlow registers the ordinary gradient of each call in the same way.
    if not isinstance(name, str) or node.op in CALLS or name.startswith(CALLS):
        return None
    return None if name in ("", node.op) else name


class SavedGradients:
    """Those of `tf.custom_gradient` go by a registered name, and those of a Defun by its own."""

    def __init__(self, library: Any, functions: Mapping[str, Any], objects: Any) -> None:
        self._functions, self._objects = functions, objects
        self._by_callee = {x.function_name: x.gradient_func for x in library.gradient}
        self._by_name = {
            x.registered_op_type: x.gradient_func for x in library.registered_gradients
        }
        self._of_defuns, self._registered = {*self._by_callee.values()}, {*self._by_name.values()}

    def linked(self, node: NodeDef) -> NodeDef:
        """The node, with an attribute that names its gradient function if it has one."""
        callee = str(node.attributes.get("f")) if node.op in CALLS else node.op
        name = gradient_name(node)
        function = self._by_name.get(name) if name else self._by_callee.get(callee)
        if function is None:
            return node
        return replace(node, attributes={**node.attributes, GRADIENT: function})

    def signature(self, function: str) -> GradientSignature | None:
        """None for a function that is no gradient, or of which the file tells too little."""
        if function in self._of_defuns:
            return GradientSignature(takes_inputs=True)
        if function not in self._registered or self._objects is None:
            return None
        if (concrete := self._objects.concrete_functions.get(function)) is None:
            return None
        whole = concrete.output_signature
        results = [*whole.list_value.values, *whole.tuple_value.values] or [whole]
        given = {i: x for i, x in enumerate(results) if not x.HasField("none_value")}
        if not all(x.HasField("tensor_spec_value") for x in given.values()):
            return None
        captures = tuple(self._holders[key] for key in concrete.bound_inputs)
        return GradientSignature(False, tuple(given), captures)

    @functools.cached_property
    def _holders(self) -> defaultdict[int, dict[str, Ref]]:
        """For each saved object, its name in the functions that compute or capture it."""
        holders: defaultdict[int, dict[str, Ref]] = defaultdict(dict)
        for name, concrete in self._objects.concrete_functions.items():
            arguments = self._functions[name].signature.input_arg if name in self._functions else []
            for key, last in zip(concrete.bound_inputs[::-1], arguments[::-1], strict=False):
                holders[key][name] = Ref(last.name)
        for key, saved in enumerate(self._objects.nodes):
            if saved.HasField("captured_tensor"):
                tensor = saved.captured_tensor
                holders[key][tensor.concrete_function] = Ref.parse(tensor.name)
        return holders
