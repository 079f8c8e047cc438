"""Fused nodes as one formula, by themselves or as the end of another kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from headrace.backends.cpu.kernels.formula import Epilogue, Formula, Number, Result, Term
from headrace.backends.cpu.lowering.context import Context
from headrace.compiler.fused_steps import operands_of
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import is_half
from headrace.ops.elementwise.family import Cast, Elementwise, Where
from headrace.ops.elementwise.functions import (
    ADD,
    FLOOR_DIVIDE,
    FMOD,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    POW,
    REMAINDER,
    SUBTRACT,
    TRUNCATE_DIVIDE,
)
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Update

COMBINATIONS = {op.name: op for op in (ADD, SUBTRACT, MULTIPLY, MINIMUM, MAXIMUM)}
_SIMPLIFIED_BY_NUMBERS = POW, FLOOR_DIVIDE, TRUNCATE_DIVIDE, REMAINDER, FMOD


class Fused:
    """Elementwise nodes, with the assignments and reductions that take their values."""

    def __init__(self, nodes: Sequence[Node], first: Sequence[Tensor] = ()) -> None:
        taken = {x for node in nodes if not isinstance(node.op, Elementwise) for x in node.inputs}
        others = (x for x in operands_of(nodes) if x in taken or _number(x) is None)
        self.inputs = list(dict.fromkeys([*first, *others]))
        """`first`, and then all else but single numbers."""
        self.updates = [(node.op, node) for node in nodes if isinstance(node.op, Update)]
        self.combining = [(op, node) for op, node in self.updates if op.mode != "assign"]
        """The variables of these are further inputs."""

        self._first = first
        old = [node.outputs[0].dtype for _, node in self.combining]
        self._dtypes = (*(x.dtype for x in self.inputs), *old)
        self._values = {x: index for index, x in enumerate(self.inputs)}
        self._terms: list[Term] = []
        for node in nodes:
            self._values[node.outputs[0]] = self._value_of(node)

    def _value_of(self, node: Node) -> int:
        """That of an assignment is what it writes, and that of a reduction what it combines."""
        op, (x, *_) = node.op, node.inputs
        if isinstance(op, Elementwise):
            term = Term(op, tuple(map(self._argument, node.inputs)))
        elif isinstance(op, Update) and op.mode != "assign":
            old = len(self.inputs) + self.combining.index((op, node))
            term = Term(COMBINATIONS[op.mode], (old, self._values[x]))
        else:
            return self._values[x]
        self._terms.append(term)
        if is_half(dtype := node.outputs[0].dtype) and not isinstance(op, Cast | Where):
            # The term was computed in float32.
            self._terms.append(Term(Cast(dtype), (len(self._dtypes) + len(self._terms) - 1,)))
        return len(self._dtypes) + len(self._terms) - 1

    def _argument(self, x: Tensor) -> int | Number:
        return (x not in self._first and _number(x)) or self._values[x]

    def formula(self, results: Iterable[Tensor]) -> Formula:
        chosen = tuple(Result(self._values[x], x.dtype) for x in results)
        return Formula(self._dtypes, tuple(self._terms), chosen)


def epilogue_of(context: Context, step: Step) -> tuple[Epilogue, list[int]]:
    """A step's epilogue, and its pointers. Allocates the step's output."""
    epilogue, inputs = describe_epilogue(step)
    pointers = [context.pointer(x) for x in inputs]
    overwritable = [x for x in inputs if x not in step.anchor.inputs]
    return epilogue, [context.allocate(step.outputs[0], overwritable), *pointers]


def describe_epilogue(step: Step) -> tuple[Epilogue, list[Tensor]]:
    """A step's epilogue, and the tensors that it reads beside the anchor's result."""
    fused, (output,) = Fused(step.epilogue, step.anchor.outputs), step.node.outputs
    inputs = fused.inputs[1:]

    def read(x: Tensor) -> Literal["scalar", "channel", "element"]:
        if x.type.count == 1:
            return "scalar"
        return "element" if x.type.dims == output.type.dims else "channel"

    return Epilogue(fused.formula([output]), tuple(map(read, inputs))), inputs


def passable_numbers(nodes: Sequence[Node]) -> list[Tensor]:
    """The single numbers in some nodes that would be as fast read from memory as compiled in."""
    kept = {x for node in nodes if node.op in _SIMPLIFIED_BY_NUMBERS for x in node.inputs}
    return [x for x in operands_of(nodes) if _number(x) and x not in kept]


def _number(x: Tensor) -> Number | None:
    op = x.producer.op
    if isinstance(op, Constant) and op.stored.size == 1:
        return Number(op.value.item(), x.dtype)
    return None
