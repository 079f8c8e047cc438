"""Lets a converter that fails for want of ranks or sizes wait until a plan knows them.

No converter says that it can wait. Trials on made-up shapes show whether knowing them would help.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.errors import Error
from headrace.formats.common.opaque import BAD_VALUE
from headrace.formats.common.signatures import misfit
from headrace.functional.array.manipulation import identity
from headrace.functional.expansion import Expansion, Operand, expansion
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.types import MAX_CONTENTS, TensorType
from headrace.ops.deferred import Converted, Deferred, open_type
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.sources import Constant

# Builds a foreign op from its name, attributes and inputs, and from nothing else.
Convert: TypeAlias = Callable[[str, Mapping[str, Any], Sequence[Tensor]], Converted]

_RANKS = (4, 2, 3, 1, 5)
_ON_TRIAL = ContextVar("on_trial", default=False)


def deferred_op(
    format: str,
    foreign_op: str,
    attributes: Mapping[str, Any],
    results: tuple[TensorType, ...],
    convert: Convert,
    vjps: tuple[tuple[int, int], ...] = (),
) -> Deferred:
    expander = functools.partial(_expand, convert)
    return Deferred(format, foreign_op, attributes, tuple(map(open_type, results)), expander, vjps)


def _expand(convert: Convert, op: Deferred, inputs: Sequence[Tensor]) -> Converted:
    try:
        if op.vjps:
            return _pulled_back(convert, op, inputs)
        return convert(op.foreign_op, op.attributes, inputs)
    except BAD_VALUE as error:
        raise error if isinstance(error, Error) else misfit(error) from None


def _pulled_back(convert: Convert, op: Deferred, inputs: Sequence[Tensor]) -> Converted:
    from headrace.autodiff.gradients import grad

    *earlier, (output, index) = op.vjps
    *operands, cotangent = inputs
    operands[index] = identity(operands[index])  # it may be another of the operands too
    outputs, baked = _expand(convert, replace(op, vjps=tuple(earlier)), operands)
    gradient = grad(outputs[output], operands[index], cotangents=cotangent, unconnected="zeros")
    return Converted([gradient], baked)


def if_it_can_wait(op: Deferred, inputs: Sequence[Tensor], reason: str) -> Deferred | None:
    """The op for a node whose conversion failed for `reason`, or None if waiting is of no use.

    The file's guess at the results' dtypes gives way to those of a trial that succeeds.
    """
    known = [Operand.of(x.name, x.type, functools.partial(constant_value, x)) for x in inputs]
    sized = [
        operand.value is None and _follows_from_sizes(x)
        for x, operand in zip(inputs, known, strict=True)
    ]
    if not any(sized) and all(x.type.static_count is not None for x in inputs):
        return None
    if _ON_TRIAL.get():
        return op  # a part of another node, whose trials would multiply with its own
    if _tried(op, known) != _gist(reason):
        return None  # the converter needs more of the file than the op holds
    hopeless = False
    for size, ranks in _shapes_to_try(known):
        outcome = _tried(op, list(map(_made_up, known, sized, ranks, itertools.repeat(size))))
        if not isinstance(outcome, str):
            results = tuple(open_type(x.type) for x in outcome.results)
            return replace(op, results=results) if len(results) >= len(op.results) else None
        # Other ranks may be wrong for the op, and be refused in the same words.
        is_telling = size is not None and set(ranks) <= {0, _RANKS[0]}
        hopeless |= is_telling and outcome == _gist(reason)
    return None if hopeless else op


def _tried(op: Deferred, operands: Sequence[Operand]) -> Expansion | str:
    token = _ON_TRIAL.set(True)
    try:
        return expansion(functools.partial(op.expander, op), operands, "on trial")
    except Error as error:
        return _gist(str(error).removeprefix("Node on trial: "))
    finally:
        _ON_TRIAL.reset(token)


def _gist(reason: str) -> str:
    """A refusal without the names and shapes in it."""
    return re.sub(r"'[^']*'|\[[^][]*\]", "", reason)


def _shapes_to_try(operands: Sequence[Operand]) -> Iterator[tuple[int | None, tuple[int, ...]]]:
    """A size for all unknown ones, and a rank for each operand that lacks one."""
    count = sum(operand.type.dims is None for operand in operands)
    for size, first in itertools.product((None, 2, 1), _RANKS if count else (0,)):
        for rest in dict.fromkeys((first, 1)) if count > 1 else (first,):
            ranks = itertools.chain([first], itertools.repeat(rest))
            yield size, tuple(next(ranks) if x.type.dims is None else 0 for x in operands)


def _made_up(operand: Operand, is_sized: bool, rank: int, size: int | None) -> Operand:
    type = operand.type
    if operand.value is not None or (size is None and type.dims is not None):
        return operand
    stated = type.items.element if type.items else type.dims
    dims = tuple(
        n if isinstance(n, int) else size or sizes.unknown()
        for n in ((None,) * rank if stated is None else stated)
    )
    if type.items:
        return operand._replace(type=replace(type, items=replace(type.items, element=dims)))
    type = type.with_dims(dims)
    if is_sized and (type.static_count or 0) in range(1, MAX_CONTENTS):
        return Operand(operand.name, type, np.ones([n or 0 for n in type.shape or ()], type.dtype))
    return operand._replace(type=type)


def _follows_from_sizes(x: Tensor) -> bool:
    """Whether x is computed from shapes and constants alone, so that a plan may know its value."""
    seen, pending = {x.producer}, [x.producer]
    while pending:
        node = pending.pop()
        if isinstance(node.op, ShapeOf | Constant):
            continue
        if not node.inputs or node.bodies or node.op.is_opaque or x.dtype.kind not in "biu":
            return False
        pending += (found := {y.producer for y in node.inputs} - seen)
        seen |= found
    return True
