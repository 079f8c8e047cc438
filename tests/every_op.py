"""All ops, found by walking `headrace.ops`, so that the guards meet a new one by themselves."""

import importlib
import pkgutil

import headrace.ops
from headrace.ir.op import Op
from headrace.ops.elementwise.family import Function

_MEMBERS = [
    member
    for module in pkgutil.walk_packages(headrace.ops.__path__, "headrace.ops.")
    for member in vars(importlib.import_module(module.name)).values()
]
CLASSES = {x for x in _MEMBERS if isinstance(x, type) and issubclass(x, Op)}
FUNCTIONS = {x.name: x for x in _MEMBERS if isinstance(x, Function)}
