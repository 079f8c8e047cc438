"""The registry of lowering rules and their legality checks, which decide what falls back."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.places import fits_memory, is_native_dtype
from headrace.backends.cpu.strings.choosing import works_on_packed
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node
from headrace.ir.dtypes import name_of
from headrace.ir.op import Op

Lowering: TypeAlias = Callable[..., None]  # of (context, step, op, *inputs)
LegalityCheck: TypeAlias = Callable[..., "str | None"]  # of (op, *input types)


class _Entry(NamedTuple):
    lowering: Lowering | None  # None for an op that only loops hold
    legality_check: LegalityCheck | None
    any_values: bool


_ENTRIES: dict[type[Op], _Entry] = {}
_STEP_LOWERINGS: dict[type[Step], Lowering] = {}


def lowers(
    *ops: type[Op], unless: LegalityCheck | None = None, any_values: bool = False
) -> Callable[[Lowering], Lowering]:
    """Registers a lowering. With `any_values` it also copes with values that Python holds."""

    def register(lowering: Lowering) -> Lowering:
        _ENTRIES.update(dict.fromkeys(ops, _Entry(lowering, unless, any_values)))
        return lowering

    return register


def lowers_step(kind: type[Step]) -> Callable[[Lowering], Lowering]:
    """Registers a function of (context, step) for a kind of fused step that has its own kernel."""
    return lambda lowering: _STEP_LOWERINGS.setdefault(kind, lowering)


def runs_in_loops(op: type[Op], unless: LegalityCheck | None = None) -> None:
    """Registers an op whose code is written by the loop that holds it."""
    _ENTRIES[op] = _Entry(None, unless, any_values=False)


def _entry(op: Op) -> _Entry | None:
    return next((_ENTRIES[kind] for kind in type(op).__mro__ if kind in _ENTRIES), None)


def fallback_reason(node: Node) -> str | None:
    if works_on_packed(node):
        return "it works on packed strings, and calls its generated code from Python"
    entry = _entry(node.op)
    if entry is None:
        return "no code is generated for this op"
    if entry.any_values:
        return None
    for x in (*node.inputs, *node.outputs):
        if not is_native_dtype(x.dtype):
            return f"no code is generated for {name_of(x.dtype)}"
        if not fits_memory(x.type):
            return "a rank is known only in the run"
    if any(
        x.type.contents is None for i, x in enumerate(node.inputs) if i in node.op.size_operands
    ):
        return "the number of its sizes is known only in the run"
    check = entry.legality_check
    return check(node.op, *(x.type for x in node.inputs)) if check else None


def lower_native(context: Context, step: Step) -> None:
    """Lowers a step by its type if that has a kernel, and else by its anchor's op."""
    if lowering := _STEP_LOWERINGS.get(type(step)):
        lowering(context, step)
        return
    entry = _entry(step.anchor.op)
    assert entry and entry.lowering
    entry.lowering(context, step, step.anchor.op, *step.anchor.inputs)
