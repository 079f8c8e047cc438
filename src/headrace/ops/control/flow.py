"""Branches and loops: nodes with bodies, and how the types of their results are found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from headrace._immutable import immutable_by_identity
from headrace.errors import ShapeError
from headrace.ir import nodes, sizes
from headrace.ir.op import EVERY, Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import ListInfo, TensorType
from headrace.ops.shape.views import behind_identities

if TYPE_CHECKING:
    from headrace.functional.builder import Builder
    from headrace.functional.tensor import Block, Node, Tensor


@immutable_by_identity
class Cond(Op):
    """Runs one of its bodies, and gives that one's results.

    A boolean chooses the first body if true, else the second. An integer chooses by position, and
    the last body if it is out of range.
    """

    results: tuple[TensorType, ...]
    name = "cond"

    def infer(self, check: Checker, choice: TensorType) -> tuple[TensorType, ...]:
        check.kind(choice, "biu")
        require_single(check, choice)
        return self.results


def chosen_body(choice: int, is_boolean: bool, count: int) -> int:
    index = int(not choice) if is_boolean else choice
    return index if 0 <= index < count else count - 1


@immutable_by_identity
class Loop(Op):
    """Takes the first state, and gives the last.

    Its one body has the state as parameters. The body's first result says whether to go on, and
    the others are the next state. What the first result does not need runs only if it is true.
    """

    results: tuple[TensorType, ...]
    name = "while_loop"
    list_operands = EVERY

    def infer(self, check: Checker, *state: TensorType) -> tuple[TensorType, ...]:
        return self.results


@immutable_by_identity
class Parameter(Op):
    """A part of a loop's state, inside its body."""

    type: TensorType
    name = "state"

    def infer(self, check: Checker) -> TensorType:
        return self.type


def require_single(check: Checker, x: TensorType) -> None:
    if x.dims is not None:
        check.equal(x.count, 1, lambda: f"a condition must be a single value, not {x}.")


def add_cond(
    choice: Tensor, branches: Sequence[Callable[[], Sequence[Tensor]]], name: str | None = None
) -> Node:
    """A `Cond` whose bodies are what the functions build."""
    graph, outside = choice.graph, sizes.next_serial()
    with graph.ir.all_or_nothing():
        bodies = [_traced(graph, build) for build in branches]
        return _own(graph.ir.add(Cond(branch_types(bodies, outside)), [choice], name), bodies)


def branch_types(bodies: Sequence[Block], outside: int) -> tuple[TensorType, ...]:
    """The types of a `Cond`'s results. Unknowns with serials above `outside` arose in a body."""
    counts = [len(body.results) for body in bodies]
    if len(set(counts)) > 1:
        raise ShapeError(f"The branches must give equally many results, not {counts}.")
    types = []
    for index, results in enumerate(zip(*(body.results for body in bodies), strict=True)):
        merged = results[0].type
        for other in results:
            merged = _covering(merged, other.type, f"Result {index} of the branches", set())
        types.append(_without_inner_sizes(merged, outside))
    return tuple(types)


def add_loop(
    graph: Builder,
    state: Sequence[Tensor],
    step: Callable[..., Sequence[Tensor]],
    name: str | None = None,
) -> Node:
    """A `Loop` whose body is what `step` builds: from the state, (whether to go on, *next state).

    The body is built for the first state's shapes. If it changes any, it is built anew with those
    sizes unknown, until the types hold for every iteration.
    """
    with graph.ir.all_or_nothing() as start:

        def build(types: Sequence[TensorType]) -> Block:
            graph.ir.truncate(start)
            return _traced(graph, step, types)

        body, results = settled_loop(state, build)
        return _own(graph.ir.add(Loop(results), state, name), [body])


def settled_loop(
    state: Sequence[Tensor], body_for: Callable[[Sequence[TensorType]], Block]
) -> tuple[Block, tuple[TensorType, ...]]:
    """The body for types of the state that hold in every iteration, and the loop's result types."""
    types = [replace(x.type, contents=None) for x in state]
    outside, open_sizes = sizes.next_serial(), set[Dim]()
    while True:
        body = body_for(types)
        going, *following = body.results
        _require_condition(going)
        if len(following) != len(state):
            raise ShapeError(f"The loop has {len(state)} parts of state, not {len(following)}.")
        wider = [
            _covering(type, x.type, f"Part {index} of the loop's state", open_sizes)
            for index, (type, x) in enumerate(zip(types, following, strict=True))
        ]
        wider = [_without_inner_sizes(type, outside) for type in wider]
        if wider == types:
            return body, tuple(_after_loop(type, open_sizes) for type in types)
        types = wider


def unchanged_state(body: Block) -> set[int]:
    """The parts of a loop's state that each iteration hands on as they are."""
    pairs = enumerate(zip(body.parameters, body.results[1:], strict=True))
    return {index for index, (parameter, result) in pairs if behind_identities(result) is parameter}


def extend_loop(
    body: Block, first: Tensor, type: TensorType, step: Callable[[Tensor], Tensor]
) -> Tensor:
    """Adds a part to the state of the loop whose body is being built in. Gives its last value."""
    assert body.owner
    (parameter,) = first.graph.ir.add(Parameter(type)).outputs
    following = step(parameter)
    body.parameters += (parameter,)
    body.results += (following,)
    body.owner.connect((*body.owner.inputs, first))
    return _another_output(first.graph, body.owner, type)


def extend_cond(
    body: Block, value: Tensor, type: TensorType, step: Callable[[Tensor], Tensor]
) -> Tensor:
    """Adds a result to a `Cond`: `step(value)` from this body, and `value` from the others."""
    assert body.owner
    changed = step(value)
    for branch in body.owner.bodies:
        branch.results += (changed if branch is body else value,)
    return _another_output(value.graph, body.owner, type)


def _another_output(graph: Builder, node: Node, type: TensorType) -> Tensor:
    assert isinstance(node.op, Cond | Loop)
    index = len(node.outputs)
    with graph.ir.names.under(""):
        name = graph.ir.names.generated(f"{node.name}:{index}")
    output = graph.ir.names.values[name] = graph.ir.value_class(node, index, name, type)
    node.op = replace(node.op, results=(*node.op.results, type))
    node.outputs += (output,)
    return output


def _require_condition(going: Tensor) -> None:
    if going.dtype.kind != "b" or going.type.static_count not in (1, None):
        raise ShapeError(f"A loop's test must give one boolean, not {going.type}.")


def _traced(
    graph: Builder,
    build: Callable[..., Sequence[Tensor]],
    state: Sequence[TensorType] | None = None,
) -> Block:
    block: Block = nodes.Block(graph.ir, graph.ir.block, repeats=state is not None)
    start = len(graph.ir.nodes)
    with graph.ir.inside(block):
        block.parameters = tuple(graph.ir.add(Parameter(type)).outputs[0] for type in state or ())
        block.results = tuple(build(*block.parameters))
        for result in block.results:
            graph.ir.require_visible(result.producer)
    made = graph.ir.nodes[start:]
    block.effects = tuple(node for node in made if node.block is block and node.has_effect)
    return block


def _own(node: Node, bodies: Sequence[Block]) -> Node:
    node.bodies = tuple(bodies)
    for body in bodies:
        body.owner = node
    return node


def _covering(a: TensorType, b: TensorType, role: str, open_sizes: set[Dim]) -> TensorType:
    """A type that holds the values of both. It adds to `open_sizes`, which stand for any size."""
    if a.dtype != b.dtype or (a.items is None) != (b.items is None):
        raise ShapeError(f"{role} is {a} in one place and {b} in another. Cast with hr.astype.")
    if a.items and b.items:
        return replace(a, items=covering_list(a.items, b.items))
    if a.dims is None or b.dims is None or len(a.dims) != len(b.dims):
        return a.with_dims(None)
    pairs = zip(a.dims, b.dims, strict=True)
    dims = [x if x == y or x in open_sizes else sizes.unknown() for x, y in pairs]
    open_sizes.update(size for size in dims if size not in a.dims)
    return a.with_dims(dims)


def covering_list(a: ListInfo, b: ListInfo) -> ListInfo:
    element = b.element if a.blank and not b.blank else a.element
    if a.blank == b.blank:
        fits = a.element is not None and b.element is not None and len(a.element) == len(b.element)
        pairs = zip(a.element or (), b.element or (), strict=False)
        element = tuple(x if x == y else None for x, y in pairs) if fits else None
    length = a.length if a.length == b.length else None
    return ListInfo(length, element, a.blank and b.blank, a.growing or b.growing, a.uniform)


def _without_inner_sizes(type: TensorType, outside: int) -> TensorType:
    """A list's type must not name the unknowns that arose in a body, since serial `outside`."""

    def outer(size: Dim | None) -> Dim | None:
        atoms = [] if size is None else sizes.atoms_in([size])
        return None if any(not atom.function and atom.serial > outside for atom in atoms) else size

    if type.items is None or type.items.element is None:
        return type
    return replace(type, items=replace(type.items, element=tuple(map(outer, type.items.element))))


def _after_loop(type: TensorType, open_sizes: set[Dim]) -> TensorType:
    if type.dims is None:
        return type
    return type.with_dims(sizes.unknown() if size in open_sizes else size for size in type.dims)
