"""A graph that simplifies each node as it is added: folding, sharing and hoisting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from headrace.analysis.constants import outputs_of
from headrace.compiler.passes.expansions import Expand, Expansion, expand
from headrace.compiler.passes.reshapes import reshaped_later
from headrace.compiler.passes.transposes import moved_past
from headrace.compiler.plan_ops import BindSizes, Require, Sizes, Stored, is_constant, weight_of
from headrace.compiler.weights import SMALL, Weight, WeightStore, identity_of
from headrace.errors import Error
from headrace.functional.array import reductions
from headrace.functional.builder import Builder
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import INT64
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Atom, Dim
from headrace.ir.types import MAX_CONTENTS, TensorType
from headrace.ops.control.effects import Assert, Group
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Cast
from headrace.ops.indexing.slice import Slice
from headrace.ops.quantization import Dequantize
from headrace.ops.shape.bit_fields import UnpackBits
from headrace.ops.shape.broadcast import BroadcastTo, Tile
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.views import Identity, View
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.variables import Variable

# A folded value may outgrow its inputs by this many elements; a larger one is made in each run.
_MAX_GROWTH = 1 << 20
_MAX_BOUND = 16  # integers that are given unknowns for the sake of one that is made from them
_DEPTH = attrgetter("block.depth")
_SIZE_ARITHMETIC = (functions.ADD, functions.SUBTRACT)


class Simplifier(Builder):
    """A plan's builder. It has no control dependencies: effects keep their order, and all stay."""

    def __init__(self, weights: WeightStore, expansions: Iterable[Expansion]) -> None:
        super().__init__(seed=0)
        self.weights = weights
        self.expansions: defaultdict[type[Op], list[Expand]] = defaultdict(list)
        for expansion in expansions:
            for op in expansion.ops:
                self.expansions[op].append(expansion.expand)
        self.shared: dict[Hashable, tuple[Node, tuple[Tensor, ...]]] = {}
        self._recipes: dict[Tensor, tuple[Op, tuple[Tensor, ...]]] = {}
        self._definers: dict[Atom, Node] = {}
        self._required: dict[Dim, Node] = {}
        self.ir.interposed, self.ir.on_add = self._apply, self._bind_sizes

    def sizes(self, dims: Iterable[Dim]) -> Tensor:
        """A vector of these sizes."""
        items = tuple(dims)
        return self._from_contents(TensorType(INT64, (len(items),), items))

    def unfolded(self, x: Tensor) -> tuple[Op, tuple[Tensor, ...]]:
        """The op that gives x and its inputs, also where those were folded into a recipe."""
        return self._recipes.get(x) or (x.producer.op, x.producer.inputs)

    def _apply(
        self, op: Op, inputs: Sequence[Tensor] = (), name: str | None = None
    ) -> tuple[Tensor, ...]:
        if isinstance(op, Identity | Group):
            return tuple(inputs)
        if isinstance(op, Variable) and not op.has_effect:
            return (self._stored(self.weights.derive(op), op.infer(Checker())),)
        inputs = [self._as_sizes(x) if i in op.size_operands else x for i, x in enumerate(inputs)]
        if isinstance(op, Assert):
            inputs[0] = reductions.all(inputs[0])
        if op.has_effect or isinstance(op, Placeholder):
            return self.ir.add(op, inputs).outputs
        key = identity_of(op), *inputs
        if key in self.shared and self._is_visible(self.shared[key][0]):
            return self.shared[key][1]
        node = self.ir.add(op, inputs)
        outputs = self._simplified(node) if inputs else None
        if outputs is None:
            outputs = node.outputs
            node.block = self._outermost_block(node)
        deepest = max([x.producer for x in outputs] or [node], key=_DEPTH)
        self.shared[key] = node if node.guards else deepest, outputs
        return outputs

    def _bind_sizes(self, node: Node) -> None:
        """Notes the unknowns that a new node defines, and adds the check of its guards."""
        for output in node.outputs:
            if not _has_unknowns(output.type):
                continue
            if output.type.dims:
                output.type = replace(
                    output.type, dims=tuple(map(self._bindable, output.type.dims))
                )
            for atom in sizes.atoms_in(_sizes_in(output.type), self._is_defined):
                self._definers[atom] = node
        if node.guards:
            self._require(node)

    def _bindable(self, size: Dim) -> Dim:
        """A run can read a new unknown off a result's shape, but cannot solve a formula for one."""
        atom = sizes.as_atom(size)
        solved = isinstance(size, int) or (atom and not atom.function)
        return size if solved or self._sources_of([size]) is not None else sizes.unknown()

    def _is_defined(self, atom: Atom) -> bool:
        return atom in self._definers and self._exists(self._definers[atom])

    def _exists(self, node: Node) -> bool:
        """False for the nodes of a loop body that was taken back."""
        return self.ir.names.nodes.get(node.name) is node

    def _is_visible(self, node: Node) -> bool:
        return self._exists(node) and node.block in self.ir.block.outward()

    def _sources_of(self, dims: Iterable[Dim]) -> tuple[Node, ...] | None:
        """The nodes that give these sizes their values, or None if some unknown has none."""
        unknowns = [atom for atom in sizes.atoms_in(dims) if not atom.function]
        if not all(map(self._is_defined, unknowns)):
            return None
        return tuple(dict.fromkeys(self._definers[atom] for atom in unknowns))

    def _require(self, node: Node) -> None:
        """A node with inputs of unknown rank runs in NumPy, and is checked there."""
        if any(x.type.dims is None and not x.type.items for x in node.inputs):
            return
        guards = tuple(
            guard
            for guard in dict.fromkeys(node.guards)
            if not (guard in self._required and self._is_visible(self._required[guard]))
            if node not in (self._sources_of([guard]) or (node,))
        )
        if guards:
            types = tuple(x.type for x in node.inputs)
            check = self.ir.add(Require(guards, node.op, types))
            check.position, node.position = node.position, check.position  # it runs first
            check.control_inputs = self._sources_of(s for t in types for s in _sizes_in(t)) or ()
            self._required.update(dict.fromkeys(guards, check))

    def _as_sizes(self, x: Tensor, depth: int = 6) -> Tensor:
        """x with all its elements known as formulas, if their number is known."""
        count, node = x.type.static_count, x.producer
        if count is None or count > MAX_CONTENTS or x.dtype.kind not in "iu" or _is_sizes(x.type):
            return x
        # Looking through the assembly of an index shows, for one, that t + 1 is one more than t.
        assembles = isinstance(node.op, Concat | Slice | View) or node.op in _SIZE_ARITHMETIC
        widens = node.op == Cast(INT64) and node.inputs[0].dtype.kind == "i"
        few = all((y.type.static_count or 0) <= _MAX_BOUND for y in node.inputs)
        if depth and few and (widens or (assembles and x.dtype.kind == "i")):
            (rebuilt,) = self._apply(node.op, [self._as_sizes(y, depth - 1) for y in node.inputs])
            if _is_sizes(rebuilt.type):
                return rebuilt
        return self._apply(BindSizes(), [x])[0]

    def _simplified(self, node: Node) -> tuple[Tensor, ...] | None:
        types = [output.type for output in node.outputs]
        if isinstance(node.op, BindSizes) or not types:
            return None
        if all(map(_is_sizes, types)):
            return tuple(map(self._from_contents, types))
        first = node.inputs[0]
        keeps = isinstance(node.op, View | Cast | BroadcastTo | Tile | Pad)
        keeps |= isinstance(node.op, Slice) and set(node.op.steps) <= {1}
        if keeps and first.type.dims is not None and types == [replace(first.type, contents=None)]:
            return (first,)
        simpler = self._folded(node) or expand(self, node)
        return simpler or reshaped_later(self, node) or moved_past(self, node)

    def _from_contents(self, type: TensorType) -> Tensor:
        if type.integers is not None:
            shape = [size or 0 for size in type.shape or ()]
            return self.constant(np.array(type.integers, type.dtype).reshape(shape))
        (tensor,) = self._apply(Sizes(type))
        return tensor

    def _folded(self, node: Node) -> tuple[Tensor, ...] | None:
        if not all(map(is_constant, node.inputs)):
            return None
        ops = [x.producer.op for x in node.inputs]
        counts = [x.type.static_count for x in node.outputs]
        held = sum(x.type.static_count or 0 for x in node.inputs)
        most = held * (8 // node.op.bits if isinstance(node.op, UnpackBits) else 1) + _MAX_GROWTH
        if None in counts or sum(n or 0 for n in counts) > most:
            return None
        constants = [op for op in ops if isinstance(op, Constant)]
        # A dequantised weight stays a recipe, in which rules can find its integers.
        small = max(held, *(n or 0 for n in counts)) <= SMALL and node.op != Dequantize()
        if len(constants) == len(ops) and (small or node.op.checks_values):
            arrays = [op.value for op in constants]
            try:
                with np.errstate(all="ignore"):
                    return tuple(
                        self.ir.source(Constant(x), None) for x in outputs_of(node.op, arrays)
                    )
            except (Error, ValueError):  # the run will report it, if it gets here
                return None
        if node.op.checks_values:
            return None
        parts = [weight_of(x, self.weights) for x in node.inputs]
        stored = tuple(
            self._stored(self.weights.derive(node.op, parts, x.index), x.type) for x in node.outputs
        )
        self._recipes.update(dict.fromkeys(stored, (node.op, node.inputs)))
        return stored

    def _stored(self, weight: Weight, type: TensorType) -> Tensor:
        return self.ir.source(Stored(weight, type), None)

    def _outermost_block(self, node: Node) -> Block:
        """Where a node can run: outside the loops in which its inputs do not change."""
        if isinstance(node.op, Sizes):
            node.control_inputs = self._sources_of(_sizes_in(node.op.type)) or ()
        if not node.block.repeats:
            return node.block
        needs = [*(x.producer for x in node.inputs), *node.control_inputs]
        floor, block = max((other.block.depth for other in needs), default=0), node.block
        cannot_fail = not (node.guards or node.op.checks_values)
        typed = all(x.type.dims is not None for x in (*node.inputs, *node.outputs))
        while cannot_fail and typed and block.repeats and block.parent and block.depth > floor:
            block = block.parent
        return block


def _is_sizes(type: TensorType) -> bool:
    return type.contents is not None and None not in type.contents


def _has_unknowns(x: TensorType) -> bool:
    return sizes.Size in map(type, _sizes_in(x))


def _sizes_in(type: TensorType) -> list[Dim]:
    listed = (type.items.length, *(type.items.element or ())) if type.items else ()
    return [n for n in (*(type.dims or ()), *(type.contents or ()), *listed) if n is not None]
