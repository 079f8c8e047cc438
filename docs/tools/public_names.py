"""Finds the public names, for the API reference and for the tests of their docstrings."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

import headrace as hr

# Users receive instances of these classes and never construct them.
RECEIVED = {"Event", "Head", "History", "Node", "NodeEvent", "Phase", "Tensor", "Vocabulary"}
# A constant cannot have a docstring of its own.
CONSTANTS = {
    "ALL": "Stands for every tensor of the graph, as in `g.run(feeds, hr.ALL)`.",
    "__version__": "The version of headrace, as a string.",
}


@dataclass(frozen=True)
class Entry:
    """A public class, method, property, function or constant, by its name within a namespace."""

    name: str
    value: Any

    @property
    def signature(self):
        """The signature without annotations, or None for what users do not call."""
        x = self.value
        is_error = inspect.isclass(x) and issubclass(x, Exception)
        if not callable(x) or is_error or self.name in RECEIVED:
            return None
        parameters = inspect.signature(x).parameters.values()
        return inspect.Signature([_plain(p) for p in parameters if p.name not in ("self", "cls")])

    @property
    def docstring(self):
        text = CONSTANTS.get(self.name) or inspect.cleandoc(self.value.__doc__ or "")
        # A dataclass without a docstring is given its signature as one.
        return "" if text.startswith(f"{self.name}(") else text

    @property
    def summary(self):
        """The docstring's first paragraph, on one line."""
        return " ".join(self.docstring.split("\n\n")[0].split())


def _plain(parameter):
    default = parameter.default
    shown = default.name if isinstance(default, np.dtype) else default
    return parameter.replace(annotation=parameter.empty, default=shown)


def modules():
    """`hr` and each module within it, by the name that users write."""
    members = ((name, getattr(hr, name)) for name in hr.__all__)
    return {"hr": hr, **{f"hr.{name}": x for name, x in members if inspect.ismodule(x)}}


def namespaces():
    """The entries of each of those modules."""
    return {title: list(_entries(module)) for title, module in modules().items()}


def _entries(module):
    """Each class followed by its members, and then the functions and constants."""
    public = {name: getattr(module, name) for name in module.__all__}
    classes = {name: x for name, x in public.items() if inspect.isclass(x)}
    for name, cls in classes.items():
        yield Entry(name, cls)
        yield from _members(cls, set(classes.values()))
    for name, x in public.items():
        if name not in classes and not inspect.ismodule(x):
            yield Entry(name, x)


def _members(cls, public):
    """The methods and properties that have a docstring, unless a public base class has them."""
    bases = [x for x in cls.__mro__[1:] if x in public]
    for name, x in inspect.getmembers_static(cls):
        x = getattr(x, "__func__", x)
        is_method = inspect.isfunction(x) and x.__module__.startswith("headrace")
        if name.startswith("_") or any(hasattr(base, name) for base in bases):
            continue
        if (is_method or isinstance(x, property)) and x.__doc__:
            yield Entry(f"{cls.__name__}.{name}", x)
