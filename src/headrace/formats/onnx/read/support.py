"""The ONNX ops that are read, and those of the standard that are not."""

import headrace.formats.onnx.read.ops.rare  # noqa: F401
from headrace.formats.onnx.read import schemas, standard
from headrace.formats.onnx.read.registry import CONVERTERS


def _name(schema: schemas.Schema) -> str:
    return f"{schema.domain}.{schema.name}".lstrip(".")


_SCHEMAS = schemas.tabled().newest()

READ = {_name(schema): standard.definition_of for schema in _SCHEMAS if schema.is_defined}
READ |= {
    f"{domain}.{op}".lstrip("."): versions[max(versions)]  # type: ignore[misc]
    for (domain, op), versions in CONVERTERS.items()
}

LACKING = {"they have no converter": [_name(s) for s in _SCHEMAS if _name(s) not in READ]}
