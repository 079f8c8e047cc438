"""The state of lowering one plan: where each tensor lies, and which buffers are free."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from headrace.backends.cpu.kernels.alignment import Aligned
from headrace.backends.cpu.kernels.formula import Formula
from headrace.backends.cpu.kernels.kernel import Kernel, WrittenFor
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.lowering.general_kernels import KernelSharing
from headrace.backends.cpu.lowering.metering import Meters
from headrace.backends.cpu.lowering.places import (
    Buffer,
    InMemory,
    InPython,
    Place,
    fits_memory,
    sink_of,
    source_of,
)
from headrace.backends.cpu.strings.choosing import works_on_packed
from headrace.backends.cpu.vm.builder import Label, ProgramBuilder
from headrace.backends.cpu.vm.program import Exit, HeldValue, HostCall, SizesValue, Source
from headrace.compiler.plan import Plan, Step
from headrace.compiler.plan_ops import is_constant, weight_of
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


class _Before(NamedTuple):
    """The earlier state of only what a body changed, so that undoing it costs no more than it."""

    places: dict[Tensor, Place | None]
    users: dict[Buffer, int]


class Context:
    """The state of one lowering, with the buffer allocator that all lowering rules use."""

    def __init__(
        self,
        target: Target,
        plan: Plan,
        copied_variables: Container[VariableStorage],
        panels: Mapping[Weight, Weight],
        meters: Meters | None,
    ) -> None:
        self.target = self._own_target = target
        self.program = ProgramBuilder()
        self.meters = meters
        self.weights = plan.weights
        self.dying: frozenset[Tensor] = frozenset()  # what the current step is the last to read
        # For a formula that reads its numbers, those that have been compiled with them in place.
        self.variants: defaultdict[Formula, set[Formula]] = defaultdict(set)
        self.loop_ends: list[Label] = []
        self._sharing = KernelSharing(self.program)
        self._places: dict[Tensor, Place] = {}
        # The small and the large buffers that are free, in the order in which they were freed.
        self._free: tuple[dict[Buffer, None], ...] = {}, {}
        self._staging: Buffer | None = None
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
        self.panels = panels  # of the tables that a product has packed
        self.packed: dict[Weight, Weight] = {}  # the panels of each matrix, as far as it has come
        self.gathered: set[Weight] = set()  # the tables that could be read from such panels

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
        return self.program.weight(weight)

    def constant(self, value: Array) -> int:
        return self.computed(Constant(value))

    def computed(self, op: Op) -> int:
        """The slot that points to the result of an op without inputs."""
        return self.program.weight(self.weights.derive(op))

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

    def staging(self, count: Dim) -> int:
        """The same for a copy of a weight. Such copies would swell each free buffer in turn."""
        self._staging = self._staging or Buffer(self.program.slot(0, 0), 0, users=1)
        self.program.reserve(self._staging.slot, count)
        return self._staging.slot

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

    def launch(self, kernel: Kernel, *pointers: int, on_failure: Exit | None = None) -> None:
        kernel = self._sharing.chosen(kernel)
        if self.target is not self._own_target:
            kernel = WrittenFor(kernel, self.target, kernel.uses_workspace)
        self.program.launch(kernel, pointers, on_failure)

    def lower_for_layout(self, chosen: bool) -> None:
        """Whether the next steps are lowered for the level whose packed weights must serve."""
        self.target = (chosen and self._own_target.layout) or self._own_target

    def source(self, x: Tensor) -> Source:
        if is_constant(x):
            return HeldValue(self.program.weight(weight_of(x, self.weights)), is_weight=True)
        if x not in self._places:  # sizes that no kernel reads from memory
            slots = tuple(map(self.program.size, Checker().integers(x.type) or ()))
            return SizesValue(slots, tuple(size or 0 for size in x.shape or ()), x.dtype)
        return source_of(self.program, self._places[x], x.type)

    def host_call(self, step: Step) -> HostCall:
        """The side exit that runs a step's node on the host. The outputs must have places."""
        node, program = step.node, self.program
        inputs = tuple(map(self.source, node.inputs))
        needed = [*node.guards, *(n for x in step.outputs for n in x.type.dims or ())]
        at_hand = {n: program.size(n) for n in needed if program.is_bound(n)}
        outputs = tuple(sink_of(program, self._places[x], x.type, at_hand) for x in step.outputs)
        ranked = all(x.type.dims is not None or x.type.items for x in (*node.inputs, *node.outputs))
        decided = ranked and all(guard in at_hand for guard in node.guards)
        guards = tuple(at_hand[guard] for guard in node.guards) if decided else None
        places = (self._places[x] for x in self.dying if x in node.inputs and x in self._places)
        frees = tuple(place.key for place in places if isinstance(place, InPython))
        copies = any(x.type.items for x in step.outputs)  # the inputs' buffers will be reused
        packed = works_on_packed(node)
        return HostCall(node.label, node.op, inputs, outputs, guards, frees, copies, packed)

    @contextmanager
    def fallback(self, step: Step) -> Iterator[Exit]:
        """A side exit for kernels that may fail: NumPy then raises the error, or does the step."""
        with self.program.skipped_by(call := self.host_call(step)):
            yield call


def byte_count(type: TensorType) -> Dim:
    return type.count * type.dtype.itemsize


def _is_large(count: int) -> bool:
    """Small tensors keep out of large buffers, which would make the next large one need its own."""
    return count > 4096
