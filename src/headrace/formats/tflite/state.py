"""What lasts from run to run: resource variables, and the states of the fused recurrent ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from headrace.errors import UnsupportedError
from headrace.formats.tflite.container import Model, Operator
from headrace.formats.tflite.tensors import TensorDef
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import Array
from headrace.ir.nodes import Block
from headrace.ir.provenance import Place
from headrace.ops.control.effects import Assert
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.tables import WriteTable
from headrace.ops.state.variables import Update, Variable, storage_of

if TYPE_CHECKING:
    from headrace.formats.tflite.importer import Scope

Key: TypeAlias = tuple[str, str]  # of a resource variable: its container and its shared name


@dataclass
class Resources:
    """A model's resource variables, which all its subgraphs share."""

    contents: Mapping[Key, TensorDef]  # a tensor that is assigned to each, or read from it
    storages: dict[Key, VariableStorage] = field(default_factory=dict)
    variables: dict[Key, Tensor] = field(default_factory=dict)
    places: dict[VariableStorage, Place] = field(default_factory=dict)  # of their first values
    refusal: str | None = None  # why the subgraph that initialises them could not be run

    @staticmethod
    def of(model: Model) -> Resources:
        """A handle has no type, so that is taken from the ops that use it."""
        keys: dict[TensorDef | None, Key] = {}
        contents: dict[Key, TensorDef] = {}
        for operator in model.operators():
            if operator.op == "VAR_HANDLE":
                keys |= dict.fromkeys(operator.outputs, key_of(operator))
            elif operator.op in ("ASSIGN_VARIABLE", "READ_VARIABLE") and operator.inputs:
                held = next(filter(None, (*operator.inputs[1:], *operator.outputs)), None)
                if held and operator.inputs[0] in keys:
                    contents.setdefault(keys[operator.inputs[0]], held)
        return Resources(contents)

    def require_initialised(self) -> None:
        if self.refusal:
            raise UnsupportedError(self.refusal)


def key_of(handle: Operator) -> Key:
    return str(handle.options.get("container", "")), str(handle.options.get("shared_name", ""))


def resource_variable(scope: Scope, handle: Operator) -> Tensor:
    """The graph's one variable for a handle, under its shared name."""
    resources, key, ir = scope.library.resources, key_of(handle), scope.graph.ir
    resources.require_initialised()
    if (known := resources.variables.get(key)) is not None and ir.lookup(known.name) is known:
        return known
    if (content := resources.contents.get(key)) is None:
        raise UnsupportedError("no op reads its variable or assigns to it.")
    name = key[1] or "variable"
    if key not in resources.storages:
        blank = frozen(scope.library.weights.zeros(content))
        resources.storages[key] = VariableStorage(blank, trainable=False, unset=name)
    with ir.names.under(""):
        variable = ir.source(Variable(resources.storages[key]), ir.names.generated(name))
    resources.variables[key] = variable
    return variable


def add_state(scope: Scope, tensor: TensorDef, first: Array) -> Tensor:
    """The variable for a tensor that a fused recurrent op changes in place."""
    first = frozen(first)
    variable = scope.add_source(tensor, Variable(VariableStorage(first, trainable=False)))
    mark_as_state(scope.graph, variable, first)
    return variable


def mark_as_state(graph: Builder, variable: Tensor, first: Array) -> None:
    """So that `hr.layers.reset_states` gives it this value."""
    metadata = graph.ir.metadata
    metadata.states[variable] = variable.name
    storage_of(variable).settings["role"] = "state"
    if first.any():
        with graph.ir.names.under(f"{variable.name}/"):
            metadata.first_states[variable] = graph.ir.source(Constant(first), None)


def writes_among(nodes: Sequence[Node], block: Block[Tensor]) -> list[Node]:
    """Of the nodes that one operator became, those in its own block that change a resource."""
    if not any(isinstance(node.op, Update | WriteTable) for node in nodes):
        return []
    return [n for n in nodes if n.block is block and n.has_effect and not isinstance(n.op, Assert)]
