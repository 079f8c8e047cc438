"""From a file's variables and ops to nodes as TensorFlow has them, whose control flow is the same.

A node is named after its first result, since SameDiff's users know those names and not the ops'.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from headrace.errors import MAX_OUTPUTS, FormatError, quoted
from headrace.formats.dataflow.definitions import NodeDef, Ref
from headrace.formats.samediff.container import Model, Operation, Role, Variable
from headrace.ir.dtypes import DType

FLOW = {
    "enter": "Enter",
    "exit": "Exit",
    "loop_cond": "LoopCond",
    "merge": "Merge",
    "next_iteration": "NextIteration",
    "switch": "Switch",
}

# With spaces, which the ops of a file lack.
SOURCES = {role: f"SameDiff {role.name.lower()}" for role in Role}


class Translation:
    """`refs` tells where each variable of the file is among the `nodes`."""

    def __init__(self, model: Model) -> None:
        _require_distinct(model)
        self._by_id = {variable.id: variable for variable in model.variables}
        self._results: defaultdict[int, list[Variable]] = defaultdict(list)
        for variable in sorted(model.variables, key=lambda variable: variable.id):
            if variable.role is Role.RESULT:
                self._results[variable.id[0]].append(variable)
        self._taken = {variable.name for variable in model.variables}
        sources = [variable for variable in model.variables if variable.role is not Role.RESULT]
        self.refs = {variable.name: Ref(self._node_name(variable.name)) for variable in sources}
        self._names: dict[int, str] = {}
        for operation in model.operations:
            results = self._results[operation.id]
            name = self._node_name(results[0].name) if results else self._free(operation.name)
            self._names[operation.id] = name
            self.refs |= {variable.name: Ref(name, variable.id[1]) for variable in results}
        if lost := [x.name for x in model.variables if x.name not in self.refs]:
            raise FormatError(f"no op gives the variable {quoted(lost)}.")
        self._ops = {operation.name: self._names[operation.id] for operation in model.operations}
        nodes = [*map(self._source, sources), *map(self._operation, model.operations)]
        self.nodes = tuple(self._with_loop_tests(_with_element_types(nodes)))

    def _node_name(self, variable: str) -> str:
        return self._free(variable) if ":" in variable else variable

    def _free(self, wanted: str) -> str:
        name = wanted.replace(":", "_") or "op"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _awaited(self, names: Iterable[str]) -> list[str]:
        """A name that the file lacks is that of an op which its own importer dropped."""
        found = (self.refs[x].node if x in self.refs else self._ops.get(x) for x in names)
        return [name for name in found if name]

    def _source(self, variable: Variable) -> NodeDef:
        awaited = self._awaited(variable.awaits) if variable.role is Role.CONSTANT else []
        attributes = {"value": variable.value, "shape": variable.shape, "Tout": (variable.dtype,)}
        name = self.refs[variable.name].node
        return NodeDef(name, SOURCES[variable.role], (), tuple(awaited), attributes, variable.name)

    def _operation(self, operation: Operation) -> NodeDef:
        results, attributes = self._results[operation.id], dict(operation.attributes)
        if missing := [pair for pair in operation.inputs if pair not in self._by_id]:
            raise FormatError(
                f"the op '{operation.name}' reads {missing[0]}, which no variable is."
            )
        if [x.id[1] for x in results] != list(range(min(len(results), MAX_OUTPUTS))):
            raise FormatError(f"the results of the op '{operation.name}' are not numbered from 0.")
        inputs = tuple(self.refs[self._by_id[pair].name] for pair in operation.inputs)
        awaited = [self._ops[name] for name in operation.awaits_ops if name in self._ops]
        awaited += self._awaited(
            [*operation.awaits_variables, *(n for x in results for n in x.awaits)]
        )
        attributes["Tout"] = tuple(variable.dtype for variable in results)
        if operation.op in FLOW:
            attributes = _flow_attributes(operation, attributes["Tout"])
        op = FLOW.get(operation.op, operation.op)
        return NodeDef(
            self._names[operation.id], op, inputs, (*dict.fromkeys(awaited),), attributes
        )

    def _with_loop_tests(self, nodes: list[NodeDef]) -> list[NodeDef]:
        """A loop that was built in SameDiff has no loop_cond: its exits' switches tell its test."""
        by_name = {node.name: node for node in nodes}
        leaving = (by_name[n.inputs[0].node] for n in nodes if n.op == "Exit" and n.inputs)
        tests = [n.inputs[1] for n in leaving if n.op == "Switch" and len(n.inputs) == 2]
        bare = dict.fromkeys(test for test in tests if by_name[test.node].op != "LoopCond")
        marked = {test: Ref(self._free(f"{test.node}/loop_cond")) for test in bare}

        def redirected(node: NodeDef) -> NodeDef:
            if node.op != "Switch" or len(node.inputs) != 2 or node.inputs[1] not in marked:
                return node
            return replace(node, inputs=(node.inputs[0], marked[node.inputs[1]]))

        added = (NodeDef(mark.node, "LoopCond", (test,)) for test, mark in marked.items())
        return [*map(redirected, nodes), *added]


def _require_distinct(model: Model) -> None:
    names = Counter(variable.name for variable in model.variables)
    if repeated := [name for name, count in names.items() if count > 1 or not name]:
        raise FormatError(f"{quoted(repeated)} must be the name of one variable.")
    for what, items in (("variables", model.variables), ("ops", model.operations)):
        if len({item.id for item in items}) < len(items):
            raise FormatError(f"two of its {what} have the same id.")
    if unnamed := [operation.name for operation in model.operations if " " in operation.op]:
        raise FormatError(f"the op {quoted(unnamed)} is of no kind that SameDiff has.")


def _flow_attributes(operation: Operation, dtypes: tuple[DType, ...]) -> dict[str, object]:
    given = operation.attributes
    attributes: dict[str, object] = {"T": dtypes[0]} if dtypes else {}
    if operation.op == "enter":
        frame = given.get("frameName") or next(iter((*given["strings"], *given["ints"])), "")
        attributes["frame_name"] = str(frame).rstrip("/")
        attributes["is_constant"] = bool(given.get("isConstant"))
    return attributes


# The place of the elements among the inputs. The other ops give them.
_WRITERS = {"tensorarraywritev3": 2, "tensorarrayscatterv3": 2, "tensorarraysplitv3": 1}
_READERS = ("tensorarrayreadv3", "tensorarraygatherv3", "tensorarrayconcatv3")


def _with_element_types(nodes: list[NodeDef]) -> list[NodeDef]:
    """A tensor array does not state its dtype, so it gets that of what is written or read."""
    by_name = {node.name: node for node in nodes}
    for node in nodes:
        if node.op in _WRITERS and len(node.inputs) > _WRITERS[node.op]:
            element = node.inputs[_WRITERS[node.op]]
        elif node.op in _READERS and node.inputs:
            element = Ref(node.name)
        else:
            continue
        given = by_name[element.node].attributes
        dtypes = (given["T"],) if "T" in given and "Tout" not in given else given.get("Tout", ())
        array = _origin(node.inputs[0], by_name)
        if array.op == "tensorarrayv3" and dtypes:
            stated = {"element": dtypes[min(element.output, len(dtypes) - 1)]}
            by_name[array.name] = replace(array, attributes={**array.attributes, **stated})
    return list(by_name.values())


def _origin(handle: Ref, nodes: Mapping[str, NodeDef]) -> NodeDef:
    node, seen = nodes[handle.node], set()
    while node.op in ("Enter", "Switch", "identity") and node.inputs and node.name not in seen:
        seen.add(node.name)
        node = nodes[node.inputs[0].node]
    return node
