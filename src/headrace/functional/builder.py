"""The public face of a graph's IR, which makes sources and finds tensors by name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from headrace.errors import GraphError, ShapeError, unknown_name
from headrace.functional.array.manipulation import size_operand
from headrace.functional.init import Initialiser
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, Array, DType, as_dtype, convert, default_dtype
from headrace.ir.graph import Dataflow
from headrace.ir.lifetime import Face
from headrace.ir.types import Dims, TensorType, format_dims
from headrace.ops.control.effects import Group
from headrace.ops.lists.access import NewList
from headrace.ops.sources import Constant, Placeholder, Training
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.variables import Variable, storage_of

ShapeLike: TypeAlias = Sequence[int | str | None] | None
Key: TypeAlias = str | Tensor


class Builder:
    """A graph that can be built but not run. All its state is in `ir`."""

    def __init__(self, *, seed: int | None = None) -> None:
        """`seed` fixes the graph's random numbers. Without one, each graph has its own."""
        face = Face(self)
        seed = int.from_bytes(os.urandom(8)) >> 1 if seed is None else seed
        self.ir = Dataflow(Tensor, seed, face)
        face.attributes["ir"] = self.ir

    @property
    def nodes(self) -> tuple[Node, ...]:
        """All nodes, each after those that it depends on."""
        return tuple(self.ir.nodes)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The outputs of all nodes, in order."""
        return tuple(value for node in self.ir.nodes for value in node.outputs)

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Puts `name/` before the names of the nodes made inside. Scopes nest."""
        return self.ir.names.under(f"{self.ir.names.prefix}{name}/")

    def in_scope(self, name: str) -> tuple[Tensor, ...]:
        """The tensors in a scope and in the scopes within it, in order."""
        prefix = name.rstrip("/") + "/"
        return tuple(value for value in self.tensors if value.name.startswith(prefix))

    @contextmanager
    def control_dependencies(self, before: Iterable[Node | Tensor]) -> Iterator[None]:
        """Makes the nodes made inside run only after these have run."""
        nodes = [item.producer if isinstance(item, Tensor) else item for item in before]
        for node in nodes:
            self.ir.require_visible(node)
        with self.ir.inside(self.ir.block, tuple(dict.fromkeys((*self.ir.controls, *nodes)))):
            yield

    def placeholder(self, name: str, dtype: DTypeLike = FLOAT32, shape: ShapeLike = None) -> Tensor:
        """An input. A size is a number, None, or a name: sizes of one name must be fed equal."""
        return self.ir.source(Placeholder(TensorType(as_dtype(dtype), dims_of(self, shape))), name)

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """A copy of `value`. Python's floats become float32, and its integers int32."""
        return self.ir.source(Constant(held(value, dtype, name or "a constant")), name)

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
            stream = np.random.default_rng([self.ir.seed, *self.ir.names.given(name).encode()])
            value, dtype = init(tuple(shape), stream), FLOAT32 if dtype is None else dtype
        array = held(value, dtype, name)
        if shape is not None and array.shape != tuple(shape):
            raise ShapeError(
                f"The variable '{name}' has the shape {format_dims(shape)}, "
                f"but its value has {format_dims(array.shape)}."
            )
        return self.ir.source(Variable(VariableStorage(array, trainable)), name)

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
        return self.ir.apply(NewList(as_dtype(dtype), growing), operands, name)[0]

    def group(self, before: Iterable[Node | Tensor], *, name: str | None = None) -> Node:
        """A node without outputs. Fetching it runs all of `before`."""
        with self.control_dependencies(before):
            return self.ir.add(Group(), (), name)

    @property
    def training(self) -> Tensor:
        """A boolean scalar: the `training` argument of the run."""
        if self.ir.training is None or self.ir.training.name not in self.ir.names.values:
            with self.ir.names.under(""):
                self.ir.training = self.ir.source(Training(), None)
        return self.ir.training

    @property
    def variables(self) -> Mapping[str, Tensor]:
        """The variables by name, in order."""
        return MappingProxyType(self.ir.sources(Variable))

    @property
    def inputs(self) -> Mapping[str, Tensor]:
        """The inputs by name, in order. Until they are set, these are the placeholders."""
        listed = self.ir.inputs
        return MappingProxyType(self.ir.sources(Placeholder) if listed is None else listed)

    @inputs.setter
    def inputs(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self.ir.inputs = tensors_by_name(self, tensors)

    @property
    def outputs(self) -> Mapping[str, Tensor]:
        """The outputs by name, in order. Until they are set, these are the unread results."""
        return MappingProxyType(
            unread_results(self) if self.ir.outputs is None else self.ir.outputs
        )

    @outputs.setter
    def outputs(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self.ir.outputs = tensors_by_name(self, tensors)

    @property
    def losses(self) -> Mapping[str, Tensor]:
        """The tensors that are marked as losses, by name. Gradients are of these by default."""
        return MappingProxyType(self.ir.losses)

    @losses.setter
    def losses(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self.ir.losses = tensors_by_name(self, tensors)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a classifier's classes, in the order of its scores. They are saved too."""
        return self.ir.metadata.classes

    @classes.setter
    def classes(self, names: Iterable[str]) -> None:
        listed = () if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
        if (not listed and names) or not all(isinstance(name, str) for name in listed):
            raise GraphError(f"classes is a list of names, such as ['cat', 'dog'], not {names!r}.")
        self.ir.metadata.classes = tuple(map(str, listed))

    def __getitem__(self, key: Key) -> Tensor:
        """A tensor by its name or an alias, such as a key of `inputs` or `outputs`."""
        if isinstance(key, str):
            source, result = (self.ir.inputs or {}).get(key), (self.ir.outputs or {}).get(key)
            if source is not None and result is not None and source is not result:
                raise GraphError(
                    f"'{key}' is both an input and an output. "
                    f"Use g.inputs['{key}'] or g.outputs['{key}']."
                )
        return self.ir.find(key)

    def __contains__(self, key: object) -> bool:
        if isinstance(key, Tensor):
            return key.graph is self and not key.producer.removed
        if not isinstance(key, str):
            return False
        return key in self.ir.names.nodes or self.ir.lookup(key) is not None

    def node(self, name: str) -> Node:
        """A node by its name."""
        if name not in self.ir.names.nodes:
            raise unknown_name("node", name, self.ir.names.nodes)
        return self.ir.names.nodes[name]

    def _store(self, source: Tensor, array: Array) -> None:
        storage_of(source).replace(array)


G = TypeVar("G", bound=Builder)


def blank_like(graph: G) -> G:
    """An empty graph of the same class and seed, to hold a copy."""
    graph.ir.require_open()
    blank = type(graph)(seed=graph.ir.seed)
    blank.ir.provenance = graph.ir.provenance
    return blank


def unread_results(graph: Builder) -> dict[str, Tensor]:
    """The outputs of the computing nodes on which nothing depends."""
    awaited = {control for node in graph.ir.nodes for control in node.control_inputs}
    used = {value for node in graph.ir.nodes for value in node.baked}
    used.update(v for node in graph.ir.nodes for body in node.bodies for v in body.results)
    unused = _only_for_masks(graph, used)
    return {
        value.name: value
        for node in graph.ir.nodes
        if node.block is graph.ir.root and node not in awaited and node not in unused
        if node.inputs or node.bodies or node.op.is_opaque
        if all(unused.issuperset(x.readers) and x not in used for x in node.outputs)
        for value in node.outputs
    }


def _only_for_masks(graph: Builder, used: set[Tensor]) -> set[Node]:
    """The nodes that do nothing but make masks for layers that may follow."""
    masks, found = graph.ir.metadata.masks, set[Node]()
    offered = {x for x in masks.values() if x is not None and x.producer.kind == "if_fed"}
    for node in reversed(graph.ir.nodes if offered else ()):
        readers = [reader for x in node.outputs for reader in x.readers]
        serves = bool(readers) or not offered.isdisjoint(node.outputs)
        is_result = any(x in masks or x in used for x in node.outputs)
        if serves and not is_result and found.issuperset(readers):
            found.add(node)
    return found


def tensors_by_name(
    graph: Builder, tensors: Mapping[str, Key] | Iterable[Key]
) -> dict[str, Tensor]:
    if isinstance(tensors, Mapping):
        return {name: graph[key] for name, key in tensors.items()}
    keys = [tensors] if isinstance(tensors, str | Tensor) else tensors
    return {graph[key].name: graph[key] for key in keys}


def dims_of(graph: Builder, shape: ShapeLike) -> Dims | None:
    if shape is None:
        return None
    if not isinstance(shape, list | tuple) or not all(
        size is None or isinstance(size, str) or is_size(size) for size in shape
    ):
        raise GraphError(f"A shape lists numbers from 0, names and None, unlike {shape!r}.")
    return graph.ir.declared_dims(shape)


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
