"""What the readers of a tensor tell of its dtype, where the op that gives it is not known."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from headrace.errors import UnsupportedError
from headrace.formats.onnx.messages import NodeProto, TensorProto
from headrace.formats.onnx.read import standard
from headrace.formats.onnx.read.schemas import Formal
from headrace.formats.onnx.read.tensors import code_of
from headrace.ir.dtypes import BOOL, FLOAT32, INT32, INT64, STRING, DType

_LIKELY = (FLOAT32, INT64, INT32, BOOL, STRING)


class Readers:
    """The nodes of one body. `known` gives the dtype of a tensor that has one already."""

    def __init__(
        self,
        nodes: Sequence[NodeProto],
        opsets: Mapping[str, int],
        known: Callable[[str], DType | None],
    ) -> None:
        self._nodes, self._opsets, self._known = nodes, opsets, known

    @functools.cached_property
    def _by_name(self) -> Mapping[str, list[tuple[NodeProto, int]]]:
        readers = defaultdict(list)
        for node in self._nodes:
            for place, name in enumerate(node.input):
                readers[name].append((node, place))
        return readers

    def dtype_for(self, name: str, usual: DType) -> DType:
        """That of any tensor which the standard ties to this one, or else one that all admit."""
        candidates, seen, pending = [usual, *_LIKELY], {name, ""}, [name] if name else []
        while pending:
            for allowed, tied in self._constraints(pending.pop()):
                candidates = [x for x in candidates if _spelt(x) in allowed] or candidates
                for other in tied:
                    if other not in seen:
                        if (dtype := self._known(other)) is not None:
                            return dtype
                        seen.add(other)
                        pending.append(other)
        return candidates[0]

    def _constraints(self, name: str) -> Iterator[tuple[set[str], list[str]]]:
        """For each reader, the types that it takes there, and its tensors of the same type."""
        for node, place in self._by_name.get(name, ()):
            schema = None
            with contextlib.suppress(UnsupportedError):
                schema = standard.schema_of(node, self._opsets)
            if not schema or not schema.inputs or not schema.outputs:
                continue
            own = _formal(schema.inputs, place)
            sides = (node.input, schema.inputs), (node.output, schema.outputs)
            tied = [
                other
                for names, formals in sides
                for index, other in enumerate(names)
                if own.is_homogeneous and _formal(formals, index).type_str == own.type_str
            ]
            yield set(own.types), tied


def _formal(formals: Sequence[Formal], place: int) -> Formal:
    return formals[min(place, len(formals) - 1)]


def _spelt(dtype: DType) -> str:
    return f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})"
