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
        face = Face(self)
        seed = int.from_bytes(os.urandom(8)) >> 1 if seed is None else seed
        self.ir = Dataflow(Tensor, seed, face)
        face.attributes["ir"] = self.ir

    @property
    def nodes(self) -> tuple[Node, ...]:
        """All the nodes, in topological order."""
        return tuple(self.ir.nodes)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All the tensors, in topological order."""
        return tuple(value for node in self.ir.nodes for value in node.outputs)

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Returns a context manager that prefixes the names of new nodes. Scopes can be nested.

        Args:
            name: The prefix, without the final slash.

        Example:
            >>> g = hr.Graph()
            >>> with g.scope("encoder"):
            ...     w = g.variable("w", [1.0, 2.0])
            >>> w.name
            'encoder/w'
        """
        return self.ir.names.under(f"{self.ir.names.prefix}{name}/")

    def in_scope(self, name: str) -> tuple[Tensor, ...]:
        """Returns the tensors in a scope, including its nested scopes, in topological order.

        Args:
            name: The scope's full name.

        Example:
            >>> g = hr.load("examples/digits/digits.pb")
            >>> g.in_scope("sequential/dense")[-1]
            <Tensor 'sequential/dense/Softmax:0' float32[?, 10]>
        """
        prefix = name.rstrip("/") + "/"
        return tuple(value for value in self.tensors if value.name.startswith(prefix))

    @contextmanager
    def control_dependencies(self, before: Iterable[Node | Tensor]) -> Iterator[None]:
        """Returns a context manager in which new nodes run only after the given ones.

        Args:
            before: The nodes that must run first, or their tensors.

        Example:
            >>> g = hr.Graph()
            >>> x = g.placeholder("x", "float32", [None])
            >>> calls = g.variable("calls", 0)
            >>> with g.control_dependencies([hr.assign_add(calls, 1)]):
            ...     y = x * 2
            >>> _ = g.run({x: [1]}, y)
            >>> calls.value
            array(1, dtype=int32)
        """
        nodes = [item.producer if isinstance(item, Tensor) else item for item in before]
        for node in nodes:
            self.ir.require_visible(node)
        with self.ir.inside(self.ir.block, tuple(dict.fromkeys((*self.ir.controls, *nodes)))):
            yield

    def placeholder(self, name: str, dtype: DTypeLike = FLOAT32, shape: ShapeLike = None) -> Tensor:
        """Adds an input to the graph, and returns its tensor.

        Args:
            name: The name by which to feed it.
            dtype: A NumPy dtype, or "string".
            shape: A number, None or a name for each dimension. None accepts any size. Dimensions
                with the same name must be fed the same size. By default the rank is unknown too.

        Example:
            >>> hr.Graph().placeholder("x", "float32", ["batch", 3])
            <Tensor 'x' float32[batch, 3]>
        """
        return self.ir.source(Placeholder(TensorType(as_dtype(dtype), dims_of(self, shape))), name)

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """Adds a constant to the graph, and returns its tensor.

        Args:
            value: The value, which is copied.
            dtype: The dtype. By default an array keeps its own, Python floats become float32, and
                Python integers become int32.
            name: The node's name.

        Example:
            >>> hr.Graph().constant([[1, 2]], name="pair")
            <Tensor 'pair' int32[1, 2]>
        """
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
        """Adds a variable, whose value lasts between runs and can change, and returns its tensor.

        Give either `value`, or both `shape` and `init`.

        Args:
            name: The variable's name.
            value: The initial value, which is copied.
            shape: The shape for `init` to fill. Every dimension must be known.
            dtype: The dtype. The default is as for `constant`, or float32 with `init`.
            init: An initialiser from `hr.init`.
            trainable: Whether `hr.fit` updates the variable.

        Example:
            >>> g = hr.Graph()
            >>> g.variable("bias", shape=[3], init=hr.init.zeros()).value
            array([0., 0., 0.], dtype=float32)
        """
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
        """Sets the value of a variable or a constant.

        Changing a constant makes the graph plan its runs again. Changing a variable does not.

        Args:
            source: The variable or constant, or its name.
            value: The new value, which is copied. It must have the same shape.

        Example:
            >>> g = hr.Graph()
            >>> w = g.variable("w", [1.0, 2.0])
            >>> g.set_value("w", [3, 4])
            >>> w.value
            array([3., 4.], dtype=float32)
        """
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
        """Adds a list of tensors, for use with `hr.lists`, and returns it.

        Args:
            dtype: The dtype of the elements.
            size: The initial length. The elements start out unwritten.
            element_shape: The shape of each element, with None for an unknown dimension.
            growing: Whether writing past the end extends the list, instead of failing.
            name: The node's name.

        Example:
            >>> g = hr.Graph()
            >>> items = hr.lists.write(g.tensor_list("int32", 2), 1, g.constant([7, 8]))
            >>> g.run({}, hr.lists.stack(items)).tolist()
            [[0, 0], [7, 8]]
        """
        operands = [size_operand(self, size)]
        if element_shape is not None:
            operands.append(size_operand(self, [-1 if n is None else n for n in element_shape]))
        return self.ir.apply(NewList(as_dtype(dtype), growing), operands, name)[0]

    def group(self, before: Iterable[Node | Tensor], *, name: str | None = None) -> Node:
        """Adds a node without outputs. Fetching it runs all the given nodes.

        Args:
            before: The nodes to run, or their tensors.
            name: The node's name.

        Example:
            >>> g = hr.Graph()
            >>> a, b = g.variable("a", 0), g.variable("b", 0)
            >>> g.run({}, g.group([hr.assign(a, 1), hr.assign(b, 2)]))
            >>> int(a.value), int(b.value)
            (1, 2)
        """
        with self.control_dependencies(before):
            return self.ir.add(Group(), (), name)

    @property
    def training(self) -> Tensor:
        """A boolean scalar tensor that holds the `training` argument of the run."""
        if self.ir.training is None or self.ir.training.name not in self.ir.names.values:
            with self.ir.names.under(""):
                self.ir.training = self.ir.source(Training(), None)
        return self.ir.training

    @property
    def variables(self) -> Mapping[str, Tensor]:
        """The variables by name, in the order in which they were added."""
        return MappingProxyType(self.ir.sources(Variable))

    @property
    def inputs(self) -> Mapping[str, Tensor]:
        """The input tensors by name. The default is all the placeholders.

        To change the inputs, assign a list of tensors, or a dict that names them.
        """
        listed = self.ir.inputs
        return MappingProxyType(self.ir.sources(Placeholder) if listed is None else listed)

    @inputs.setter
    def inputs(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self.ir.inputs = tensors_by_name(self, tensors)

    @property
    def outputs(self) -> Mapping[str, Tensor]:
        """The output tensors by name. The default is every result that no other node reads.

        To change the outputs, assign a list of tensors, or a dict that names them.
        """
        return MappingProxyType(
            unread_results(self) if self.ir.outputs is None else self.ir.outputs
        )

    @outputs.setter
    def outputs(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self.ir.outputs = tensors_by_name(self, tensors)

    @property
    def losses(self) -> Mapping[str, Tensor]:
        """The loss tensors by name, which training minimises by default. You can assign to it."""
        return MappingProxyType(self.ir.losses)

    @losses.setter
    def losses(self, tensors: Mapping[str, Key] | Iterable[Key]) -> None:
        self.ir.losses = tensors_by_name(self, tensors)

    @property
    def classes(self) -> tuple[str, ...]:
        """A classifier's class names, in the order of its scores. They are saved with the graph."""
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
        """Returns the node with the given name. To get a tensor, use `g[name]`.

        Args:
            name: The node's name.

        Example:
            >>> hr.load("examples/digits/digits.pb").node("sequential/dense/MatMul").kind
            'matmul'
        """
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
