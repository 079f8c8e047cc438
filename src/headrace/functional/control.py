"""The builder's control flow: `cond`, `switch`, `while_loop` and `scan`."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.errors import GraphError, ShapeError
from headrace.functional import lists
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import identity
from headrace.functional.array.maths import equal
from headrace.functional.effects import assert_that
from headrace.ir.dtypes import INT64, STRING, DType
from headrace.ir.graph import next_position
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.control.flow import add_cond, add_loop
from headrace.ops.operands import apply, as_tensor, first_tensor, is_tensor
from headrace.ops.shape.views import Default

if TYPE_CHECKING:
    from headrace.functional.builder import Builder
    from headrace.functional.tensor import Tensor


def cond(
    predicate: Tensor,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    *,
    name: str | None = None,
) -> Any:
    """Adds a conditional with two branches, of which only the chosen one runs.

    Each branch is a function without arguments, and may use any tensor from outside. Both must
    return the same structure: a tensor, or tuples, lists or dicts of tensors.

    Args:
        predicate: A boolean scalar tensor.
        then: Builds the branch that runs if the predicate is true.
        otherwise: Builds the branch that runs if it is false.
        name: The node's name.

    Returns:
        The chosen branch's results. If the branches return None, it returns the node, which you
        can fetch or depend on for its side effects.

    Example:
        >>> g = hr.Graph()
        >>> n = g.placeholder("n", "int32", [])
        >>> following = hr.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
        >>> g.run({n: 5}, following)
        array(16, dtype=int32)
    """
    if first_tensor(predicate).dtype.kind != "b":
        raise ShapeError(f"The predicate '{predicate.name}' must be boolean, not {predicate.type}.")
    return _branch(predicate, [then, otherwise], name)


def switch(index: Tensor, branches: Sequence[Callable[[], Any]], *, name: str | None = None) -> Any:
    """Adds a conditional with several branches, of which only the one at `index` runs.

    Args:
        index: An integer scalar tensor. If it is out of range, the last branch runs.
        branches: Two or more functions that build the branches, as for `hr.cond`.
        name: The node's name.

    Returns:
        The chosen branch's results.

    Example:
        >>> g = hr.Graph()
        >>> i = g.placeholder("i", "int32", [])
        >>> g.run({i: 1}, hr.switch(i, [lambda: i + 10, lambda: i + 20, lambda: i + 30]))
        array(21, dtype=int32)
    """
    if first_tensor(index).dtype.kind not in "iu" or len(branches) < 2:
        raise ShapeError("hr.switch takes an integer index and at least two branches.")
    return _branch(index, branches, name)


def _branch(choice: Tensor, branches: Sequence[Callable[[], Any]], name: str | None) -> Any:
    if not all(map(callable, branches)):
        raise GraphError("Each branch must be a function that builds it, such as lambda: x + 1.")
    returned: list[Any] = []
    dtypes: list[DType] = []

    def flat(build: Callable[[], Any]) -> Callable[[], list[Tensor]]:
        def traced() -> list[Tensor]:
            returned.append(build())
            _require_same_nesting(returned[0], returned[-1], "The branches")
            tensors = _tensors(choice.graph, returned[-1], dtypes)
            dtypes[:] = [tensor.dtype for tensor in tensors]
            return tensors

        return traced

    bodies = [flat(build) for build in branches]
    try:
        node = add_cond(choice, bodies, name)
    except ShapeError:
        if len(returned) < len(branches) or all(map(is_tensor, _leaves(returned[0]))):
            raise
        node = add_cond(choice, bodies, name)  # the first branch's numbers now have their dtypes
    return node if returned[0] is None else _nested_like(returned[0], iter(node.outputs))


def while_loop(
    test: Callable[..., Tensor], body: Callable[..., Any], state: Any, *, name: str | None = None
) -> Any:
    """Adds a loop that replaces `state` with `body(*state)` for as long as `test(*state)` is true.

    The state's shapes may change between iterations. `test` and `body` are then called again, to
    build a loop in which those dimensions are unknown.

    Args:
        test: Takes the state, and returns a boolean scalar tensor.
        body: Takes the state, and returns the next state, with the same structure.
        state: The initial state: one tensor, or a tuple of tensors and numbers.
        name: The node's name.

    Returns:
        The final state.

    Example:
        >>> g = hr.Graph()
        >>> n = g.placeholder("n", "int32", [])
        >>> _, factorial = hr.while_loop(lambda i, x: i <= n, lambda i, x: (i + 1, x * i), (1, 1))
        >>> g.run({n: 5}, factorial)
        array(120, dtype=int32)
    """
    graph = _graph_of_loop(test, state)
    first = _tensors(graph, state, [])

    def step(*parameters: Tensor) -> list[Tensor]:
        current = _nested_like(state, iter(parameters))
        arguments = current if isinstance(state, list | tuple) else (current,)
        start = len(graph.ir.nodes)
        going = as_tensor(graph, test(*arguments))
        # The effects of the test also run in the iteration that ends the loop.
        made = graph.ir.nodes[start:]
        if effects := [node for node in made if node.has_effect and node.block is graph.ir.block]:
            with graph.control_dependencies(effects):
                going = identity(going)
        following = body(*arguments)
        if len(arguments) == len(first) == len(list(_leaves(following))) == 1:
            following = _nested_like(state, _leaves(following))
        _require_same_nesting(state, following, "The loop's state and its body's result")
        return [going, *_tensors(graph, following, [x.dtype for x in first])]

    return _nested_like(state, iter(add_loop(graph, first, step, name).outputs))


def _graph_of_loop(test: Callable[..., Tensor], state: Any) -> Builder:
    """If the first state is only numbers, the test is tried on them, and what it gives tells."""
    if any(map(is_tensor, _leaves(state))):
        return first_tensor(*_leaves(state)).graph
    mark = next_position()
    graph = first_tensor(test(*state) if isinstance(state, list | tuple) else test(state)).graph
    graph.ir.truncate(bisect.bisect(graph.ir.nodes, mark, key=lambda node: node.position))
    return graph


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any,
    *,
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Adds a loop that runs `state, y = step(state, x)` for each `x` along the first axis of `xs`.

    The state, `xs` and `y` can each be a tensor, or a tuple or dict of tensors.

    Args:
        step: Takes the state and one slice of `xs`, and returns the next state and a result.
            Either may be None.
        state: The initial state.
        xs: The sequences to loop over. They must have the same length.
        reverse: Whether to go from the last slice to the first. The results stay in the order
            of `xs`.
        name: The node's name.

    Returns:
        The final state, and the results stacked along a new first axis.

    Example:
        >>> g = hr.Graph()
        >>> xs = g.placeholder("xs", "int32", [None])
        >>> _, sums = hr.scan(lambda total, x: (total + x, total + x), 0, xs)
        >>> g.run({xs: [1, 2, 3]}, sums)
        array([1, 3, 6], dtype=int32)
    """
    graph = first_tensor(*_leaves(xs)).graph
    sequences, first = _tensors(graph, xs, []), _tensors(graph, state, [])
    for x in sequences:
        if x.ndim == 0:
            raise ShapeError(f"A scan needs a first axis to go along, but '{x.name}' is {x.type}.")
    length, *others = (shape(x, dtype=INT64)[0] for x in sequences)
    if others:
        problem = "the sequences of a scan must be equally long:"
        checks = [assert_that(equal(length, n), problem, length, n) for n in others]
        with graph.control_dependencies(checks):
            length = identity(length)

    def visit(at: Tensor, current: Sequence[Tensor]) -> tuple[Any, Any]:
        parts = (x[at] for x in sequences)
        pair = step(_nested_like(state, iter(current)), _nested_like(xs, parts))
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise GraphError("A scan's step must give (state, y). Either may be None.")
        following, y = pair
        _require_same_nesting(state, following, "The scan's state and its step's result")
        return following, y

    # The step is built once by itself, and taken back, to learn what it gives.
    start = len(graph.ir.nodes)
    try:
        sample = visit(apply(Default(()), length), first)[1]
        dtypes = [y.dtype for y in _tensors(graph, sample, [])]
    finally:
        graph.ir.truncate(start)

    def iterate(count: Tensor, *rest: Tensor) -> list[Tensor]:
        at = length - 1 - count if reverse else count
        following, y = visit(at, rest[: len(first)])
        pairs = zip(rest[len(first) :], _tensors(graph, y, dtypes), strict=True)
        return [
            count < length,
            count + 1,
            *_tensors(graph, following, [x.dtype for x in first]),
            *(lists.write(collected, at, item) for collected, item in pairs),
        ]

    blank = [graph.tensor_list(dtype, length) for dtype in dtypes]
    _, *last = add_loop(graph, [graph.constant(0, INT64), *first, *blank], iterate, name).outputs
    ys = (_stacked(collected, [*first, *sequences]) for collected in last[len(first) :])
    return _nested_like(state, iter(last)), _nested_like(sample, ys)


def _stacked(collected: Tensor, outer: Sequence[Tensor]) -> Tensor:
    """An empty list has no element to take a shape from, so sizes come from the scan's inputs."""

    def size_of(size: Dim | None) -> int | Tensor | None:
        for x in outer:
            if not isinstance(size, int) and size in (x.type.dims or ()):
                return shape(x, dtype=INT64)[x.type.known_dims.index(size)]
        return size if isinstance(size, int) else None

    element = collected.type.items.element if collected.type.items else None
    hint = None if element is None else [size_of(size) for size in element]
    return lists.stack(collected, element_shape=hint)


def stand_in(graph: Builder, type: TensorType) -> Tensor:
    """Something small for a branch to give in place of a tensor that only another one has."""
    if type.items:
        return graph.tensor_list(type.dtype)
    dims = [0] * (type.rank or 0)
    return graph.constant(np.full(dims, b"" if type.dtype == STRING else 0, type.dtype))


def _leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    if isinstance(nested, list | tuple):
        for item in nested:
            yield from _leaves(item)
    elif nested is not None:
        yield nested


def _nested_like(pattern: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(pattern, dict):
        filled = {key: _nested_like(pattern[key], leaves) for key in sorted(pattern)}
        return {key: filled[key] for key in pattern}
    if isinstance(pattern, list | tuple):
        return tuple(_nested_like(item, leaves) for item in pattern)
    return None if pattern is None else next(leaves)


def _require_same_nesting(a: Any, b: Any, what: str) -> None:
    left, right = (_nested_like(nested, ("tensor" for _ in _leaves(nested))) for nested in (a, b))
    if left != right:
        raise GraphError(f"{what} must be nested alike, but are {left} and {right}.")


def _tensors(graph: Builder, nested: Any, dtypes: Sequence[DType]) -> list[Tensor]:
    """The leaves as tensors. A plain number takes the dtype that is expected in its place."""
    return [
        leaf if is_tensor(leaf) else as_tensor(graph, leaf, dtypes[i] if i < len(dtypes) else None)
        for i, leaf in enumerate(_leaves(nested))
    ]
