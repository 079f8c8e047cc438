"""An ONNX graph while it is built: without names, and with its constants as arrays.

Building is free of waste, since `prune` drops whatever no output needs. So an exporter may look
behind an operand, and leave the step that made it unread.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from headrace.ir.dtypes import BOOL, INT64, STRING, Array, DType
from headrace.ir.types import TensorType

Operand: TypeAlias = "Wire | Array | float | Sequence[int]"

_SHARED = 16  # elements; equal constants up to this size are stored once


def _operators(op: str) -> tuple[Callable[[Wire, Operand], Wire], Callable[[Wire, Operand], Wire]]:
    return (lambda x, y: x.net.alike(op, x, y)), (lambda x, y: x.net.alike(op, y, x))


@dataclass(eq=False)
class Wire:
    """A value of the ONNX graph. `name` and `type` are those of the tensor that it stands for."""

    net: Network
    dtype: DType
    step: OnnxNode | None = None
    array: Array | None = None
    is_list: bool = False
    name: str | None = None
    type: TensorType | None = None

    def made_by(self, op: str) -> OnnxNode | None:
        return self.step if self.step and self.step.op == op else None

    def holds(self, number: float) -> bool:
        """Whether this is a constant scalar of that value."""
        return self.array is not None and self.array.ndim == 0 and bool(self.array == number)

    def equals(self, other: Operand) -> Wire:
        return self.net.alike("Equal", self, other, dtype=BOOL)

    def __lt__(self, other: Operand) -> Wire:
        return self.net.alike("Less", self, other, dtype=BOOL)

    def __le__(self, other: Operand) -> Wire:
        return self.net.alike("LessOrEqual", self, other, dtype=BOOL)

    def __gt__(self, other: Operand) -> Wire:
        return self.net.alike("Less", other, self, dtype=BOOL)

    def __invert__(self) -> Wire:
        return self.net.add("Not", self)

    __add__, __radd__ = _operators("Add")
    __sub__, __rsub__ = _operators("Sub")
    __mul__, __rmul__ = _operators("Mul")
    __truediv__, __rtruediv__ = _operators("Div")
    __and__, __rand__ = _operators("And")
    __or__, __ror__ = _operators("Or")


@dataclass(eq=False)
class OnnxNode:
    """An ONNX node. `source` names the node of ours that it is a part of."""

    op: str
    inputs: list[Wire | None]
    attributes: dict[str, Any]
    source: str
    opset: int = 0  # the first that has it, where that is later than the usual one
    outputs: list[Wire] = field(default_factory=list)

    @property
    def operands(self) -> list[Wire]:
        return [x for x in self.inputs if x is not None]

    @property
    def bodies(self) -> list[Body]:
        return [x for x in self.attributes.values() if isinstance(x, Body)]


@dataclass(eq=False)
class Body:
    inputs: list[Wire] = field(default_factory=list)
    steps: list[OnnxNode] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)

    def walk(self) -> Iterator[OnnxNode]:
        """All steps, those of inner bodies before their owner."""
        for step in self.steps:
            for body in step.bodies:
                yield from body.walk()
            yield step

    def reads(self) -> Iterator[Wire]:
        """Each value, as often as it is read."""
        for step in self.walk():
            yield from step.operands
            yield from (x for body in step.bodies for x in body.outputs)
        yield from self.outputs

    def prune(self, needed: set[Wire]) -> None:
        """Drops the steps that no output needs, and adds what the others read to `needed`."""
        needed.update(self.outputs)
        kept = []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                kept.append(step)
                needed.update(step.operands)
                for body in step.bodies:
                    body.prune(needed)
        self.steps = kept[::-1]


class Network:
    def __init__(self) -> None:
        self.body = Body()
        self.source = ""
        self._made: ChainMap[Hashable, list[Wire]] = ChainMap()
        self._constants: dict[Hashable, Wire] = {}

    def weight(self, array: Array, name: str | None) -> Wire:
        """A constant that is shared with no other."""
        return Wire(self, array.dtype, array=array, name=name)

    def constant(self, value: object, dtype: DType | None = None) -> Wire:
        array = np.asarray(value, dtype)
        if array.size > _SHARED:
            return self.weight(array, None)
        content = tuple(array.flat) if array.dtype == STRING else array.tobytes()
        key = array.dtype, array.shape, content
        return self._constants.setdefault(key, self.weight(array, None))

    def wire(self, x: Operand, dtype: DType = INT64) -> Wire:
        return x if isinstance(x, Wire) else self.constant(x, dtype)

    def add(
        self,
        op: str,
        *inputs: Operand | None,
        dtype: DType | None = None,
        is_list: bool = False,
        opset: int = 0,
        **attributes: Any,
    ) -> Wire:
        """A step's one result, by default of its first input's dtype. Bare numbers are int64."""
        wires = [None if x is None else self.wire(x) for x in inputs]
        if dtype is None:
            dtype = next(x.dtype for x in wires if x)
        return self.add_many(op, wires, [Wire(self, dtype, is_list=is_list)], attributes, opset)[0]

    def add_many(
        self,
        op: str,
        inputs: Sequence[Wire | None],
        like: Sequence[Wire | DType],
        attributes: dict[str, Any],
        opset: int = 0,
    ) -> list[Wire]:
        """A step's results, of these dtypes or like these values. Equal steps are made once."""
        key = op, *inputs, len(like), *((name, _key(x)) for name, x in attributes.items())
        if key not in self._made:
            step = OnnxNode(op, list(inputs), attributes, self.source, opset)
            step.outputs = [self.like(x, step) for x in like]
            self.body.steps.append(step)
            self._made[key] = step.outputs
        return self._made[key]

    def like(self, x: Wire | DType, step: OnnxNode | None = None) -> Wire:
        if isinstance(x, Wire):
            return Wire(self, x.dtype, step, is_list=x.is_list)
        return Wire(self, x, step)

    def alike(self, op: str, *inputs: Operand, dtype: DType | None = None) -> Wire:
        """As `add`, but bare numbers take the dtype of the other inputs."""
        shared = next(x.dtype for x in inputs if isinstance(x, Wire))
        return self.add(op, *(self.wire(x, shared) for x in inputs), dtype=dtype)

    def branch(self, test: Wire, *branches: Callable[[], Sequence[Wire]]) -> list[Wire]:
        """The results of the first function if the test is true, and else those of the second."""
        then, otherwise = (self._traced(build, []) for build in branches)
        bodies = {"then_branch": then, "else_branch": otherwise}
        return self.add_many("If", [test], then.outputs, bodies)

    def loop(
        self,
        count: Wire | None,
        going: Wire | None,
        state: Sequence[Wire],
        step: Callable[..., Sequence[Wire]],
    ) -> list[Wire]:
        """`step(number, *state)` gives whether to go on, the next state, and rows to stack."""
        inputs = [Wire(self, x, type=TensorType(x, ())) for x in (INT64, BOOL)]
        inputs += map(self.like, state)
        body = self._traced(lambda number, _, *rest: step(number, *rest), inputs)
        return self.add_many("Loop", [count, going, *state], body.outputs[1:], {"body": body})

    def repeat(
        self, count: Wire, state: Sequence[Wire], step: Callable[..., Sequence[Wire]]
    ) -> list[Wire]:
        """A loop whose step has no say in when it ends."""
        true = self.constant(True)
        return self.loop(count, true, state, lambda *inputs: [true, *step(*inputs)])

    def end(self, results: Sequence[Wire]) -> None:
        """ONNX wants each output of a body to be made in that body, and to be listed once."""
        own = set(self.body.steps)
        for x in results:
            if x.step not in own or x in self.body.outputs:
                copy = OnnxNode("Identity", [x], {}, self.source)
                copy.outputs = [x := self.like(x, copy)]
                self.body.steps.append(copy)
            self.body.outputs.append(x)

    def _traced(self, build: Callable[..., Sequence[Wire]], inputs: list[Wire]) -> Body:
        outer = self.body, self._made, self.source
        self.body, self._made = Body(inputs), self._made.new_child()
        try:
            self.end(build(*inputs))
            return self.body
        finally:
            self.body, self._made, self.source = outer


def _key(attribute: object) -> Hashable:
    return tuple(attribute) if isinstance(attribute, list) else attribute
