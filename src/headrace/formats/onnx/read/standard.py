"""What an op means in a model's opset: a converter, or the standard's own definition."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx import FunctionProto, NodeProto, OperatorSetIdProto, TypeProto, defs, helper

import headrace.formats.onnx.read.contrib
import headrace.formats.onnx.read.ml
import headrace.formats.onnx.read.ops  # noqa: F401 (they register the converters)
from headrace.errors import UnsupportedError
from headrace.formats.onnx.read.registry import CONVERTERS, Converter, Site
from headrace.formats.onnx.read.tensors import code_of
from headrace.formats.onnx.read.values import Narrow, Value, tensor_of

Schema: TypeAlias = Any  # a defs.OpSchema, whose stubs leave out its functions

OLDEST = 7
# The last opset of each domain that the converters were written for.
NEWEST = {"": 29, "ai.onnx.ml": 5}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(opset.domain): opset.version for opset in imports}


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    """The version of a standard op that these opsets select. None for an op of no standard."""
    domain = domain_of(node.domain)
    if not defs.has(node.op_type, domain):
        return None
    if domain not in opsets:
        raise UnsupportedError(f"the model states no opset for the domain '{domain}'.")
    opset, last = opsets[domain], defs.C.schema_version_map()[domain][1]
    if opset > last:
        raise UnsupportedError(
            f"opset {opset} may have changed it, and the installed onnx package ends at {last}."
        )
    if (domain, node.op_type) == ("", "LayerNormalization"):
        opset = max(opset, 17)  # ONNX Runtime wrote it before the standard took it over
    if not defs.has(node.op_type, opset, domain):
        raise UnsupportedError(f"opset {opset} does not have this op.")
    schema = defs.get_schema(node.op_type, opset, domain)
    outdated = domain == "" and opset < OLDEST
    if outdated and defs.get_schema(node.op_type, OLDEST).since_version != schema.since_version:
        raise UnsupportedError(
            f"opset {opset} is older than {OLDEST}; onnx.version_converter brings a model up."
        )
    return schema


def converter_for(schema: defs.OpSchema) -> Converter | None:
    """None if the standard's definition is to be used, or if the op is lacking altogether."""
    versions = CONVERTERS.get((schema.domain, schema.name), {})
    fitting = [since for since in versions if since <= schema.since_version]
    if fitting and schema.since_version <= NEWEST[schema.domain]:
        return versions[max(fitting)]
    if versions and not is_defined(schema):
        raise UnsupportedError(f"version {schema.since_version} of this op is not supported.")
    return None


def definition_of(
    schema: Schema, site: Site, inputs: Sequence[Value | None]
) -> FunctionProto | None:
    """The function by which the standard defines this node, with its attributes' defaults."""
    if not is_defined(schema):
        return None
    if schema.has_function:
        written = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        node = NodeProto(op_type=schema.name, input=site.node.input, output=site.node.output)
        for name, attribute in site.attributes.items():
            node.attribute.append(attribute)
            node.attribute[-1].name = name
        written = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [_type_of(x).SerializeToString() for x in inputs],
        )
    function = FunctionProto.FromString(written)
    if not function.node:
        raise UnsupportedError("the standard does not define it for these inputs and attributes.")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def is_defined(schema: Schema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def _type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    x = tensor_of(value)
    code = value.code if isinstance(value, Narrow) else code_of(x.dtype)
    type = helper.make_tensor_type_proto(code, x.shape)
    return helper.make_sequence_type_proto(type) if x.type.items else type
