"""How ONNX states the moves and the padding of a sliding window."""

from __future__ import annotations

from dataclasses import dataclass, replace

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ops.operands import Ints, shape
from headrace.functional.array import maths
from headrace.functional.array.manipulation import pad, size_operand, stack
from headrace.functional.tensor import Tensor
from headrace.ir.op import Checker
from headrace.ops.conv.window import WindowAttributes


@dataclass(frozen=True)
class Window:
    """`lower` says that where "same" padding is uneven, the start gets more."""

    sizes: tuple[int, ...]
    sliding: WindowAttributes
    lower: bool = False

    @staticmethod
    def of(sizes: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> Window:
        rank, same = len(sizes), auto_pad in ("SAME_UPPER", "SAME_LOWER")
        require(same or auto_pad in ("NOTSET", "VALID", ""), f"the auto_pad '{auto_pad}'")
        steps, gaps = tuple(strides) or (1,) * rank, tuple(dilations) or (1,) * rank
        pads = (0,) * 2 * rank if auto_pad == "VALID" or not pads else pads
        fits = rank == len(steps) == len(gaps) == len(pads) / 2 and min(*sizes, *steps, *gaps) > 0
        stated = f"strides {list(steps)}, dilations {list(gaps)} and pads {list(pads)}"
        require(fits and min(pads) >= 0, f"a window of {list(sizes)} with {stated}")
        pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
        sliding = WindowAttributes(steps, gaps, "same" if same else pairs)
        return Window(tuple(sizes), sliding, auto_pad == "SAME_LOWER")

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def extents(self) -> list[int]:
        return [
            (n - 1) * gap + 1 for n, gap in zip(self.sizes, self.sliding.dilations, strict=True)
        ]

    def with_padding(self, pairs: list[tuple[int, int]]) -> Window:
        return Window(self.sizes, replace(self.sliding, padding=tuple(pairs)))

    def settled(self, x: Tensor) -> Window:
        """With numbers for "same", where the sizes of x, channels last, allow it."""
        space = Checker().rank(x.type, self.rank + 2)[1:-1]
        widths = self.sliding.widths(space, self.sizes)
        pairs = [(a, b) for a, b in widths if isinstance(a, int) and isinstance(b, int)]
        if len(pairs) < self.rank:
            return self
        return self.with_padding([(b, a) if self.lower else (a, b) for a, b in pairs])

    def padded(self, x: Tensor, fill: Tensor | float = 0) -> tuple[Tensor, Window]:
        """x, channels last, with the padding written out, and the window that then has none."""
        bare = self.with_padding([(0, 0)] * self.rank)
        if self.sliding.padding != "same":
            widths = [(0, 0), *self.sliding.padding, (0, 0)]
            return (x if self == bare else pad(x, widths, value=fill)), bare
        rows = [size_operand(x.graph, [0, 0])] * (self.rank + 2)
        for i, (stride, extent) in enumerate(zip(self.sliding.strides, self.extents, strict=True)):
            size = shape(x)[i + 1]
            total = maths.maximum((size - 1) // stride * stride + extent - size, 0)
            halves = [total // 2, total - total // 2]
            rows[i + 1] = stack(halves[::-1] if self.lower else halves)
        return pad(x, stack(rows), value=fill), bare
