"""The listener interface, its events, and the listeners that watch nodes."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, TextIO

import numpy as np

from headrace.errors import GraphError, Stopped, printable
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import kind_of, name_of
from headrace.ir.types import format_dims


@dataclass(frozen=True)
class NodeEvent:
    """What a listener receives when a node starts or ends.

    Its arrays are read-only, and you may keep them.

    Attributes:
        node: The node that starts or ends.
        inputs: The values of its inputs.
        outputs: The values of its outputs, which are empty at the start. A result of a branch or
            a loop is None if the run does not need it.
        loops: A (name, iteration) pair for each loop around the node, outermost first.
        live_tensors: The number of fed and computed tensors that the run holds, without weights.
        live_bytes: The size of those tensors.
    """

    node: Node
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    loops: tuple[tuple[str, int], ...]
    live_tensors: int
    live_bytes: int

    def stop(self, reason: str = "") -> NoReturn:
        """Stops the run, which then raises `hr.Stopped`."""
        raise Stopped(f"A listener stopped the run at '{self.node.name}'. {reason}".strip())


@dataclass
class Event:
    """What a listener receives at each stage of a fit, an evaluation or a prediction.

    Attributes:
        task: "fit", "evaluate" or "predict".
        graph: The graph that is running.
        epoch: The epoch's number. It starts at 1, continues across fits with the same optimiser,
            and is 0 before the first epoch.
        step: The number of completed batches, which continues across fits in the same way.
        scores: The scores, named as in the history. After a step they are that batch's losses, and
            otherwise the epoch's scores. Held-out scores are None after an epoch without
            validation.
        values: After a step, the values that the listeners' `tensors` had in its forward pass.
        notes: A list of lines. A fit that shows its progress prints any that you append.
    """

    task: Literal["fit", "evaluate", "predict"]
    graph: Any
    epoch: int
    step: int
    scores: Mapping[str, Any]
    values: Mapping[str | Tensor, Any]
    stopped: bool = False
    maximized: frozenset[str] = frozenset()  # the scores that are better when higher
    notes: list[str] = field(default_factory=list)

    def stop(self) -> None:
        """Stops the task after this event. The call then returns its results so far."""
        self.stopped = True


class Listener:
    """The base class of callbacks for fits, evaluations, predictions and runs.

    Override the methods that you need. If you override `on_node_start` or `on_node_end`, the graph
    runs node by node on the NumPy back end.

    Attributes:
        tensors: Tensors or names that each step must also fetch, for `Event.values`.

    Example:
        >>> class Report(hr.listeners.Listener):
        ...     def on_step(self, event):
        ...         print("batch", event.step)
        >>> g, data = hr.load("examples/digits/digits.pb"), {"image": np.zeros((4, 8, 8, 1))}
        >>> outputs = hr.predict(g, data, batch_size=2, listeners=[Report()])
        batch 1
        batch 2
    """

    tensors: Sequence[str | Tensor] = ()

    def on_start(self, event: Event) -> None:
        """Called before the first batch of a fit, an evaluation or a prediction."""

    def on_step(self, event: Event) -> None:
        """Called after each batch."""

    def on_validation(self, event: Event) -> None:
        """Called when a fit has scored its held-out data, before `on_epoch`."""

    def on_epoch(self, event: Event) -> None:
        """Called after each whole epoch of a fit."""

    def on_end(self, event: Event) -> None:
        """Called last, also after a stop, but not after an exception."""

    def on_node_start(self, event: NodeEvent) -> None:
        """Called before a node runs."""

    def on_node_end(self, event: NodeEvent) -> None:
        """Called after a node has run, while its inputs are still held."""


def require_listeners(listeners: Iterable[object]) -> None:
    for listener in listeners:
        if not isinstance(listener, Listener):
            raise GraphError(f"{listener!r} is not a listener. Subclass hr.listeners.Listener.")


class MemoryProbe(Listener):
    """A listener that measures the tensors that a run holds after each node.

    Attributes:
        most_tensors: The largest number of live tensors.
        fewest_tensors: The smallest number of live tensors.
        peak_bytes: The largest total size of the live tensors. Weights do not count.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [None])
        >>> probe = hr.listeners.MemoryProbe()
        >>> _ = g.run({x: np.zeros(100)}, hr.exp(x), listeners=[probe])
        >>> probe.most_tensors, probe.peak_bytes
        (2, 800)
    """

    def __init__(self) -> None:
        self.most_tensors = 0
        self.fewest_tensors = 0
        self.peak_bytes = 0
        self._seen = False

    def on_node_end(self, event: NodeEvent) -> None:
        fewest = self.fewest_tensors if self._seen else event.live_tensors
        self.fewest_tensors, self._seen = min(fewest, event.live_tensors), True
        self.most_tensors = max(self.most_tensors, event.live_tensors)
        self.peak_bytes = max(self.peak_bytes, event.live_bytes)


class Tracer(Listener):
    """A listener that prints each node's operator, the range of its results, and its time.

    Args:
        file: The text file to print to. The default is standard output.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [None])
        >>> tracer = hr.listeners.Tracer()
        >>> _ = g.run({x: [4, 9]}, hr.sqrt(x, name="y"), listeners=[tracer])  # doctest: +ELLIPSIS
        y = sqrt: float32[2] [2 3] (... ms)
    """

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file
        self._starts: dict[Node, float] = {}

    def on_node_start(self, event: NodeEvent) -> None:
        self._starts[event.node] = time.perf_counter()

    def on_node_end(self, event: NodeEvent) -> None:
        now = time.perf_counter()
        milliseconds = (now - self._starts.pop(event.node, now)) * 1e3
        place = "".join(f"{loop}[{count}] " for loop, count in event.loops)
        results = ", ".join(map(describe, event.outputs)) or "no outputs"
        line = f"{place}{event.node.name} = {event.node.kind}: {results} ({milliseconds:.3f} ms)"
        print(printable(line), file=self._file or sys.stdout)


class Recorder(Listener):
    """A listener that keeps every value of the given tensors, including those inside loops.

    `recorder[tensor]` lists the values in order. `recorder.records[name]` pairs each value with its
    `NodeEvent.loops`.

    Args:
        tensors: A tensor, or a list of tensors. Look up a name with `g[name]`.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "int32", [])
        >>> y = hr.while_loop(lambda x: x < 8, lambda x: hr.multiply(x, 2, name="doubled"), x)
        >>> recorder = hr.listeners.Recorder(g["doubled"])
        >>> _ = g.run({x: 1}, y, listeners=[recorder])
        >>> [int(value) for value in recorder["doubled"]]
        [2, 4, 8]
    """

    def __init__(self, tensors: Tensor | Iterable[Tensor]) -> None:
        self._tensors = {tensors} if isinstance(tensors, Tensor) else set(tensors)
        if not all(isinstance(tensor, Tensor) for tensor in self._tensors):
            raise GraphError("A Recorder takes tensors. Look a name up with g[name].")
        self.records: dict[str, list[tuple[tuple[tuple[str, int], ...], Any]]] = {
            tensor.name: [] for tensor in self._tensors
        }

    def on_node_end(self, event: NodeEvent) -> None:
        for tensor, value in zip(event.node.outputs, event.outputs, strict=True):
            if tensor in self._tensors:
                self.records[tensor.name].append((event.loops, value))

    def __getitem__(self, tensor: Tensor | str) -> list[Any]:
        name = tensor if isinstance(tensor, str) else tensor.name
        return [value for _, value in self.records[name]]


def describe(value: Any, *, whole_up_to: int = 4) -> str:
    """A value in a few words: its type, and its elements or their range."""
    if not isinstance(value, np.ndarray):
        return "nothing" if value is None else f"a list of {len(value)}"
    type = name_of(value.dtype) + format_dims(value.shape)
    if value.size <= whole_up_to:
        items = (f"{x:.6g}" if isinstance(x, float) else str(x) for x in value.ravel().tolist())
        return f"{type} [{' '.join(items)}]"
    if kind_of(value.dtype) not in "biuf":
        return type
    return f"{type} from {float(value.min()):.4g} to {float(value.max()):.4g}"
