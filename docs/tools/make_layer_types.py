"""Writes layers/__init__.pyi, since no annotation can say that `@layer` adds keyword arguments."""

import ast
import inspect
import re
import sys
from pathlib import Path

import headrace as hr

FOLDER = Path(hr.layers.__file__).parent
STUB = FOLDER / "__init__.pyi"
PREFACE = """\
# The layers as type checkers see them. `make api` writes this file from their source.
# ruff: noqa: E501, I001
# fmt: off

from typing import Any, Literal, TypedDict, Unpack, overload

from headrace.functional.tensor import Tensor
"""
COMMON = {"name": "str | None", "trainable": "bool", "training": "bool | None"}
# Options that make a layer give several tensors.
SWITCHES = "return_attention_scores", "return_state"
# By their source, these give whatever they are made of. Only their options can tell.
RECURRENT = "conv_lstm", "gru", "lstm", "simple_rnn"


def origins(module):
    """For each global name of a module, the module that defines it."""
    found = dict.fromkeys(vars(module), module.__name__)
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom):
            found |= {x.asname or x.name: node.module for x in node.names}
    return found


class Imports(dict):
    def spelt(self, annotation, known):
        """The annotation with its names imported. Two modules may define one name."""

        def imported(match):
            if (name := match[0]) in ("Any", "Literal", "Tensor") or name not in known:
                return name
            is_taken = self.get(name, (known[name], name)) != (known[name], name)
            alias = name + known[name].rpartition(".")[2].title() * is_taken
            self[alias] = known[name], name
            return alias

        return re.sub(r"""(?<![\w."'])[A-Za-z_]\w*""", imported, annotation)

    def lines(self):
        for alias, (module, name) in sorted(self.items(), key=lambda item: item[1]):
            yield f"from {module} import {name}" + f" as {alias}" * (alias != name)


def definitions(name, imports, known):
    function = getattr(hr.layers, name)
    is_layer, source = hasattr(function, "__wrapped__"), inspect.unwrap(function)
    if source.__module__ not in known:
        known[source.__module__] = origins(sys.modules[source.__module__])
    names = known[source.__module__]
    parameters = dict(inspect.signature(function).parameters)
    switch = next((x for x in SWITCHES if x in parameters), None)
    switch = "return_state" if name in RECURRENT else switch

    positional, keywords, rest = [], [], ["**options: Unpack[_WeightOptions]"] * is_layer
    for p in parameters.values():
        text = f"{p.name}: {imports.spelt(COMMON.get(p.name) or p.annotation, names)}"
        text += " = ..." * (p.default is not p.empty)
        if p.kind is p.VAR_KEYWORD:
            rest = [f"**{text}"]
        elif p.name != switch:
            (keywords if p.kind is p.KEYWORD_ONLY else positional).append(text)
    positional[1:1] = ["/"] * is_layer

    def line(result, *more):
        named = [*more, *keywords]
        listed = ", ".join([*positional, *["*"] * bool(named), *named, *rest])
        return f"def {name}({listed}) -> {result}: ..."

    if switch is None:
        result = source.__annotations__["return"]
        return [line("Any" if "|" in result else imports.spelt(result, names))]
    forms = (
        line("tuple[Tensor, ...]", f"{switch}: Literal[True]"),
        line("Tensor", f"{switch}: Literal[False] = ..."),
        line("Tensor | tuple[Tensor, ...]", f"{switch}: bool"),
    )
    return [f"@overload\n{form}" for form in forms]


def weight_options():
    """Those of any layer. A call refuses the ones that its own layer lacks."""
    text = "".join(path.read_text("utf-8") for path in FOLDER.rglob("*.py"))
    weights = {x.removesuffix("_kernel") for x in re.findall(r'\bweight\(\s*"(\w+)"', text)}
    weights |= {"moving_mean", "moving_variance"}
    kinds = "initializer", "regularizer", "constraint"
    keys = ["activity_regularizer", *(f"{x}_{kind}" for x in sorted(weights) for kind in kinds)]
    return ["class _WeightOptions(TypedDict, total=False):", *(f"    {x}: Any" for x in keys)]


def stub():
    imports, known = Imports(), {}
    functions = [x for name in hr.layers.__all__ for x in definitions(name, imports, known)]
    return PREFACE + "\n".join([*imports.lines(), "", *weight_options(), "", *functions]) + "\n"


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8", newline="\n")
