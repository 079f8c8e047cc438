"""What an op means in a model's opset: a converter, or the standard's own definition."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace.errors import UnsupportedError, extra
from headrace.formats.onnx.messages import FunctionProto, NodeProto, OperatorSetIdProto, TypeProto
from headrace.formats.onnx.read import schemas
from headrace.formats.onnx.read.ops import USUAL
from headrace.formats.onnx.read.registry import CONVERTERS, Converter, Site
from headrace.formats.onnx.read.schemas import Schema
from headrace.formats.onnx.read.tensors import code_of
from headrace.formats.onnx.read.values import Narrow, Value, tensor_of

OLDEST = 7
# The last opset of each domain that the converters were written for.
NEWEST = {"": 29, "ai.onnx.ml": 5}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(opset.domain): opset.version for opset in imports}


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> Schema | None:
    """The version of a standard op that these opsets select. None for an op of no standard."""
    domain, name, known = domain_of(node.domain), node.op_type, schemas.tabled()
    if domain in known.last and opsets.get(domain, 0) > known.last[domain]:
        known = schemas.installed()
    if name not in known.ops.get(domain, ()):
        return None
    if domain not in opsets:
        raise UnsupportedError(f"the model states no opset for the domain '{domain}'.")
    opset, last = opsets[domain], known.last[domain]
    if opset > last:
        raise UnsupportedError(
            f"opset {opset} may have changed it, and the installed onnx package ends at {last}."
        )
    if (domain, name) == ("", "LayerNormalization"):
        opset = max(opset, 17)  # ONNX Runtime wrote it before the standard took it over
    if (schema := known.at(domain, name, opset)) is None:
        raise UnsupportedError(f"opset {opset} does not have this op.")
    if domain == "" and opset < OLDEST and known.at(domain, name, OLDEST) != schema:
        raise UnsupportedError(
            f"opset {opset} is older than {OLDEST}; onnx.version_converter brings a model up."
        )
    return schema


def converter_for(schema: Schema) -> Converter | None:
    """None if the standard's definition is to be used, or if the op is lacking altogether."""
    if (key := (schema.domain, schema.name)) not in USUAL:
        importlib.import_module("headrace.formats.onnx.read.ops.rare")
    versions = CONVERTERS.get(key, {})
    fitting = [since for since in versions if since <= schema.since_version]
    if fitting and schema.since_version <= NEWEST[schema.domain]:
        return versions[max(fitting)]
    if versions and not schema.is_defined:
        raise UnsupportedError(f"version {schema.since_version} of this op is not supported.")
    return None


def definition_of(
    schema: Schema, site: Site, inputs: Sequence[Value | None]
) -> FunctionProto | None:
    """The function by which the standard defines this node, with its attributes' defaults."""
    if not schema.is_defined:
        return None
    own = _installed(schema)
    if own.has_function:
        written = own.get_function_with_opset_version(max(own.function_opset_versions))
    else:
        node = NodeProto(op_type=schema.name, input=site.node.input, output=site.node.output)
        for name, attribute in site.attributes.items():
            node.attribute.append(attribute)
            node.attribute[-1].name = name
        written = own.get_context_dependent_function_with_opset_version(
            max(own.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [_type_of(x).SerializeToString() for x in inputs],
        )
    function = FunctionProto.FromString(written)
    if not function.node:
        raise UnsupportedError("the standard does not define it for these inputs and attributes.")
    for default in (attribute.default_value for attribute in own.attributes.values()):
        if default.name:
            function.attribute_proto.add().ParseFromString(default.SerializeToString())
    return function


def _installed(schema: Schema) -> Any:
    """The `onnx` package's own schema, which has the definition."""
    with extra("onnx", "The standard's definition of this op"):
        from onnx import defs

    key = schema.name, schema.since_version, schema.domain
    own: Any = defs.get_schema(*key) if defs.has(*key) else None  # its stubs lack the functions
    is_same = own is not None and own.since_version == schema.since_version
    if not (is_same and (own.has_function or own.has_context_dependent_function)):
        raise UnsupportedError("the installed onnx package lacks its definition. Upgrade that.")
    return own


def _type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    x = tensor_of(value)
    code = value.code if isinstance(value, Narrow) else code_of(x.dtype)
    shape = None if x.shape is None else {"dim": [{"dim_value": size} for size in x.shape]}
    type = {"tensor_type": {"elem_type": code, "shape": shape}}
    return TypeProto(**({"sequence_type": {"elem_type": type}} if x.type.items else type))
