"""A graph to which tensors can be added, and in which they are found by name."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from headrace.errors import GraphError, ShapeError, UnsupportedError
from headrace.graph import sizes
from headrace.graph.dataflow import Dataflow
from headrace.graph.dtypes import FLOAT32, Array, DType, as_dtype, convert, default_dtype
from headrace.graph.metadata import Metadata
from headrace.graph.names import unknown_name
from headrace.graph.op import Op
from headrace.graph.types import Dims, TensorType, format_dims
from headrace.ops.effects import Group, cell_of
from headrace.ops.foreign import Opaque
from headrace.ops.init import Initialiser
from headrace.ops.joining import size_operand
from headrace.ops.list_ops import NewList
from headrace.ops.sources import Cell, Constant, Placeholder, Training, Variable, frozen
from headrace.ops.tensor import Comparison, Node, Tensor
from headrace.ops.training_setup import Memory

ShapeLike: TypeAlias = Sequence[int | str | None] | None
Key: TypeAlias = str | Tensor


class Builder(Dataflow[Tensor]):
    _value_class = Tensor

    def __init__(self, *, seed: int | None = None) -> None:
        """`seed` fixes the graph's random numbers. Without one, each graph has its own."""
        super().__init__()
        self._seed = secrets.randbits(63) if seed is None else seed
        self._named_sizes: dict[str, sizes.Size] = {}
        self._inputs: dict[str, Tensor] | None = None
        self._outputs: dict[str, Tensor] | None = None
        self._losses: dict[str, Tensor] = {}
        self.metadata: Metadata[Tensor, Memory] = Metadata()
        self._training: Tensor | None = None
        self._output_changes: list[dict[Tensor, Tensor]] = []  # by edits, for functions to follow

    def placeholder(self, name: str, dtype: DTypeLike = FLOAT32, shape: ShapeLike = None) -> Tensor:
        """An input. A size is a number, None, or a name: sizes of one name must be fed equal."""
        return self._source(Placeholder(TensorType(as_dtype(dtype), self._dims(shape))), name)

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """A copy of `value`. Python's floats become float32, and its integers int32."""
        return self._source(Constant(held(value, dtype, name or "a constant")), name)

    def variable(
        self,
        name: str,
        value: ArrayLike | None = None,
        *,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        init: Initialiser | None = None,
        trainable: bool = True,
    ) -> Tensor:
        """A tensor that holds a value which can change: a copy of `value`, or one from `init`."""
        if (value is None) == (init is None) or (value is None and shape is None):
            raise GraphError(f"The variable '{name}' needs either a value, or a shape and an init.")
        if shape is not None and not all(is_size(size) for size in shape):
            raise GraphError(f"The shape of the variable '{name}' must be known, not {shape}.")
        if init is not None and shape is not None:
            stream = np.random.default_rng([self._seed, *self._names.given(name).encode()])
            value, dtype = init(tuple(shape), stream), FLOAT32 if dtype is None else dtype
        array = held(value, dtype, name)
        if shape is not None and array.shape != tuple(shape):
            raise ShapeError(
                f"The variable '{name}' has the shape {format_dims(shape)}, "
                f"but its value has {format_dims(array.shape)}."
            )
        return self._source(Variable(Cell(array, trainable)), name)

    def set_value(self, source: Key, value: ArrayLike) -> None:
        """Gives a variable or a constant a copy of `value`. Only a constant's needs new plans."""
        tensor = self[source]
        array = held(value, tensor.dtype, tensor.name)
        if not isinstance(tensor.producer.op, Constant | Variable):
            raise GraphError(f"'{tensor.name}' is not a variable or a constant. Feed it instead.")
        if array.shape != tensor.shape:
            raise ShapeError(
                f"'{tensor.name}' is {tensor.type}, but the value has {format_dims(array.shape)}."
            )
        self._store(tensor, array)

    def tensor_list(
        self,
        dtype: DTypeLike = FLOAT32,
        size: int | Tensor = 0,
        *,
        element_shape: Sequence[int | Tensor | None] | None = None,
        growing: bool = False,
        name: str | None = None,
    ) -> Tensor:
        """A list of `size` unwritten tensors, for `hr.lists`. A growing one takes any index."""
        operands = [size_operand(self, size)]
        if element_shape is not None:
            operands.append(size_operand(self, [-1 if n is None else n for n in element_shape]))
        return self._apply(NewList(as_dtype(dtype), growing), operands, name)[0]

    def group(self, before: Iterable[Node | Tensor], *, name: str | None = None) -> Node:
        """A node without outputs. Fetching it runs all of `before`."""
        with self.control_dependencies(before):
            return self._add(Group(), (), name)

    @property
    def training(self) -> Tensor:
        """A boolean scalar: the `training` argument of the run."""
        if self._training is None or self._training.name not in self._names.values:
            with self._names.under(""):
                self._training = self._source(Training(), None)
        return self._training

    @property
    def variables(self) -> Mapping[str, Tensor]:
        """The variables by name, in order."""
        return MappingProxyType(self._sources(Variable))

    @property
    def inputs(self) -> Mapping[str, Tensor]:
        """The inputs by name, in order. Until they are set, these are the placeholders."""
        listed = self._inputs
        return MappingProxyType(self._sources(Placeholder) if listed is None else listed)

    @inputs.setter
    def inputs(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self._inputs = self._by_name(tensors)

    @property
    def outputs(self) -> Mapping[str, Tensor]:
        """The outputs by name, in order. Until they are set, these are the unread results."""
        return MappingProxyType(self._unread() if self._outputs is None else self._outputs)

    @outputs.setter
    def outputs(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self._outputs = self._by_name(tensors)

    @property
    def losses(self) -> Mapping[str, Tensor]:
        """The tensors that are marked as losses, by name. Gradients are of these by default."""
        return MappingProxyType(self._losses)

    @losses.setter
    def losses(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self._losses = self._by_name(tensors)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a classifier's classes, in the order of its scores. They are saved too."""
        return self.metadata.classes

    @classes.setter
    def classes(self, names: Iterable[str]) -> None:
        listed = () if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
        if (not listed and names) or not all(isinstance(name, str) for name in listed):
            raise GraphError(f"classes is a list of names, such as ['cat', 'dog'], not {names!r}.")
        self.metadata.classes = tuple(map(str, listed))

    def __getitem__(self, key: Key) -> Tensor:
        """A tensor by its name or an alias, such as a key of `inputs` or `outputs`."""
        if isinstance(key, str):
            source, result = (self._inputs or {}).get(key), (self._outputs or {}).get(key)
            if source is not None and result is not None and source is not result:
                raise GraphError(
                    f"'{key}' is both an input and an output. "
                    f"Use g.inputs['{key}'] or g.outputs['{key}']."
                )
        return self._find(key)

    def __contains__(self, key: object) -> bool:
        if isinstance(key, Tensor):
            return key.graph is self and not key.producer.removed
        if not isinstance(key, str):
            return False
        return key in self._names.nodes or self._lookup(key) is not None

    def node(self, name: str) -> Node:
        """A node by its name."""
        if name not in self._names.nodes:
            raise unknown_name("node", name, self._names.nodes)
        return self._names.nodes[name]

    def _blank(self) -> Self:
        """An empty graph, to hold a copy of this one."""
        return type(self)(seed=self._seed)

    def _truncate(self, length: int) -> None:
        tensors = [x for node in self._nodes[length:] for x in node.outputs]
        self.metadata.discard(tensors)
        super()._truncate(length)
        for x in tensors:
            if isinstance(x, Comparison):
                x._taken_back()

    def _edited(self) -> None:
        """Called after nodes were changed or removed, to drop what was derived from them."""

    def _perform(self, nodes: Sequence[Node], timeout: float) -> None:
        """Runs nodes for their effects, without compiling anything."""
        raise UnsupportedError("This graph cannot run.")

    def _store(self, source: Tensor, array: Array) -> None:
        cell_of(source).replace(array)

    def _find(self, key: Key, first: Mapping[str, Tensor] | None = None) -> Tensor:
        if isinstance(key, Tensor):
            if key.graph is not self:
                raise GraphError(f"'{key.name}' belongs to another graph.")
            key.producer.require_present()
            return key
        if not isinstance(key, str):
            raise GraphError(f"Expected a tensor or its name, not {type(key).__name__}.")
        tensor = first[key] if first and key in first else self._lookup(key)
        if tensor is None:
            node = self._names.nodes.get(key.rpartition(":")[0])
            if node and isinstance(node.op, Opaque):
                raise UnsupportedError(
                    f"'{key}' is not among the outputs that the file shows of '{node.name}', "
                    f"and headrace cannot run its op, {node.op.foreign_op}."
                )
            known = [*(self._inputs or ()), *(self._outputs or ()), *self._names.values]
            raise unknown_name("tensor", key, known)
        return tensor

    def _lookup(self, name: str) -> Tensor | None:
        names = self._names
        for table in (names.values, self._inputs or {}, self._outputs or {}, names.aliases):
            if name in table:
                return table[name]
        return None

    def _source(self, op: Op, name: str | None) -> Tensor:
        with self._inside(self._root):
            return self._apply(op, (), name)[0]

    def _sources(self, kind: type[Op]) -> dict[str, Tensor]:
        nodes = (node for node in self._nodes if isinstance(node.op, kind))
        return {node.outputs[0].name: node.outputs[0] for node in nodes}

    def _unread(self) -> dict[str, Tensor]:
        """The outputs of the computing nodes on which nothing depends."""
        awaited = {control for node in self._nodes for control in node.control_inputs}
        used = {value for node in self._nodes for value in node.baked}
        used.update(v for node in self._nodes for body in node.bodies for v in body.results)
        unused = self._only_for_masks(used)
        return {
            value.name: value
            for node in self._nodes
            if node.block is self._root and node not in awaited and node not in unused
            if node.inputs or node.bodies or isinstance(node.op, Opaque)
            if all(unused.issuperset(x.readers) and x not in used for x in node.outputs)
            for value in node.outputs
        }

    def _only_for_masks(self, used: set[Tensor]) -> set[Node]:
        """The nodes that do nothing but make masks for layers that may follow."""
        masks, found = self.metadata.masks, set[Node]()
        offered = {x for x in masks.values() if x is not None and x.producer.kind == "if_fed"}
        for node in reversed(self._nodes if offered else ()):
            readers = [reader for x in node.outputs for reader in x.readers]
            serves = bool(readers) or not offered.isdisjoint(node.outputs)
            is_result = any(x in masks or x in used for x in node.outputs)
            if serves and not is_result and found.issuperset(readers):
                found.add(node)
        return found

    def _by_name(self, tensors: Mapping[str, Key] | Iterable[Key]) -> dict[str, Tensor]:
        if isinstance(tensors, Mapping):
            return {name: self[key] for name, key in tensors.items()}
        keys = [tensors] if isinstance(tensors, str | Tensor) else tensors
        return {self[key].name: self[key] for key in keys}

    def _dims(self, shape: ShapeLike) -> Dims | None:
        if shape is None:
            return None
        if not isinstance(shape, list | tuple) or not all(
            size is None or isinstance(size, str) or is_size(size) for size in shape
        ):
            raise GraphError(f"A shape lists numbers from 0, names and None, unlike {shape!r}.")
        return tuple(self._dim(size) for size in shape)

    def _dim(self, size: int | str | None) -> sizes.Dim:
        if isinstance(size, str):
            return self._named_sizes.setdefault(size, sizes.unknown(size))
        return sizes.unknown() if size is None else int(size)


def is_single(keys: object) -> bool:
    """A name can be iterated over, and so can a tensor."""
    return isinstance(keys, Key) or not isinstance(keys, Iterable)


def listed(keys: Any) -> list[Any]:
    return [keys] if is_single(keys) else list(keys)


def is_size(size: object) -> bool:
    return isinstance(size, int | np.integer) and bool(size >= 0)


def held(value: object, dtype: DTypeLike | None, name: str) -> Array:
    """A private, read-only copy."""
    stated = None if dtype is None else as_dtype(dtype)
    try:
        target: DType = default_dtype(value) if stated is None else stated
        return frozen(np.array(convert(value, target), order="C"))
    except ValueError as error:
        raise ShapeError(f"The value of '{name}' does not fit: {error}.") from None
