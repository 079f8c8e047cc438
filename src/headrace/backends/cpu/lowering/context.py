"""The state of lowering one plan: where each tensor lies, and which buffers are free."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.lowering.metering import Meters
from headrace.backends.cpu.lowering.places import (
    Buffer,
    InMemory,
    InPython,
    Place,
    Reader,
    fits_memory,
    reader,
    writer,
)
from headrace.backends.cpu.strings.choosing import packed_kernel
from headrace.backends.cpu.vm.memory import Frame, aligned_copy
from headrace.backends.cpu.vm.program import Handler, Label, Program
from headrace.backends.host import out_of_memory, run_checked, run_node
from headrace.compiler.passes.simplify import is_constant, weight_of
from headrace.compiler.plan import Plan, Step
from headrace.compiler.weights import Weight
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Read, Update

_NOMINAL_SIZE = 16  # what an unknown size counts as, when buffers are matched to tensors
_MAX_REALIGNED_BYTES = 1 << 18


@immutable
class Aligned(Op):
    """Copies a small weight to a cache line's start. A large one is not worth holding twice."""

    name = "aligned"

    def evaluate(self, x: Array) -> Array:
        if x.nbytes > _MAX_REALIGNED_BYTES or x.dtype.hasobject:  # raw memory holds no objects
            return x
        return aligned_copy(x)


class _Before(NamedTuple):
    """The earlier state of only what a body changed, so that undoing it costs no more than it."""

    places: dict[Tensor, Place | None]
    users: dict[Buffer, int]


class Context:
    def __init__(
        self,
        target: Target,
        plan: Plan,
        copied_variables: Container[VariableStorage],
        metered: bool,
    ) -> None:
        self.target = target
        self.program = Program()
        self.meters = Meters(self.program) if metered else None
        self.weights = plan.weights
        self.dying: frozenset[Tensor] = frozenset()  # what the current step is the last to read
        self.loop_ends: list[Label] = []
        self._places: dict[Tensor, Place] = {}
        self._weight_slots: dict[Weight, int] = {}
        # The small and the large buffers that are free, in the order in which they were freed.
        self._free: tuple[dict[Buffer, None], ...] = {}, {}
        self._before = _Before({}, {})
        # A variable is a buffer that is never free, whose users are itself and its readings.
        self.variables: dict[VariableStorage, InMemory] = {}
        for step in plan.body.walk():
            for op in (node.op for node in step.nodes if not step.fallback):
                if isinstance(op, Read | Update) and op.storage not in self.variables:
                    buffer = Buffer(self.program.slot(), 0, users=1)
                    self.variables[op.storage] = InMemory.filling(buffer)
        self.copied_variables = copied_variables  # those that are copied as they are read
        self.overwritten: set[VariableStorage] = set()  # those that should have been

    def place(self, x: Tensor) -> Place:
        return InMemory((self.prepared(x, Aligned()),)) if is_constant(x) else self._places[x]

    def memory(self, x: Tensor) -> InMemory:
        place = self.place(x)
        assert isinstance(place, InMemory)
        return place

    def pointer(self, x: Tensor) -> int:
        return self.memory(x).pointers[0]

    def prepared(self, x: Tensor, *ops: Op) -> int:
        """The slot that points to a known tensor, as some ops in turn lay it out."""
        weight = weight_of(x, self.weights)
        for op in ops:
            weight = self.weights.derive(op, [weight])
        return self._pointing_to(weight)

    def constant(self, value: Array) -> int:
        return self._pointing_to(self.weights.derive(Constant(value)))

    def _pointing_to(self, weight: Weight) -> int:
        if weight not in self._weight_slots:
            self._weight_slots[weight] = self.program.slot()
            self.program.weights[self._weight_slots[weight]] = weight
            self.program.weight_readers[weight] = self.program.node_label
        return self._weight_slots[weight]

    def moved(self, pointer: int, byte_offset: Dim) -> int:
        return (
            pointer
            if byte_offset == 0
            else self.program.sum(pointer, self.program.size(byte_offset))
        )

    def define(self, x: Tensor, place: Place) -> None:
        self._before.places.setdefault(x, self._places.get(x))
        self._places[x] = place
        self.hold(place.buffers)

    def release(self, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            if x in self._places:
                self._before.places.setdefault(x, self._places[x])
                self.drop(self._places.pop(x).buffers)

    def hold(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._before.users.setdefault(buffer, buffer.users)
            self._set_users(buffer, buffer.users + 1)

    def drop(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._before.users.setdefault(buffer, buffer.users)
            self._set_users(buffer, buffer.users - 1)

    def _set_users(self, buffer: Buffer, users: int) -> None:
        buffer.users, free = users, self._free[_is_large(buffer.nominal_bytes)]
        if users:
            free.pop(buffer, None)
        else:
            free[buffer] = None

    @contextmanager
    def alternative(self) -> Iterator[None]:
        """For a body that may not run: afterwards, places and buffers are as they were before."""
        outer, self._before = self._before, _Before({}, {})
        with self.program.nested():
            yield
        for x, place in self._before.places.items():
            if place is None:
                self._places.pop(x, None)
            else:
                self._places[x] = place
        for buffer, users in self._before.users.items():
            self._set_users(buffer, users)
        self._before = outer

    def take_buffer(self, count: Dim) -> Buffer:
        """A free buffer, held once: the last freed of about this size, as it is in cache."""
        wanted = sizes.evaluate(count, lambda _: _NOMINAL_SIZE)
        free = self._free[_is_large(wanted)]
        buffer = free.popitem()[0] if free else Buffer(self.program.slot(0, 0), wanted)
        buffer.nominal_bytes = max(buffer.nominal_bytes, wanted)
        self.hold([buffer])
        return buffer

    @contextmanager
    def temporary(self, count: Dim) -> Iterator[int]:
        """The pointer to some bytes that only the current step needs."""
        buffer = self.take_buffer(count)
        self.program.reserve(buffer.slot, count)
        yield buffer.slot
        self.drop([buffer])

    def blank_place(self, type: TensorType) -> Place:
        """A place of its own for such a value, held once, and not yet reserved."""
        if not fits_memory(type):
            return InPython(self.program.slot())
        counts = (1024, 1024) if type.items else (byte_count(type),)
        return InMemory.filling(*map(self.take_buffer, counts))

    def settle(self, x: Tensor, place: Place) -> None:
        """Gives x a place that is held once, and takes that hold over."""
        self.define(x, place)
        self.drop(place.buffers)

    def allocate(self, x: Tensor, overwritable: Iterable[Tensor] = ()) -> int:
        """The pointer to memory for a step's output: that of a dying input if allowed, else new."""
        for old in overwritable:
            place = self.memory(old)
            same_size = old.type.dims == x.type.dims and old.dtype.itemsize == x.dtype.itemsize
            if same_size and old in self.dying and place.is_sole_user:
                self.define(x, place)
                return place.pointers[0]
        self.settle(x, self.blank_place(x.type))
        self.program.reserve(self.pointer(x), byte_count(x.type))
        return self.pointer(x)

    def overwrite(self, storage: VariableStorage, in_step: Iterable[Tensor] = ()) -> int:
        """The pointer to a variable that a step changes, each element after reading `in_step`'s."""
        place, self.program.assigns = self.variables[storage], True
        spent = sum(x in self.dying and self._places.get(x) == place for x in in_step)
        if place.buffers[0].users > 1 + spent:
            self.overwritten.add(storage)
        return place.pointers[0]

    def launch(self, kernel: Kernel, *pointers: int, on_failure: Handler | None = None) -> None:
        self.program.launch(kernel, pointers, on_failure)

    def readers(self, tensors: Iterable[Tensor]) -> list[Reader]:
        return [self._reader(x) for x in tensors]

    def _reader(self, x: Tensor) -> Reader:
        if is_constant(x):
            slot = self._pointing_to(weight_of(x, self.weights))
            return lambda frame: frame.weights[slot]
        if x not in self._places:  # sizes that no kernel reads from memory
            slots = [self.program.size(size) for size in Checker().integers(x.type) or ()]
            dtype, shape = x.dtype, [size or 0 for size in x.shape or ()]
            return lambda frame: np.array([frame.slots[n] for n in slots], dtype).reshape(shape)
        return reader(self.program, self._places[x], x.type)

    def in_numpy(self, step: Step, inputs: Sequence[Reader]) -> Callable[[Frame], None]:
        """Runs a step's node by its NumPy kernel. The outputs must have places."""
        node, kernel = step.node, packed_kernel(step.node)
        needed = [*node.guards, *(n for x in step.outputs for n in x.type.dims or ())]
        at_hand = {n: self.program.size(n) for n in needed if self.program.is_bound(n)}
        outputs = [writer(self.program, self._places[x], x.type, at_hand) for x in step.outputs]
        ranked = all(x.type.dims is not None or x.type.items for x in (*node.inputs, *node.outputs))
        decided = ranked and all(guard in at_hand for guard in node.guards)
        guards = [at_hand[guard] for guard in node.guards] if decided else []
        places = (self._places[x] for x in self.dying if x in node.inputs and x in self._places)
        spent = [place.key for place in places if isinstance(place, InPython)]
        keeps_inputs = any(x.type.items for x in step.outputs)  # their buffers will be reused

        def run(frame: Frame) -> None:
            values = [read(frame) for read in inputs]
            if keeps_inputs:
                values = [x.copy() if isinstance(x, np.ndarray) else x for x in values]
            passed = decided and not any(map(frame.slots.__getitem__, guards))
            results = (run_checked if passed else run_node)(node, values, kernel)
            try:
                for write, result in zip(outputs, results, strict=True):
                    write(frame, result)
            except MemoryError as error:
                raise out_of_memory(node, error) from None
            for key in spent:
                del frame.held[key]

        return run

    @contextmanager
    def rescued(self, step: Step, inputs: Sequence[Reader]) -> Iterator[Handler]:
        """For kernels that may refuse their values: NumPy raises the error, or does the step."""
        run = self.in_numpy(step, inputs)
        done = Label()

        def rescue(frame: Frame) -> int:
            run(frame)
            return done.position

        with self.program.nested():  # a rescue skips what is computed in here
            yield rescue
        self.program.place(done)


def byte_count(type: TensorType) -> Dim:
    return type.count * type.dtype.itemsize


def _is_large(count: int) -> bool:
    """Small tensors keep out of large buffers, which would make the next large one need its own."""
    return count > 4096
