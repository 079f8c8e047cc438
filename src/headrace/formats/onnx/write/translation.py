"""Walks the nodes that a graph's outputs need at inference, and gives each to its exporter."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.analysis.constants import outputs_of, value_in_run
from headrace.analysis.liveness import body_for, inputs_read, live_in_run
from headrace.errors import Error, UnsupportedError
from headrace.formats.onnx.write.building import as_scalar, cast
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.ops.complex_numbers import as_floats, export_complex, from_floats
from headrace.formats.onnx.write.ops.elementwise import export_elementwise
from headrace.formats.onnx.write.ops.inexpressible import INEXPRESSIBLE
from headrace.formats.onnx.write.ops.lists import Listed
from headrace.formats.onnx.write.registry import EXPORTERS
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.dtypes import INT64, STRING, Array, real_dtype
from headrace.ir.traversal import dependencies, reachable
from headrace.ir.types import TensorType
from headrace.ops.columns import MISSING_TEXT, Column
from headrace.ops.control.flow import Cond, Loop, Parameter, unchanged_state
from headrace.ops.deferred import Deferred
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Function
from headrace.ops.foreign import NumpyCall, Opaque
from headrace.ops.lists.access import ListWrite
from headrace.ops.quantization import Dequantize
from headrace.ops.random import RandomBits
from headrace.ops.shape.views import Identity, behind_identities
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.tables import Handle, ReadTable
from headrace.ops.state.variables import Variable

Value: TypeAlias = Wire | Listed

REFUSED = "Refused"  # the op of a step that stands for a node that ONNX cannot express

_MAX_GROWTH = 1024  # elements, by which a folded value may outgrow its inputs
_MISSING_IN_ONNX = "\uffff".encode()  # ours is no UTF-8; this is, and no text holds it either
_STORED = Constant | Variable | ReadTable | Handle


class Problem(NamedTuple):
    kind: str
    reason: str
    node: str


class Translation:
    """A node that cannot be exported becomes a step too, and counts only if an output needs it."""

    def __init__(self, net: Network, inputs: dict[Tensor, Wire], outputs: Sequence[Tensor]) -> None:
        self.effects: list[Problem] = []
        self._net, self._fed = net, set(inputs)
        self._values: dict[Tensor, Value] = {
            x: Listed.of(wire) if wire.is_list else wire for x, wire in inputs.items()
        }
        self._live = live_in_run(outputs, self._fed, training=False)
        self._has_columns = any(isinstance(x.producer.op, Column) for x in inputs)
        self._members: defaultdict[Block, list[Node]] = defaultdict(list)
        for node in self._live.nodes:
            self._members[node.block].append(node)
            if node.op.has_effect and node.kind in INEXPRESSIBLE:
                self.effects.append(_problem(node, INEXPRESSIBLE[node.kind]))
        self._add_nodes(self._members[outputs[0].graph.ir.root])

    def result(self, x: Tensor) -> Wire:
        if x.producer.block.parent:
            raise UnsupportedError(f"its output '{x.name}' lies inside a branch or a loop")
        value = self._values[x]
        if isinstance(value, Wire):
            return value
        element: Any = x.type.items.element if x.type.items else None
        return value.filled(TensorType(x.dtype, element).shape)

    def _add_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._net.source = node.name
            if isinstance(node.op, Cond):
                self._add_cond(node)
            elif isinstance(node.op, Loop):
                self._add_loop(node)
            elif not isinstance(node.op, Parameter):
                inputs = [self._values[x] for x in inputs_read(node, self._fed)]
                try:
                    results = self._folded(node, inputs) or self._exported(node, inputs)
                except UnsupportedError as error:
                    results = self._refused(node, inputs, str(error))
                self._bind(node.outputs, results)

    def _bind(self, tensors: Sequence[Tensor], values: Sequence[Value]) -> None:
        for x, value in zip(tensors, values, strict=True):
            if x not in self._fed:
                self._values[x] = value
                if isinstance(value, Wire) and value.step:
                    value.name, value.type = value.name or x.name, value.type or x.type

    def _exported(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, Placeholder):
            raise UnsupportedError("it is not among the graph's inputs")
        has_formula = isinstance(node.op, Function) and node.op.formula is not None
        export = EXPORTERS.get(node.kind, export_elementwise if has_formula else None)
        if export is None or node.kind in INEXPRESSIBLE:
            raise UnsupportedError(INEXPRESSIBLE.get(node.kind, "ONNX has no such op"))
        if any(x.dtype.kind == "c" for x in (*node.inputs, *node.outputs)):
            return export_complex(self._net, node, *_flattened(inputs))
        result = export(self._net, node, node.op, *inputs)
        results: Sequence[Value] = result if isinstance(result, list) else [result]
        return results

    def _refused(self, node: Node, inputs: Sequence[Value], reason: str) -> list[Value]:
        like = [real_dtype(x.dtype) for x in node.outputs]
        problem = {"problem": _problem(node, reason)}
        wires = self._net.add_many(REFUSED, _flattened(inputs), like, problem)
        return [
            Listed.of(y) if x.type.items else y for x, y in zip(node.outputs, wires, strict=True)
        ]

    def _folded(self, node: Node, inputs: Sequence[Value]) -> list[Value] | None:
        """The node's results as constants, if they are, and are not much larger than its inputs."""
        op, types = node.op, [x.type for x in node.outputs]
        if isinstance(op, _STORED):
            return list(map(self._constant, outputs_of(op, []), node.outputs))
        if op.has_effect or isinstance(op, Opaque | RandomBits | Identity) or not inputs:
            return None
        if len(types) == 1 and types[0].integers is not None:
            numbers = np.array(types[0].integers, types[0].dtype)
            return [self._net.constant(numbers.reshape([n or 0 for n in types[0].shape or ()]))]
        if isinstance(op, Dequantize) and (types[0].rank or 0) > 1:
            return None  # as floats, weights take more room, and ONNX Runtime rounds them anew
        arrays = [x.array for x in inputs if isinstance(x, Wire) and x.array is not None]
        if len(arrays) < len(inputs) or any(type.items for type in types):
            return None
        pairs = zip(arrays, inputs_read(node, self._fed), strict=True)
        arrays = [from_floats(array) if x.dtype.kind == "c" else array for array, x in pairs]
        most = sum(array.size for array in arrays) + _MAX_GROWTH
        if sum(type.static_count or 0 for type in types) <= most:
            with contextlib.suppress(Error, ValueError), np.errstate(all="ignore"):
                # It may fail, in a branch that no run takes.
                return list(map(self._constant, outputs_of(op, arrays), node.outputs))
        return None

    def _constant(self, array: Array, x: Tensor) -> Wire:
        if array.dtype == STRING and self._has_columns:
            array = np.where(array == MISSING_TEXT, np.array(_MISSING_IN_ONNX, STRING), array)
        array = as_floats(array) if array.dtype.kind == "c" else array
        is_weight = isinstance(x.producer.op, Variable) or (array.ndim and array.dtype.kind != "i")
        return self._net.weight(array, x.name) if is_weight else self._net.constant(array)

    def _wire(self, x: Tensor) -> Wire:
        wire = self._values[x]
        assert isinstance(wire, Wire)
        return wire

    def _add_cond(self, node: Node) -> None:
        wanted = [x for x in node.outputs if x in self._live]
        choice = self._wire(node.inputs[0])

        def results(body: Block) -> list[Value]:
            self._add_nodes(self._members[body])
            return [self._values[body.results[x.index]] for x in wanted]

        def from_body(index: int) -> list[Wire]:
            def own() -> list[Wire]:
                return _flattened(results(node.bodies[index]))

            if index == len(node.bodies) - 1:
                return own()
            test = as_scalar(choice)
            test = test if test.dtype.kind == "b" else cast(test, INT64).equals(index)
            return self._net.branch(test, own, lambda: from_body(index + 1))

        known = value_in_run(node.inputs[0], self._fed, training=False)
        if (known := choice.array if known is None else known) is not None:
            self._bind(wanted, results(body_for(node, int(known.item()))))
        elif wanted:
            self._bind(wanted, _unflattened(iter(from_body(0)), wanted))

    def _add_loop(self, node: Node) -> None:
        """ONNX tests after the body, so the test is written before the loop and at its end."""
        (body,) = node.bodies
        used = [i for i, x in enumerate(body.parameters) if x in self._live]
        fixed = unchanged_state(body)
        moving = [i for i in used if i not in fixed]
        stacked = {i: row for i in moving if (row := self._stacked_element(node, i)) is not None}
        parameters = [body.parameters[i] for i in moving]
        first = {i: self._values[node.inputs[i]] for i in used}
        self._values.update((body.parameters[i], value) for i, value in first.items())
        tested = reachable(
            [body.results[0].producer],
            lambda inner: (n for n in dependencies(inner) if n.block.depth >= body.depth),
        )
        test = [member for member in tested if member.block is body and member in self._live]

        def going() -> Wire:
            self._add_nodes(test)
            return as_scalar(self._wire(body.results[0]))

        def step(_: Wire, *wires: Wire) -> list[Wire]:
            state = _unflattened(iter(wires), parameters)
            for x, wire in zip(parameters, state, strict=True):
                if isinstance(wire, Wire):
                    wire.name, wire.type = x.name, x.type
            self._values.update(zip(parameters, state, strict=True))
            self._add_nodes(self._members[body])
            following = [self._values[body.results[i + 1]] for i in moving]
            rows = [self._wire(row) for row in stacked.values()]
            self._values.update(zip(parameters, following, strict=True))
            for place, i in enumerate(moving):  # the sequence of a stacked list stays empty
                new, old = following[place], state[place]
                if i in stacked and isinstance(new, Listed) and isinstance(old, Listed):
                    following[place] = new._replace(items=old.items)
            return [going(), *_flattened(following), *rows]

        start = going()
        self._net.source = node.name
        wires = iter(self._net.loop(None, start, _flattened(first[i] for i in moving), step))
        last = first | dict(zip(moving, _unflattened(wires, parameters), strict=True))
        for i, rows in zip(stacked, wires, strict=True):
            collected = last[i]
            assert isinstance(collected, Listed)
            last[i] = collected.with_rows(rows)
        self._bind([node.outputs[i] for i in last], list(last.values()))

    def _stacked_element(self, loop: Node, index: int) -> Tensor | None:
        """What each iteration adds to a list, if the loop only fills that list in order.

        ONNX stacks such elements by itself, without the copy that each write to a sequence is.
        """
        (body,) = loop.bodies
        first = self._values[loop.inputs[index]]
        write = behind_identities(body.results[index + 1]).producer
        info = loop.outputs[index].type.items
        if not (isinstance(first, Listed) and first.is_new and isinstance(write.op, ListWrite)):
            return None
        items, counter, element = map(behind_identities, write.inputs)
        aliases = reachable([items.producer], self._copies) + reachable([write], self._copies)
        readers = {r for alias in aliases for r in alias.outputs[0].readers if r in self._live}
        results = [y for y in body.results if behind_identities(y).producer in aliases]
        inner = any(
            behind_identities(x).producer in aliases
            for member in self._live.nodes
            if member.block.depth >= body.depth
            for nested in member.bodies
            for x in nested.results
        )
        has_one_use = readers <= set(aliases) and len(results) == 1 and not inner
        is_even = info is not None and info.element is not None and None not in info.element
        fits = items is body.parameters[index] and has_one_use and is_even
        return element if fits and self._counts_iterations(loop, counter) else None

    def _copies(self, node: Node) -> list[Node]:
        return [reader for reader in node.outputs[0].readers if isinstance(reader.op, Identity)]

    def _counts_iterations(self, loop: Node, x: Tensor) -> bool:
        (body,) = loop.bodies
        if x not in body.parameters:
            return False
        index = body.parameters.index(x)
        step = behind_identities(body.results[index + 1]).producer
        is_sum = step.op is functions.ADD and behind_identities(step.inputs[0]) is x
        return (
            is_sum
            and step.inputs[1].type.integers == (1,)
            and self._wire(loop.inputs[index]).holds(0)
        )


def _problem(node: Node, reason: str) -> Problem:
    op = node.op
    if isinstance(op, Opaque) and op.reason:
        reason = op.reason.rstrip(".")
    kind = op.foreign_op if isinstance(op, Opaque | Deferred) else node.kind
    return Problem(op.label if isinstance(op, NumpyCall) else kind, reason, node.name)


def _flattened(values: Iterable[Value]) -> list[Wire]:
    return [wire for x in values for wire in ([x] if isinstance(x, Wire) else x.wires)]


def _unflattened(wires: Iterator[Wire], like: Iterable[Tensor]) -> list[Value]:
    return [
        Listed(next(wires), next(wires), next(wires)) if x.type.items else next(wires) for x in like
    ]
