"""Expands a deferred node for the types that its inputs have in a plan."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.compiler.assumptions import Assumptions
from headrace.errors import Error, UnsupportedError
from headrace.functional.expansion import Expansion, Operand, expansion
from headrace.ops.deferred import Deferred


def expanded(
    op: Deferred, label: str, operands: Sequence[Operand], assumptions: Assumptions
) -> Expansion:
    """Where the ranks are not enough, the plan assumes sizes: the batch size last of all."""
    for first_axis in (None, 1, 0):
        types = [x.type for x in operands]
        assumed = {} if first_axis is None else assumptions.sizes_in(types, first_axis)
        try:
            result = expansion(op.expand, [x.assuming(assumed) for x in operands], label)
        except Error as error:
            failure = error
        else:
            assumptions.assume(assumed)
            return result
    problem = f"Node {label}: {str(failure).removeprefix(f'Node {label}: ')}"
    if all(x.type.static_count is not None for x in operands) or assumed:
        raise type(failure)(problem)
    raise UnsupportedError(
        f"{problem} Only a run can tell the shapes of its inputs. Feed those inputs or its outputs."
    )
