"""Writes api.md from the public names, their signatures and their docstrings."""

import inspect
import itertools
from pathlib import Path

import numpy as np

import headrace as hr

PAGE = Path(__file__).parent / "reference" / "api.md"
PREFACE = """\
# API reference

These names, arguments and defaults keep working in every later release. What the manual does not
name is internal, as are the modules' paths. `help` gives each whole docstring, and `make api`
writes this page from the source.
"""
# Users receive these, and make none.
RECEIVED = {"Event", "Head", "History", "Node", "NodeEvent", "Phase", "Tensor", "Vocabulary"}


def namespaces():
    members = ((name, getattr(hr, name)) for name in hr.__all__)
    return {"hr": hr, **{f"hr.{name}": x for name, x in members if inspect.ismodule(x)}}


def signature(x):
    found = inspect.signature(x)
    plain = [
        p.replace(annotation=p.empty, default=p.default.name)
        if isinstance(p.default, np.dtype)
        else p.replace(annotation=p.empty)
        for p in found.parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(plain))


def summary(x):
    text = inspect.cleandoc(x.__doc__ or "").split("\n\n")[0]
    # A dataclass without a docstring is given its signature as one.
    is_made_up = inspect.isclass(x) and text.startswith(f"{x.__name__}(")
    return "" if is_made_up else " ".join(text.split()).replace("|", r"\|")


def members(cls, public):
    """What has a docstring, unless a public base class shows it already."""
    bases = [x for x in cls.__mro__[1:] if x in public]
    for name, x in inspect.getmembers_static(cls):
        x = getattr(x, "__func__", x)
        is_code = inspect.isfunction(x) and x.__module__.startswith("headrace")
        if name.startswith("_") or any(hasattr(base, name) for base in bases):
            continue
        if (is_code or isinstance(x, property)) and x.__doc__:
            yield f"{cls.__name__}.{name}", signature(x) if is_code else "", summary(x)


def entries(module):
    """A name, its signature and its summary, for the classes and then for the functions."""
    public = {name: getattr(module, name) for name in module.__all__}
    classes = {name: x for name, x in public.items() if inspect.isclass(x)}
    for name, cls in classes.items():
        is_made = name not in RECEIVED and not issubclass(cls, Exception)
        yield name, signature(cls) if is_made else "", summary(cls)
        yield from members(cls, set(classes.values()))
    for name, x in public.items():
        if name not in classes and not inspect.ismodule(x):
            yield (name, signature(x), summary(x)) if callable(x) else (name, "", "")


def rows(module):
    """Functions that differ only in their names share a row."""
    alike = {}
    for name, arguments, text in entries(module):
        is_generic = text.startswith(f"`{name}` ")
        key = (arguments, text.removeprefix(f"`{name}` ")) if is_generic else name
        alike.setdefault(key, []).append((name, arguments, text))
    for group in alike.values():
        *others, (name, arguments, text) = group
        calls = ", ".join([*(f"`{other[0]}`" for other in others), f"`{name}{arguments}`"])
        yield f"| {calls} | {text.replace(f'`{name}` ', 'That function ') if others else text} |"


def page():
    sections = (
        ["", f"## {title}", "", "| | |", "|---|---|", *rows(module)]
        for title, module in namespaces().items()
    )
    return PREFACE + "\n".join(itertools.chain(*sections)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
