"""Which of a file's graphs the user asks for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from headrace.errors import FormatError, GraphError


class Choice(NamedTuple):
    signature: str | None
    tags: frozenset[str] | None

    @staticmethod
    def of(signature: str | None, tags: str | Iterable[str] | None) -> Choice:
        if not isinstance(signature, str | None):
            raise GraphError(f"signature must be a name, not {type(signature).__name__}.")
        if tags is None:
            return Choice(signature, None)
        listed = list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
        if not all(isinstance(tag, str) for tag in listed):
            raise GraphError(f"tags must be a name or a list of names, not {tags!r}.")
        return Choice(signature, frozenset(listed))

    def require_none(self, format: str) -> None:
        for option, value in self._asdict().items():
            if value is not None:
                raise FormatError(f"a {format} holds a single graph, so leave out `{option}`.")
