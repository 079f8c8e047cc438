"""Non-max suppression. Candidates leave a heap best first, so only as many are sorted as needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope
from headrace.backends.cpu.kernels.selection import Entry, Heap
from headrace.backends.cpu.llvm.code import Code, Pointer, Variable
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import BOOL, INT32, INT64, DType
from headrace.ir.sizes import Dim, maximum
from headrace.ir.types import Dims

BOX_FIELDS = 5


class _Box(NamedTuple):
    """One box, or one in each lane."""

    top: Value
    left: Value
    bottom: Value
    right: Value
    area: Value

    @staticmethod
    def at(corners: Pointer) -> _Box:
        """Any two opposite corners make a box."""
        y, x, other_y, other_x = (corners[i] for i in range(4))
        top, left = y.minimum(other_y), x.minimum(other_x)
        bottom, right = y.maximum(other_y), x.maximum(other_x)
        return _Box(top, left, bottom, right, (bottom - top) * (right - left))

    def overlap(self, other: _Box) -> Value:
        """Intersection over union."""
        height = (self.bottom.minimum(other.bottom) - self.top.maximum(other.top)).maximum(0)
        width = (self.right.minimum(other.right) - self.left.maximum(other.left)).maximum(0)
        shared = height * width
        return (shared > 0).select(shared / (self.area + other.area - shared), shared)


class _Kept:
    """The boxes that are kept so far, with a row of `room` elements for each field."""

    def __init__(self, code: Code, table: Pointer, room: Index) -> None:
        self._code, self._rows = code, [table + i * room for i in range(BOX_FIELDS)]
        self.count = code.variable(0)

    def get(self, at: Index, lanes: int = 1) -> _Box:
        return _Box(*((row + at).load(lanes) for row in self._rows))

    def add(self, box: _Box) -> None:
        for row, field in zip(self._rows, box, strict=True):
            row[self.count.value] = field
        self.count.value += 1

    def suppress(self, box: _Box, threshold: Value, kinds: tuple[Pointer, Value] | None) -> Value:
        """Whether one overlaps a box too much. `kinds` are their classes, and that of the box."""
        code = self._code
        found = code.variable(code.constant(False, BOOL))
        for at, lanes in code.tiles(self.count.value, code.target.lanes(box.area.dtype)):
            with code.when(~found.value):
                close = box.overlap(self.get(at, lanes)) > threshold
                if kinds:
                    close &= (kinds[0] + at).load(lanes).equals(kinds[1].cast(INT32))
                found.value = close.any()
        return found.value


class _Queue:
    """The positions of the scores above a limit, from the best down, and the first of equals first.

    The heap's root ranks lowest, so it holds scores and positions negated.
    """

    def __init__(self, heap: Heap, scores: Pointer, count: Index, least: Value) -> None:
        code = heap.code
        self._heap, self.size = heap, code.variable(0)
        for at in code.range(0, count):
            with code.when(scores[at] > least):
                heap.put(self.size.value, Entry(-scores[at], -code.value(at)))
                self.size.value += 1
        heap.arrange(self.size.value)

    def best(self, kept: Variable, most: Value) -> Iterator[tuple[Value, Value]]:
        """A loop over the score and the position at its head. The body drops or lowers that."""
        for _ in self._heap.code.repeat_while(lambda: (self.size.value > 0) & (kept.value < most)):
            value, position = self._heap.get(0)
            yield -value, -position

    def drop(self) -> None:
        self.size.value -= 1
        self._heap.sink(0, self._heap.get(self.size.value), self.size.value)

    def lower(self, score: Value, position: Value) -> None:
        self._heap.sink(0, Entry(-score, -position), self.size.value)


@immutable
class Suppress(Kernel):
    """Hard or soft NMS of one class.

    Pointers: the op's six inputs; scratch of BOX_FIELDS + 1 floats and two words for each box, and
    one more word, which gets the number kept; and the two outputs, with room for all boxes.
    """

    dtype: DType
    most_dtype: DType
    count: Dim

    @property
    def operands(self) -> Sequence[DType]:
        floats = self.dtype
        return floats, floats, self.most_dtype, *[floats] * 4, INT64, INT32, floats

    @property
    def cycles(self) -> Dim:
        return self.count * 40

    def task(self, scope: Scope, _: Index) -> None:
        code, count = scope.code, scope(self.count)
        boxes, scores, *limits, floats, words, positions, results = scope.pointers
        most, threshold, least, sigma = (x[0] for x in limits)
        code.fail_if((most < 0) | (sigma < 0) | ~((threshold >= 0) & (threshold <= 1)))
        queue = _Queue(Heap(code, floats, words + 1), scores, count, least)
        kept = _Kept(code, floats + count, count)
        met = words + 1 + count  # how many kept boxes have lowered each score
        met.clear(count)
        for queued, at in queue.best(kept.count, _count(most)):
            box, score = _Box.at(boxes + 4 * at), code.variable(queued)
            stays = code.variable(sigma > 0)
            with code.when(sigma > 0):
                for other in code.range(met[at], kept.count.value):
                    overlap = box.overlap(kept.get(other))
                    with code.when(~overlap.equals(0)):
                        decay = overlap * overlap * (sigma.like(-0.5) / sigma)
                        score.value *= decay.call("exp")
                met[at] = kept.count.value
                stays.value = score.value.equals(queued)
            with code.when(~(sigma > 0)):
                stays.value = ~kept.suppress(box, threshold, None)
            with code.when(stays.value):
                positions[kept.count.value], results[kept.count.value] = at, queued
                kept.add(box)
            with code.when(waits := (sigma > 0) & ~stays.value & (score.value > least)):
                queue.lower(score.value, at)
            with code.when(~waits):
                queue.drop()
        words[0] = kept.count.value


@immutable
class SuppressByClass(Kernel):
    """Hard NMS of all classes of each image in one pass.

    Pointers: the boxes, the scores, the most of a class and both thresholds; each image's scratch
    of `floats` and of `words`; and the op's three outputs.
    """

    dtype: DType
    each_dtype: DType
    batch: Dim
    count: Dim
    classes: Dim
    box_classes: Dim  # 1 where all classes share their boxes
    most: Dim
    floats: Dim  # one for each score, and BOX_FIELDS for each box that may be kept
    words: Dim  # one for each score, and one for each class

    @property
    def operands(self) -> Sequence[DType]:
        floats = self.dtype
        return floats, floats, self.each_dtype, *[floats] * 3, INT64, *[INT32] * 3

    @property
    def grid(self) -> Dims:
        return (maximum(self.batch, 1),)  # the limits are checked even without an image

    @property
    def cycles(self) -> Dim:
        return self.batch * self.count * self.classes * 10

    def task(self, scope: Scope, image: Index) -> None:
        code, (each, threshold) = scope.code, (x[0] for x in scope.pointers[2:4])
        code.fail_if((each < 0) | ~((threshold >= 0) & (threshold <= 1)))
        with code.when(image < scope(self.batch)):
            self._write_image(scope, image, _count(each), threshold)

    def _write_image(self, scope: Scope, image: Index, each: Value, threshold: Value) -> None:
        code, (boxes, scores, _, _, least, floats, words, places, kinds, counts) = (
            scope.code,
            scope.pointers,
        )
        classes, most = code.value(scope(self.classes)), code.value(scope(self.most))
        total, box_classes = scope(self.count) * classes, code.value(scope(self.box_classes))
        floats, words = floats + image * scope(self.floats), words + image * scope(self.words)
        places, kinds, taken = places + image * most, kinds + image * most, words + total
        taken.clear(classes)
        queue = _Queue(Heap(code, floats, words), scores + image * total, total, least[0])
        kept = _Kept(code, floats + total, most)
        for _, at in queue.best(kept.count, most):
            row = at // classes
            with code.when(taken[kind := at - row * classes] < each):
                own = (image * scope(self.count) + row) * box_classes + kind.minimum(
                    box_classes - 1
                )
                box = _Box.at(boxes + 4 * own)
                with code.when(~kept.suppress(box, threshold, (kinds, kind))):
                    places[kept.count.value], kinds[kept.count.value] = row, kind
                    taken[kind] += 1
                    kept.add(box)
            queue.drop()
        counts[image] = kept.count.value
        for rest in code.range(kept.count.value, most):
            places[rest], kinds[rest] = -1, 0


def _count(limit: Value) -> Value:
    """A limit that is not negative, as a word."""
    return (limit.minimum(2**62) if limit.dtype.itemsize == 8 else limit).cast(INT64)
