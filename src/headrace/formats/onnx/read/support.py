"""The ONNX ops that are read, and those of the standard that are not."""

from onnx import defs

from headrace.formats.onnx.read import standard
from headrace.formats.onnx.read.registry import CONVERTERS


def _name(schema: defs.OpSchema) -> str:
    return f"{schema.domain}.{schema.name}".lstrip(".")


_SCHEMAS = defs.get_all_schemas()

READ = {_name(schema): standard.definition_of for schema in _SCHEMAS if standard.is_defined(schema)}
READ |= {
    f"{domain}.{op}".lstrip("."): versions[max(versions)]  # type: ignore[misc]
    for (domain, op), versions in CONVERTERS.items()
}

LACKING = {"they have no converter": [_name(s) for s in _SCHEMAS if _name(s) not in READ]}
