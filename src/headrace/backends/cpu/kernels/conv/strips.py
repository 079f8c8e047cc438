"""A window with the convolutions before and after it, done one row of the image at a time.

What passes between them is wide, and would not fit a cache. Here only the rows that one window
spans exist at once, in the thread's workspace.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.conv.window import Window
from headrace.backends.cpu.kernels.gemm.gemm import Gemm
from headrace.backends.cpu.kernels.kernel import Kernel, Scope
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, larger, smaller
from headrace.ir.dtypes import INT64, DType
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims


@immutable
class Strips(Kernel):
    """Fused conv, window and conv. Pointers: each stage's, of which those between are unused.

    Each product describes one row. A task takes a strip of an image's rows, and computes again the
    few that its first window shares with the strip above.
    """

    before: Gemm
    spacing: Dims  # of the first product's input, between images and between rows
    window: Window
    after: Gemm | None
    strips: Dim  # of each image
    work: Dim  # the cycles of all stages
    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        stages = self.before, self.window, self.after
        return [dtype for stage in stages if stage for dtype in stage.operands]

    @property
    def grid(self) -> Dims:
        return self.window.images, self.strips

    @property
    def cycles(self) -> Dim:
        return self.work

    def task(self, scope: Scope, image: Index, strip: Index) -> None:
        code, down = scope.code, self.window.down
        rows, span = scope(down.outputs), down.reach(1) + 1
        first, last = (rows * at // scope(self.strips) for at in (strip, strip + 1))
        line = scope(self.window.along.size) * scope(self.window.channels)
        ring, lines = scope.workspace(self.window.dtype), code.scratch(INT64, down.window)

        def held(y: Index) -> Pointer:
            return ring + (y - y // span * span) * line

        computed = code.variable(0)
        for row in code.range(first, last):
            top = row * down.stride - scope(down.padding)
            bottom = smaller(top + span, scope(down.size))
            for y in code.range(larger(computed.value, top), bottom):
                self._row_before(scope, image, y, held(y))
            computed.value = larger(bottom, 0)
            for tap in code.range(0, down.window):
                lines[tap] = held(larger(top + tap * down.dilation, 0)).address
            between = code.pointer((ring + span * line).address, self.window.epilogue.operands[0])
            self._rows_after(scope, image * rows + row, top, lines, between)

    def _row_before(self, scope: Scope, image: Index, y: Index, target: Pointer) -> None:
        left, right, *finishing = scope.pointers[: len(self.before.operands)]
        row = image * scope(self.window.down.size) + y
        length = scope(self.before.row_count) * scope(self.before.columns)
        _, *others = self.before.epilogue.moved(finishing, row * length)
        left += scope.offset((image, y), self.spacing)
        self.before.write_whole(scope.with_pointers([left, right, target, *others]))

    def _rows_after(
        self, scope: Scope, row: Index, top: Index, lines: Pointer, between: Pointer
    ) -> None:
        """`row` counts through all images. `lines` holds the address of each tap's input."""
        window, after, start = self.window, self.after, len(self.before.operands)
        pixels, end = scope(window.along.outputs), start + len(window.operands)
        split = end - len(window.epilogue.operands)
        output, *others = window.epilogue.moved(
            scope.pointers[split:end], row * pixels * scope(window.channels)
        )
        own = [*scope.pointers[start:split], between if after else output, *others]
        window.write_row(
            scope.with_pointers(own),
            top,
            lambda tap: scope.code.pointer(lines[tap], window.dtype),
            (0, scope(window.channels)),
            origin=0,
        )
        if after:
            _, right, *finishing = scope.pointers[end:]
            finishing = after.epilogue.moved(finishing, row * pixels * scope(after.columns))
            after.write_whole(scope.with_pointers([between, right, *finishing]))
