"""Registers the converters of TFLite's ops. An input that an operator leaves out is None.

A converter works on real numbers unless it asks for `levels`: its quantised inputs are dequantised,
and its results are quantised where the file's tensors are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace.errors import UnsupportedError
from headrace.formats.common import registry
from headrace.formats.common.custom import plain_attributes
from headrace.formats.common.deferring import deferred_op, if_it_can_wait
from headrace.formats.common.opaque import Attempt
from headrace.formats.common.registry import require
from headrace.formats.dataflow.definitions import NodeDef, Unreadable
from headrace.formats.dataflow.scope import Library, convert_alone, convert_node
from headrace.formats.tflite.container import Operator
from headrace.functional.quantization import dequantize, quantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType
from headrace.ir.metadata import Quantization
from headrace.ir.types import TensorType

if TYPE_CHECKING:
    from headrace.formats.tflite.importer import Scope

Built: TypeAlias = Tensor | Sequence[Tensor]
Scaling: TypeAlias = Quantization[Tensor]


@dataclass
class Site(registry.Site):
    scope: Scope
    operator: Operator
    targets: Sequence[Scaling | None]  # how each output is quantised

    def dtype(self, output: int = 0) -> DType:
        return self.operator.outputs[output].dtype

    def integers(self, x: Tensor) -> tuple[int, ...] | None:
        """The elements of an input, if it is a constant. Feeding it will then be refused."""
        value = self.known(x)
        require(value is None or value.dtype.kind in "iu", f"{x.type} in place of integers")
        return None if value is None else tuple(int(item) for item in value.flat)

    def scaling(self, x: Tensor) -> Scaling | None:
        """How an input is quantised."""
        return self.graph.ir.metadata.quantization.get(x)

    def real(self, x: Tensor) -> Tensor:
        """The numbers that an input stands for."""
        scaling = self.scaling(x)
        return x if scaling is None else dequantize(x, *scaling)

    def stored(self, y: Tensor, output: int = 0) -> Tensor:
        """Real numbers, as an output of the operator holds them."""
        target = self.targets[output]
        if target is None or y.dtype.kind != "f":
            return y
        return quantize(y, *target, self.operator.outputs[output].bits)

    def tensorflow(self, op: str, /, *inputs: Tensor, **attributes: Any) -> Sequence[Tensor]:
        """The results of one of TensorFlow's ops, which may wait for the ranks of its inputs."""
        library, node = self.scope.library.tensorflow, NodeDef("node", op, attributes=attributes)
        with Attempt(self.graph) as attempt:
            outputs, baked = convert_node(library, self.graph, node, inputs)
            self.baked += baked
            return outputs
        types = tuple(TensorType(tensor.dtype, None) for tensor in self.operator.outputs)
        convert = functools.partial(convert_alone, Library(library.format, library.converters, {}))
        plain, reason = plain_attributes(attributes, Unreadable), str(attempt.reason)
        deferred = deferred_op(library.format, op, plain, types, convert)
        if not types or not (waiting := if_it_can_wait(deferred, inputs, reason)):
            raise UnsupportedError(reason)
        return self.graph.ir.apply(waiting, inputs)


@dataclass
class Converter(registry.Converter):
    levels: bool = False
    read_options: Callable[[bytes], Mapping[str, Any]] | None = None

    def __call__(self, site: Site, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        options = site.operator.options
        if self.read_options:
            options = self.read_options(site.operator.custom_options or b"")
        if not self.levels:  # wider integers are indices, whatever the file notes of them
            inputs = [x if x is None or x.dtype.itemsize > 2 else site.real(x) for x in inputs]
        built: Built = self.apply(site, inputs, options)
        outputs = [built] if isinstance(built, Tensor) else built
        count = len(site.targets)
        require(len(outputs) >= count, f"having {count} outputs")
        return [y if self.levels else site.stored(y, i) for i, y in enumerate(outputs[:count])]


BUILT_IN: dict[str, Converter] = {}
CUSTOM: dict[str, Converter] = {}

F = TypeVar("F", bound=Callable[..., Built])


def converts(
    *ops: str,
    ignoring: Sequence[str] = (),
    levels: bool = False,
    custom: Callable[[bytes], Mapping[str, Any]] | None = None,
) -> Callable[[F], F]:
    """Registers a converter.

    `ignoring` names options that do not change the result; any other unknown one is refused.
    With `levels` it takes and gives the file's integers. `custom` reads a custom op's options.
    """

    def register(function: F) -> F:
        converter = Converter(function, frozenset(ignoring), levels, custom)
        (CUSTOM if custom else BUILT_IN).update(dict.fromkeys(ops, converter))
        return function

    return register
