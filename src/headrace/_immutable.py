"""Frozen dataclasses that cost little to define.

`dataclass(frozen=True)` compiles six methods for each class. For the two hundred ops, kernels and
instructions that a first run imports, that takes longer than importing NumPy. A subclass of one of
these classes takes these decorators too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[T]) -> type[T]:
    """As `dataclass(frozen=True)`."""
    made: Any = immutable_by_identity(cls)
    key = attrgetter("__class__", *(x.name for x in fields(made) if x.compare))

    def __eq__(self: T, other: object) -> Any:
        return key(self) == key(other) if type(self) is type(other) else NotImplemented

    def __hash__(self: T) -> int:
        return hash(key(self))

    return _with_methods(cls, __eq__, __hash__)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def immutable_by_identity(cls: type[T]) -> type[T]:
    """As `dataclass(frozen=True, eq=False)`."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works out a signature for it
    made: Any = dataclass(init=False, repr=False, eq=False)(cls)
    declared = fields(made)
    assert not hasattr(cls, "__post_init__") and all(x.init and not x.kw_only for x in declared)
    names = [x.name for x in declared]

    def __init__(self: T, /, *values: Any, **named: Any) -> None:
        if named or len(values) != len(names):
            values = _completed(cls, declared, values, named)
        self.__dict__.update(zip(names, values, strict=False))

    def __repr__(self: T) -> str:
        shown = [f"{x.name}={getattr(self, x.name)!r}" for x in declared if x.repr]
        return f"{type(self).__qualname__}({', '.join(shown)})"

    made.__setattr__ = made.__delattr__ = _refuse_change
    return _with_methods(cls, __init__, __repr__)


def _with_methods(cls: type[T], *methods: Callable[..., Any]) -> type[T]:
    """A class keeps those that it defines itself."""
    for method in methods:
        if vars(cls).get(method.__name__) is None:
            setattr(cls, method.__name__, method)
    return cls


def _refuse_change(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change '{name}' of a {type(self).__name__}")


def _completed(
    cls: type, declared: Sequence[Field[Any]], given: Sequence[Any], named: dict[str, Any]
) -> tuple[Any, ...]:
    """A value for each field. It uses `named` up."""
    values = list(given)
    for x in declared[len(given) :]:
        if x.name in named or x.default is not MISSING:
            values.append(named.pop(x.name, x.default))
        elif callable(x.default_factory):
            values.append(x.default_factory())
        else:
            raise TypeError(f"{cls.__name__}() lacks the argument '{x.name}'")
    if named or len(values) > len(declared):
        raise TypeError(f"{cls.__name__}() takes only {[x.name for x in declared]}, each once")
    return tuple(values)
