"""Writes layers/__init__.pyi, since no annotation can say that `@layer` adds keyword arguments.

The stub repeats the docstrings, because editors read it instead of the source.
"""

import ast
import functools
import inspect
import re
import sys
import textwrap
from pathlib import Path

import headrace as hr

FOLDER = Path(hr.layers.__file__).parent
STUB = FOLDER / "__init__.pyi"
PREFACE = """\
# The layers as type checkers see them. `make api` writes this file from their source.
# ruff: noqa: E501, I001
# fmt: off

from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack, overload

from headrace.functional.tensor import Tensor
"""
COMMON = {"name": "str | None", "trainable": "bool", "training": "bool | None"}
ONE, SEVERAL = "Tensor", "tuple[Tensor, ...]"


def switch(option, kind="bool", one="Literal[False]", several="Literal[True]"):
    """The overloads of a layer that returns several tensors for one value of an option."""
    return [
        (ONE, f"{option}: {one} = ..."),
        (SEVERAL, f"{option}: {several}"),
        (f"{ONE} | {SEVERAL}", f"{option}: {kind}"),
    ]


WRAPPER = [(result, f"layer: Callable[..., {result}]") for result in (ONE, SEVERAL)]
MERGED = 'merge_mode: Literal["concat", "sum", "mul", "ave"] = ...'
# For each layer whose result depends on its arguments: results, with the parameters that give them.
# The usual form is first, since mypy takes that one for a `functools.partial` of the layer.
OVERLOADS = {
    **dict.fromkeys(["conv_lstm", "gru", "lstm", "simple_rnn"], switch("return_state")),
    **dict.fromkeys(
        ["additive_attention", "attention", "group_query_attention", "multi_head_attention"],
        switch("return_attention_scores"),
    ),
    "bidirectional": [*((*form, MERGED) for form in WRAPPER), (SEVERAL, "merge_mode: None")],
    "embedding": [(ONE, "ids: Tensor"), ("Ragged", "ids: Ragged")],
    "feature_space": switch("output_mode", "str", 'Literal["concat"]', 'Literal["dict"]'),
    "spectral_normalization": WRAPPER,
    "time_distributed": WRAPPER,
}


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
    source = inspect.unwrap(function)
    if source.__module__ not in known:
        known[source.__module__] = origins(sys.modules[source.__module__])
    spelt = functools.partial(imports.spelt, known=known[source.__module__])
    text = inspect.getdoc(function)
    docstring = textwrap.indent(f'"""{text}' + "\n" * ("\n" in text) + '"""', "    ")
    forms = OVERLOADS.get(name, [(source.__annotations__["return"],)])
    for result, *stated in forms:
        listed = parameters(function, {x.partition(":")[0]: x for x in stated}, spelt)
        decorator = "@overload\n" * (len(forms) > 1)
        yield f"{decorator}def {name}({listed}) -> {spelt(result)}:\n{docstring}\n"


def parameters(function, stated, spelt):
    """A function's parameters as text. `stated` replaces some by name, or adds keywords."""
    is_layer = hasattr(function, "__wrapped__")
    positional, keywords, rest = [], [], ["**options: Unpack[_WeightOptions]"] * is_layer
    for p in inspect.signature(function).parameters.values():
        text = f"{p.name}: {spelt(COMMON.get(p.name) or p.annotation)}"
        text = stated.pop(p.name, text + " = ..." * (p.default is not p.empty))
        if p.kind is p.VAR_KEYWORD:
            rest = [f"**{text}"]
        else:
            (keywords if p.kind is p.KEYWORD_ONLY else positional).append(text)
    positional[1:1] = ["/"] * is_layer
    keywords += stated.values()
    return ", ".join([*positional, *["*"] * bool(keywords), *keywords, *rest])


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
    return PREFACE + "\n".join([*imports.lines(), "", *weight_options(), "", *functions])


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8", newline="\n")
