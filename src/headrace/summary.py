"""A graph at a glance: what `g.summary()` and `headrace inspect` show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from headrace.analysis.constants import quantization_of
from headrace.errors import printable_lines
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import kind_of, name_of
from headrace.ir.provenance import LayerRow, Provenance
from headrace.ir.types import format_dims
from headrace.ops.foreign import Opaque
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.quantization import Dequantize
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.sources import Constant, Training
from headrace.ops.state.variables import Variable
from headrace.runtime.explain import format_bytes
from headrace.terminal import table_lines


@dataclass(frozen=True)
class Port:
    """An input or output of a graph."""

    tensor: str
    dtype: str
    shape: list[int | None] | None
    scale: float | list[float] | None = None
    zero_point: int | list[int] | None = None
    """If it is quantised, it stands for (integer - zero_point) * scale."""

    def __str__(self) -> str:
        text = f"{self.dtype}{format_dims(self.shape)}"
        return (
            text
            if self.scale is None
            else f"{text}, scale {self.scale}, zero point {self.zero_point}"
        )


@dataclass(frozen=True)
class Summary:
    """A graph's format, inputs, outputs, parameters and ops."""

    format: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    parameters: int
    """The elements of all variables, and of float or quantised constants that are no scalars."""
    parameter_bytes: int
    ops: dict[str, int]
    unsupported: dict[str, int]
    """The ops that loaded as opaque nodes."""
    control_flow: bool
    data_dependent_sizes: bool
    layers: list[LayerRow]
    """Those of a Keras or TF.js layers model, as it was loaded."""
    lambdas: dict[str, str]
    """The function of each Lambda layer as Python, as far as it was read."""

    def to_dict(self) -> dict[str, Any]:
        """Only a quantised port has a scale and a zero point."""
        record = asdict(self)
        for port in (*record["inputs"].values(), *record["outputs"].values()):
            if port["scale"] is None:
                del port["scale"], port["zero_point"]
        return record

    def __repr__(self) -> str:
        def counts(table: Mapping[str, int]) -> str:
            return ", ".join(f"{op} x{count}" for op, count in table.items()) or "none"

        def ports(table: Mapping[str, Port]) -> list[str]:
            return [f"  {name}: {x}" for name, x in table.items()]

        return printable_lines(
            [
                f"format: {self.format}",
                "inputs:",
                *ports(self.inputs),
                "outputs:",
                *ports(self.outputs),
                *(_layer_table(self.layers) if self.layers else ()),
                *["lambdas:"] * bool(self.lambdas),
                *(f"  {x}" for item in self.lambdas.items() for x in ": ".join(item).split("\n")),
                f"parameters: {self.parameters:,} ({format_bytes(self.parameter_bytes)})",
                f"ops: {counts(self.ops)}",
                f"unsupported ops: {counts(self.unsupported)}",
                f"control flow: {'yes' if self.control_flow else 'no'}",
                f"data-dependent sizes: {'yes' if self.data_dependent_sizes else 'no'}",
            ]
        )


def summarise(graph: Builder, provenance: Provenance) -> Summary:
    nodes = graph.nodes
    scales = {stated.scale for stated in graph.ir.metadata.quantization.values()}
    held = (node.outputs[0] for node in nodes if holds_parameters(node))
    weights = [x.type for x in held if x not in scales]
    ops = Counter(provenance.ops or Counter(node.kind for node in nodes))
    lacking = Counter(
        x.op.foreign_op for x in nodes if isinstance(x.op, Opaque) and not x.op.is_consequence
    )
    return Summary(
        format=provenance.format,
        inputs={name: _port(x) for name, x in graph.inputs.items()},
        outputs={name: _port(x) for name, x in graph.outputs.items()},
        parameters=sum(weight.static_count or 0 for weight in weights),
        parameter_bytes=sum((x.static_count or 0) * x.dtype.itemsize for x in weights),
        ops=dict(ops.most_common()),
        unsupported=dict(lacking.most_common()),
        control_flow=any(map(_is_control_flow, nodes)),
        layers=list(provenance.layers),
        lambdas=dict(provenance.lambdas),
        data_dependent_sizes=_has_data_dependent_sizes(nodes),
    )


def _layer_table(layers: list[LayerRow]) -> list[str]:
    rows = [("layer", "class", "output shape", "parameters")]
    for row in layers:
        shapes = ", ".join(map(format_dims, row.output_shapes))
        rows.append((row.name, row.kind, shapes, f"{row.parameters:,}"))
    return ["layers:", *(f"  {line}" for line in table_lines(rows, "<<<>"))]


def _port(x: Tensor) -> Port:
    port = Port(x.name, name_of(x.dtype), None if x.shape is None else list(x.shape))
    if (found := quantization_of(x)) is None:
        return port
    # By way of text, so that a float32 shows its shortest digits.
    scale, zero = found[0].astype(str).astype(float).squeeze(), found[1].squeeze()
    return replace(port, scale=scale.tolist(), zero_point=zero.tolist())


def _is_control_flow(node: Node) -> bool:
    """A branch on the training flag is none, since no plan holds it."""
    return bool(node.bodies) and not any(isinstance(x.producer.op, Training) for x in node.inputs)


def holds_parameters(node: Node) -> bool:
    if isinstance(node.op, Constant):
        (x,) = node.outputs
        return x.shape != () and (kind_of(x.dtype) in "fc" or _holds_levels(x))
    return isinstance(node.op, Variable) and node.op.storage.unset is None


def _holds_levels(x: Tensor) -> bool:
    """Whether integers are a quantised weight, by the file's word or by what reads them."""
    operands: dict[type, int] = {Dequantize: 1, MatMul: 2}  # the others are scales and zero points
    read = {y for node in x.readers for y in node.inputs[: operands.get(type(node.op), 0)]}
    return x in read or x in x.graph.ir.metadata.quantization


def _has_data_dependent_sizes(nodes: tuple[Node, ...]) -> bool:
    """Whether some size follows from the values of the inputs, not from their shapes alone."""
    from_shapes: set[Tensor] = set()  # tensors whose values follow from shapes and constants
    for node in nodes:
        computed = node.inputs and not node.bodies and from_shapes.issuperset(node.inputs)
        if computed or isinstance(node.op, Constant | ShapeOf):
            from_shapes.update(node.outputs)
        elif _has_new_sizes(node) and not _is_sized_by(node, from_shapes):
            return True
    return False


def _has_new_sizes(node: Node) -> bool:
    """Whether the node's outputs have unknown sizes that no tensor before it has."""

    def unknowns(tensors: Iterable[Tensor]) -> set[sizes.Atom]:
        known = (n for x in tensors for n in (*(x.type.dims or ()), *(x.type.contents or ())))
        return {a for a in sizes.atoms_in(n for n in known if n is not None) if not a.function}

    if not node.inputs or any(x.type.dims is None for x in node.inputs):
        return False
    branches = [unknowns(body.results) for body in node.bodies if not body.repeats]
    inherited = unknowns(node.inputs).union(set.intersection(*branches) if branches else ())
    return not unknowns(node.outputs) <= inherited


def _is_sized_by(node: Node, from_shapes: set[Tensor]) -> bool:
    operands = [x for index, x in enumerate(node.inputs) if index in node.op.size_operands]
    return bool(operands) and from_shapes.issuperset(operands)
