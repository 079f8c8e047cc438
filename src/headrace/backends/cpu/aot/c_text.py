"""C source: literals that keep any text as text, and the files in `c` under a library's name."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from importlib import resources

_PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\')


def literal(text: str) -> str:
    """A string literal in ASCII, which may also end a // comment."""
    data = text.encode(errors="backslashreplace")
    escaped = "".join(chr(x) if x in _PLAIN else f"\\{x:03o}" for x in data)
    return '"' + re.sub(r"\?(?=\?)", r"\\077", escaped) + '"'  # ?? starts a trigraph


def braced(*items: object) -> str:
    return "{" + (", ".join(map(str, items)) or "0") + "}"


def array(type: str, name: str, items: Iterable[object]) -> str:
    rows = "".join(f"{x},\n" for x in items)
    return f"static const {type} {name}[] = {{\n{rows}}};\n"


def source(file: str, name: str, **fields: str) -> str:
    """One of our C files, with `name` in place of "package" and its $fields filled in."""
    text = (resources.files(__package__) / "c" / file).read_text("utf-8")
    text = re.sub("package|PACKAGE", lambda x: name if x[0].islower() else name.upper(), text)
    return string.Template(text).substitute(fields)
