"""Ops that measure, change or match each string."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir.dtypes import BOOL, INT32, INTEGERS, STRING, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.text.family import PerString, shaped, shown

Unit: TypeAlias = Literal["byte", "character"]

_CONTINUATIONS = bytes(range(0x80, 0xC0))  # the bytes of UTF-8 that start no character
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)
_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)


@immutable
class Length(PerString):
    unit: Unit
    name = "string_length"
    result_dtype = INT32

    def function(self) -> Callable[[bytes], int]:
        return len if self.unit == "byte" else lambda s: len(s.translate(None, _CONTINUATIONS))


@immutable
class ChangeCase(PerString):
    """Upper or lower case of ASCII's letters or, with `unicode`, of all letters in UTF-8."""

    upper: bool
    unicode: bool
    name = "change_case"

    def function(self) -> Callable[[bytes], bytes]:
        if not self.unicode:
            return bytes.upper if self.upper else bytes.lower
        change = str.upper if self.upper else str.lower
        return lambda s: change(s.decode(errors="replace")).encode()


@immutable
class Strip(PerString):
    name = "strip"

    def function(self) -> Callable[[bytes], bytes]:
        return bytes.strip


@immutable
class Substring(Op):
    """Substrings by starts and lengths, which broadcast. A negative length takes all the rest."""

    unit: Unit
    name = "substring"
    checks_values = True
    batch_axes = None

    def infer(self, check: Checker, x: TensorType, *span: TensorType) -> TensorType:
        check.kind(x, "O")
        for part in span:
            check.kind(part, INTEGERS)
        return broadcast_strings(check, x, *span)

    def evaluate(self, *inputs: Array) -> Array:
        arrays = np.broadcast_arrays(*inputs)
        return shaped(map(self._part, *(x.ravel().tolist() for x in arrays)), arrays[0].shape)

    def _part(self, text: bytes, start: int, length: int) -> bytes:
        units = text if self.unit == "byte" else _CHARACTER.findall(text)
        if abs(start) > len(units):
            raise RunError(
                f"the position {start} is outside {shown(text)}, of {len(units)} {self.unit}s."
            )
        part = units[start:] if length < 0 else units[start:][:length]
        return part if isinstance(part, bytes) else b"".join(part)


def broadcast_strings(check: Checker, *inputs: TensorType) -> TensorType:
    shapes = [x.dims for x in inputs if x.dims is not None]
    return TensorType(STRING, check.broadcast(*shapes) if len(shapes) == len(inputs) else None)


@immutable
class RegexMatch(PerString):
    """Whether a pattern, the second input, matches the whole of each string."""

    name = "regex_match"
    checks_values = True
    result_dtype = BOOL

    def function(self, pattern: bytes) -> Callable[[bytes], bool]:
        match = compiled(pattern).fullmatch
        return lambda s: match(s) is not None


@immutable
class RegexReplace(PerString):
    r"""A regex substitution of (strings, pattern, replacement), where \0 to \9 are the groups."""

    every: bool
    name = "regex_replace"
    checks_values = True

    def function(self, pattern: bytes, replacement: bytes) -> Callable[[bytes], bytes]:
        regex = compiled(pattern)
        return functools.partial(self._replaced, regex, _template(replacement, regex.groups))

    def _replaced(self, regex: Any, template: list[bytes | int], text: bytes) -> bytes:
        """Unlike Python's `sub`, RE2 passes over an empty match right after another match."""
        pieces: list[bytes] = []
        done = position = 0
        while position <= len(text) and (match := regex.search(text, position)):
            start, end = match.span()
            if pieces and end == done:
                following = _CHARACTER.match(text, end)
                position = following.end() if following else end + 1
                continue
            pieces.append(text[done:start])
            pieces += (x if isinstance(x, bytes) else match.group(x) or b"" for x in template)
            done = position = end
            if not self.every:
                break
        return b"".join(pieces) + text[done:]


@functools.lru_cache(256)
def compiled(pattern: bytes) -> Any:
    """RE2 is what TensorFlow uses, and takes linear time whatever pattern a file holds."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise RunError(f"{shown(pattern)} is no regular expression of RE2: {reason}.") from None


def _template(replacement: bytes, groups: int) -> list[bytes | int]:
    """The plain pieces of a replacement, and between them the numbers of groups."""
    parts: list[Any] = _ESCAPE.split(replacement)
    for place, escaped in enumerate(parts):
        if place % 2 and escaped != b"\\":
            if not escaped.isdigit() or int(escaped) > groups:
                raise RunError(
                    f"in the replacement {shown(replacement)}, a backslash must be followed by "
                    f"another, or by the number of a group from 0 to {groups}."
                )
            parts[place] = int(escaped)
    return parts
