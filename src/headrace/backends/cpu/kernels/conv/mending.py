"""The direct sum of a transposed convolution, for the results that a faster way left as NaN."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.conv.window import Axis
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, horizontal_reduce
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import FLOAT64, DType
from headrace.ir.sizes import Dim, ceil_divide
from headrace.ir.types import Dims

_TASK_ELEMENTS = 8192


@immutable
class MendNaN(Kernel):
    """A copy, maybe in place, that sums each NaN anew. Pointers: x, the output, dy, the filter."""

    dtype: DType
    count: Dim
    dims: Dims  # of x, with its channels as groups and the channels of each
    axes: tuple[Axis, ...]
    outputs: Dim  # of a group

    @property
    def operands(self) -> Sequence[DType]:
        return (self.dtype,) * 4

    @property
    def grid(self) -> Dims:
        return (ceil_divide(self.count, _TASK_ELEMENTS),)

    @property
    def cycles(self) -> Dim:
        return self.count // 8

    def task(self, scope: Scope, block: Index) -> None:
        code, (source, output, _, _) = scope.code, scope.pointers
        first, count = scope.block(block, _TASK_ELEMENTS, self.count)
        for at, lanes in scope.tiles(first, count, code.target.lanes(self.dtype), self.count):
            (output + at).store(x := (source + at).load(lanes))
            with code.when((~x.equals(x)).any(), rarely=True):
                for each in code.range(at, at + lanes):
                    with code.when(~output[each].equals(output[each])):
                        output[each] = self._sum(scope, each)

    def _sum(self, scope: Scope, position: Index) -> Value:
        code, (_, _, dy, filter), outputs = scope.code, scope.pointers, scope(self.outputs)
        pixel, *place, group, channel = scope.unravel(position, self.dims)
        groups, channels = map(scope, self.dims[-2:])
        total = code.variable(code.constant(0, FLOAT64))
        windows = [axis.window for axis in self.axes]
        for taps in code.nest(windows):
            row, counts = code.value(pixel), total.value.equals(total.value)  # a NaN stays one
            for axis, at, tap in zip(self.axes, place, taps, strict=True):
                start = code.value(at + scope(axis.padding) - tap * axis.dilation)
                source = start // axis.stride
                counts &= (start >= 0) & start.equals(source * axis.stride)
                counts &= source < scope(axis.outputs)
                row = row * scope(axis.outputs) + source
            with code.when(counts):
                terms = dy + (row * groups + group) * outputs
                tap = scope.ravel(taps, windows)
                weights = filter + ((tap * channels + channel) * groups + group) * outputs
                for at, lanes in code.tiles(outputs, code.target.lanes(self.dtype)):
                    products = (terms + at).load(lanes) * (weights + at).load(lanes)
                    total.value += horizontal_reduce(products, operator.add).cast(FLOAT64)
        return total.value
