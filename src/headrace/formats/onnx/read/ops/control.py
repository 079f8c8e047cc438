"""If, Loop and Scan, and the optionals that pass through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import require
from headrace.formats.onnx.messages import GraphProto, TypeProto
from headrace.formats.onnx.read.ops.operands import Ints, scalar
from headrace.formats.onnx.read.registry import Site, converts
from headrace.formats.onnx.read.values import (
    Maybe,
    Value,
    blank,
    declared_type,
    flattened,
    plain,
    tensor_of,
    unflattened,
)
from headrace.functional import control, lists
from headrace.functional.array.manipulation import flip, moveaxis
from headrace.functional.builder import Builder
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType
from headrace.ops.control.flow import add_cond, add_loop
from headrace.ops.operands import apply
from headrace.ops.shape.views import Default


@converts("If")
def branch(
    condition: Tensor, *, site: Site, then_branch: GraphProto, else_branch: GraphProto
) -> list[Value]:
    optional = [output.type.HasField("optional_type") for output in then_branch.output]

    def built(body: GraphProto) -> Callable[[], list[Tensor]]:
        return lambda: flattened(site.scope.build(body, []), optional)

    node = add_cond(scalar(condition), [built(then_branch), built(else_branch)])
    return unflattened(iter(node.outputs), optional)


@converts("Loop", any_value=True)
def loop(
    most: Tensor | None = None,
    going: Tensor | None = None,
    *first: Value,
    site: Site,
    body: GraphProto,
) -> list[Value]:
    """The body takes (iteration, going, *state), and gives (going, *state, *items to stack)."""
    graph, count = site.graph, len(first)
    optional = [isinstance(x, Maybe) for x in first]
    start = [
        graph.constant(0, "int64"),
        graph.constant(True) if going is None else scalar(going),
        *flattened(first, optional),
    ]

    def visit(state: Sequence[Tensor]) -> list[Value]:
        carried = unflattened(iter(state[2 : len(start)]), optional)
        return site.scope.build(body, [*state[:2], *carried])

    def step(*state: Tensor) -> list[Tensor]:
        at, test = state[:2]
        if most is not None:
            test = test & (at < scalar(most))
        results = visit(state)
        stacks = zip(state[len(start) :], results[1 + count :], strict=True)
        return [
            test,
            at + 1,
            scalar(plain(results[0])),
            *flattened(results[1 : 1 + count], optional),
            *(lists.write(stack, at, plain(item)) for stack, item in stacks),
        ]

    dtypes = []
    if len(body.output) > 1 + count:
        dtypes = dtypes_of(graph, lambda: visit(list(map(unknown_like, start)))[1 + count :])
    stacks = [graph.tensor_list(dtype, growing=True) for dtype in dtypes]
    last = iter(add_loop(graph, [*start, *stacks], step).outputs[2:])
    return [*unflattened(last, optional), *map(lists.stack, last)]


def unknown_like(x: Tensor) -> Tensor:
    """x without what is known of its elements, as a loop's state has it."""
    return x if x.type.items else apply(Default(x.type.dims), x)


def dtypes_of(graph: Builder, build: Callable[[], Sequence[Value]]) -> list[DType]:
    """Files need not declare what a body gives, so it is built once and taken back."""
    start = len(graph.ir.nodes)
    try:
        return [tensor_of(x).dtype for x in build()]
    finally:
        graph.ir.truncate(start)


@converts("Scan", since=9)
def scan(
    *operands: Tensor,
    site: Site,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Tensor]:
    count = len(operands) - num_scan_inputs

    def step(state: Sequence[Tensor], items: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        results = [plain(x) for x in site.scope.build(body, [*state, *items])]
        return results[:count], results[count:]

    inputs = list(operands[count:])
    for i, axis in enumerate(scan_input_axes):
        inputs[i] = moveaxis(inputs[i], axis, 0) if axis else inputs[i]
    last, stacked = control.scan(step, operands[:count], _turned(inputs, scan_input_directions))  # type: ignore[arg-type]
    outputs = _turned(stacked, scan_output_directions)
    for i, axis in enumerate(scan_output_axes):
        outputs[i] = moveaxis(outputs[i], 0, axis) if axis else outputs[i]
    return [*last, *outputs]


def _turned(sequences: Sequence[Tensor], backwards: Ints) -> list[Tensor]:
    pairs = zip(sequences, backwards or [0] * len(sequences), strict=True)
    return [flip(x, axis=0) if turn else x for x, turn in pairs]


@converts("Scan")
def scan_by_batch(
    lengths: Tensor | None,
    *operands: Tensor,
    site: Site,
    body: GraphProto,
    num_scan_inputs: int,
    directions: Ints = (),
) -> list[Tensor]:
    """In opset 8, everything has a batch axis in front."""
    require(lengths is None, "sequence_lens")

    def one(_: None, parts: Sequence[Tensor]) -> tuple[None, list[Tensor]]:
        return None, scan(
            *parts,
            site=site,
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )

    return list(control.scan(one, None, operands)[1])


@converts("Optional")
def optional(x: Tensor | None = None, *, site: Site, type: TypeProto | None = None) -> Maybe:
    if x is not None:
        return Maybe(x, site.graph.constant(True))
    if type is None:
        raise UnsupportedError("it has neither an input nor a type.")
    return Maybe(blank(site.graph, declared_type(type)), site.graph.constant(False))


@converts("OptionalHasElement", any_value=True)
def has_element(x: Value | None = None, *, site: Site) -> Tensor:
    return x.present if isinstance(x, Maybe) else site.graph.constant(x is not None)


@converts("OptionalGetElement", any_value=True)
def element(x: Value) -> Value:
    return checked(x.tensor, x.present, "the optional is empty.") if isinstance(x, Maybe) else x
