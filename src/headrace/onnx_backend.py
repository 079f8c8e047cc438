"""The standard `onnx.backend` interface. Pass this module wherever such a back end is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.errors import FeedError, UnsupportedError, extra
from headrace.formats.onnx import messages
from headrace.formats.onnx.read.model import import_model
from headrace.formats.onnx.read.standard import NEWEST, domain_of
from headrace.formats.onnx.read.tensors import TensorStore
from headrace.ir.dtypes import STRING
from headrace.ir.names import quoted
from headrace.model import Graph

with extra("onnx", "headrace.onnx_backend"):
    from onnx import ModelProto, NodeProto, TypeProto, defs, helper
    from onnx.backend import base

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """A loaded model. `graph` is what `hr.load` would give."""

    def __init__(self, graph: Graph, options: Mapping[str, Any]) -> None:
        self.graph = graph
        self._options = options

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a dict, or the inputs in order. The outputs can be read by place and by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self.graph.inputs):
                raise FeedError(
                    f"The model takes {quoted(self.graph.inputs) or 'no inputs'}, "
                    f"but was given {len(values)} values."
                )
            inputs = dict(zip(self.graph.inputs, values, strict=True))
        results = self.graph.run(inputs, **{**self._options, **options})
        names = list(self.graph.outputs)
        outputs = base.namedtupledict("Outputs", names)
        return outputs(*(_with_text(results[name]) for name in names))


def _with_text(value: Any) -> Any:
    """This interface has strings as `str`."""
    if isinstance(value, list):
        return [_with_text(item) for item in value]
    if value is None or value.dtype != STRING:
        return value
    return np.array([item.decode() for item in value.flat], object).reshape(value.shape)


class Backend(base.Backend):
    """The `onnx.backend` entry points."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **options: Any) -> bool:
        """Whether the outputs need only ops that headrace has."""
        try:
            cls.prepare(model, device, **options).graph.explain(backend="numpy")
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """The options are `custom`, as for `hr.load`, and those of `g.run`."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"The device must be 'CPU', not {device!r}.")
        graph, ours = Graph(), messages.ModelProto.FromString(model.SerializeToString())
        graph.ir.provenance = import_model(
            graph, ours, TensorStore(), options.pop("custom", None) or {}
        )
        return PreparedModel(graph, options)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the newest opset or that of `opset_version`."""
        feeds = inputs
        if not isinstance(inputs, Mapping):
            feeds = dict(zip(filter(None, node.input), inputs, strict=True))
        body = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        domain = domain_of(node.domain)
        newest = min(NEWEST.get(domain, 1), defs.onnx_opset_version())
        opset = helper.make_opsetid(domain, options.pop("opset_version", newest))
        return cls.prepare(helper.make_model(body, opset_imports=[opset]), device, **options).run(
            feeds
        )


def _type_of(value: Any) -> TypeProto:
    if isinstance(value, list):
        element = _type_of(value[0])
        element.tensor_type.ClearField("shape")
        return helper.make_sequence_type_proto(element)
    array = np.asarray(value)
    dtype = STRING if array.dtype.kind in "SUT" else array.dtype
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
