"""Walks the layers of a model, in an order in which their calls can run."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from headrace.errors import FormatError, UnsupportedError
from headrace.formats.common.json_fields import member
from headrace.formats.common.limits import require_few_nodes, require_shallow
from headrace.formats.keras import configs
from headrace.formats.keras.addresses import PathSegment, steps_to
from headrace.formats.keras.configs import Call, Entry, Use
from headrace.formats.keras.expected import Expected, Readers, rank_of_chain
from headrace.functional.tensor import Tensor
from headrace.ir.names import quoted

# Gives what later layers expect of each of a call's outputs, up to the last one that is read.
Expect: TypeAlias = Callable[[], list[Expected]]
# Builds one call, from the layer, its step, the number of the call, its arguments and an Expect.
Apply: TypeAlias = Callable[[Entry, PathSegment, int, Call, Expect], Any]
_Key: TypeAlias = tuple[str, int]  # of a call: its layer's name, and its number

_MODEL_KEYS = {"layers", "input_layers", "output_layers", "build_input_shape"}
_OF_ADDED_TERMS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "AddLoss", "AddMetric")


class Network:
    """A model's layers and their wiring. A Sequential one is wired here like a functional one."""

    def __init__(self, model: Entry) -> None:
        entries = configs.entries_of(model)
        if unknown := [key for key in configs.options_of(model.config) if key not in _MODEL_KEYS]:
            raise UnsupportedError(f"the model's option {quoted(unknown)} is not known.")
        self.steps = {step.name: step for step in steps_to(entries)}
        # A Sequential model lists the layers of `add_loss` after its own, without their inputs.
        self.lost_terms: list[Entry] = []
        if model.kind == "Sequential" and any(x.kind in ("AddLoss", "AddMetric") for x in entries):
            self.lost_terms = [entry for entry in entries if entry.kind == "AddLoss"]
            entries = list(itertools.takewhile(lambda x: x.kind not in _OF_ADDED_TERMS, entries))
        if not entries:
            raise FormatError(f"the model '{model.name}' has no layers.")
        if model.is_chain:
            entries = _chained(model, entries)
            self.inputs, self.outputs = Use(entries[0].name, 0, 0), Use(entries[-1].name, 0, -1)
        else:
            self.inputs = configs.ports(model.config.get("input_layers"))
            self.outputs = configs.ports(model.config.get("output_layers"))
            if any(map(configs.has_keras3_calls, model.config["layers"])):
                self.outputs = _counted_as_calls(self.outputs, entries)
                entries = _counted_within(entries, self.outputs)
        self.entries = {entry.name: entry for entry in entries}
        if len(self.entries) < len(entries):
            raise FormatError(f"the model '{model.name}' has two layers of one name.")
        if not all(isinstance(use, Use) for use in configs.leaves([self.inputs, self.outputs])):
            raise FormatError(f"the model '{model.name}' does not list its inputs and outputs.")

    @functools.cached_property
    def _uses(self) -> list[Use]:
        found: list[Use] = []
        calls = [[*call] for entry in self.entries.values() for call in entry.calls]
        configs.mapped([calls, self.outputs], found.append)
        return found

    @functools.cached_property
    def _first_calls(self) -> dict[str, int]:
        """Keras 2 and TF.js count the calls of a nested model from 1, and Keras 3 from 0."""
        first: dict[str, int] = {}
        for use in self._uses:
            if use.layer in self.entries and self.entries[use.layer].is_model:
                first[use.layer] = min(first.get(use.layer, 1), use.call)
        return first

    @functools.cached_property
    def _readers(self) -> Readers:
        return Readers(self.entries.values(), self.call_of)

    def _expected(self, name: str, number: int, count: int) -> list[Expected]:
        return [self._readers.expected(name, number, output) for output in range(count)]

    def call_of(self, use: Use) -> tuple[str, int]:
        """The layer's name, and the number of the call from 0."""
        number = use.call - self._first_calls.get(use.layer, 0)
        entry = self.entries.get(use.layer)
        if entry is None or not 0 <= number < max(len(entry.calls), 1):
            raise FormatError(
                f"call {use.call} of a layer '{use.layer}' is used, but is not listed."
            )
        return use.layer, number

    def run(self, inputs: Sequence[Tensor], apply: Apply) -> Any:
        """The outputs, nested as the config has them."""
        starts = configs.leaves(self.inputs)
        if len(inputs) != len(starts):
            raise FormatError(f"a model with {len(starts)} inputs is given {len(inputs)}.")
        results: dict[tuple[str, int], Any] = {
            (use.layer, 0): x for use, x in zip(starts, inputs, strict=True)
        }
        read: defaultdict[tuple[str, int], int] = defaultdict(lambda: 1)
        for use in self._uses:
            read[self.call_of(use)] = max(read[self.call_of(use)], use.output + 1)

        def value(use: Use) -> Any:
            result = results[self.call_of(use)]
            outputs = configs.leaves(result)
            if use.output >= len(outputs):
                raise FormatError(f"output {use.output} of '{use.layer}' is used, but it has none.")
            return result if use.output < 0 else outputs[use.output]

        for name, number in self._order():
            if (name, number) not in results:
                entry = self.entries[name]
                if not entry.calls:
                    raise FormatError(f"the layer '{name}' is neither an input nor called.")
                call = Call(*configs.mapped([*entry.calls[number]], value))
                expect = functools.partial(self._expected, name, number, read[name, number])
                results[name, number] = apply(entry, self.steps[name], number, call, expect)
        return configs.mapped(self.outputs, value)

    def _order(self) -> list[tuple[str, int]]:
        """As Keras runs the calls. A shared layer's moving statistics depend on that."""
        needs: dict[tuple[str, int], list[tuple[str, int]]] = {}
        for entry in self.entries.values():
            for number, call in enumerate(entry.calls):
                uses: list[Use] = []
                configs.mapped([*call], uses.append)
                needs[entry.name, number] = list(map(self.call_of, uses))
        try:
            any_order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            names = quoted(dict.fromkeys(name for name, _ in error.args[1]))
            raise FormatError(f"the layers {names} form a cycle.") from None
        depths = _depths([self.call_of(use) for use in configs.leaves(self.outputs)], needs)
        deepest_first = sorted(depths, key=lambda call: -depths[call])
        return deepest_first + [call for call in any_order if call not in depths]


def _depths(outputs: Sequence[_Key], needs: Mapping[_Key, Sequence[_Key]]) -> dict[_Key, int]:
    """Each call's distance from the outputs, and at least that of its layer's later calls."""
    finished: dict[_Key, None] = {}
    stack = [(call, False) for call in reversed(outputs)]
    while stack:
        call, is_ready = stack.pop()
        if is_ready:
            finished[call] = None
        elif call not in finished:
            stack += [(call, True), *((other, False) for other in reversed(needs.get(call, ())))]
    depths: dict[_Key, int] = {}
    of_layers: dict[str, int] = {}
    for call in reversed(finished):
        depth = max(depths.get(call, 0), of_layers.get(call[0], 0))
        depths[call] = of_layers[call[0]] = depth
        for other in needs.get(call, ()):
            depths[other] = max(depth + 1, depths.get(other, 0))
    return depths


def count_calls(model: Entry, depth: int = 0) -> int:
    """A nested model is built anew for each of its calls."""
    require_shallow(depth)
    records = member(model.config, "layers", list, f"the model '{model.name}'")
    require_few_nodes(len(records))
    return sum(
        max(len(entry.calls), 1) * (count_calls(entry, depth + 1) if entry.is_model else 1)
        for entry in map(configs.read_entry, records)
    )


def _counted_as_calls(outputs: Any, entries: Sequence[Entry]) -> Any:
    """Keras 3 counts a nested functional model's calls from 1 in the outputs, and there alone."""
    shifted = {entry.name for entry in entries if entry.kind in ("Functional", "Model")}
    return configs.mapped(
        outputs,
        lambda use: use._replace(call=max(use.call - 1, 0)) if use.layer in shifted else use,
    )


def _counted_within(entries: Sequence[Entry], outputs: Any) -> list[Entry]:
    """In the arguments of a call, Keras 3.0 also counts a layer's calls in other models."""
    numbers: defaultdict[str, set[int]] = defaultdict(set)
    calls = [[*call] for entry in entries for call in entry.calls]
    configs.mapped(calls, lambda use: numbers[use.layer].add(use.call))
    final = {(use.layer, use.call) for use in configs.leaves(outputs) if isinstance(use, Use)}
    places: dict[_Key, int] = {}
    for entry in entries:
        used, own = sorted(numbers[entry.name]), list(range(len(entry.calls)))
        if len(used) < len(own):  # the others give only outputs
            own = [place for place in own if (entry.name, place) not in final]
        if len(used) == len(own):
            places |= {(entry.name, number): own[i] for i, number in enumerate(used)}

    def counted(use: Use) -> Use:
        return use._replace(call=places.get((use.layer, use.call), use.call))

    return [
        entry._replace(calls=[Call(*configs.mapped([*call], counted)) for call in entry.calls])
        for entry in entries
    ]


def _first_layer(entry: Entry) -> Entry:
    """Keras 2.2 and 2.3 leave the input's shape to a nested model that comes first."""
    while entry.is_model and entry.config.get("layers"):
        entry = configs.read_entry(member(entry.config, "layers", list, entry.kind)[0])
    return entry


def _chained(model: Entry, entries: list[Entry]) -> list[Entry]:
    """Gives a Sequential model an input layer if it has none, and each layer its one call."""
    if entries[0].kind != "InputLayer":
        first = _first_layer(entries[0]).config
        shape = first.get("batch_input_shape") or first.get("batch_shape")
        shape = shape or model.config.get("build_input_shape")
        # Keras 2.2 and 2.3 may save no input shape, but most layers take only one rank.
        shape = shape or [None] * (rank_of_chain(entries) or 0) or None
        config = {"batch_input_shape": shape, "dtype": first.get("dtype")}
        entries = [Entry("InputLayer", f"{entries[0].name}_input", config, "", []), *entries]
    called = (
        entry._replace(calls=[Call([Use(before.name, 0, -1)], {})])
        for before, entry in itertools.pairwise(entries)
    )
    return [entries[0], *called]
