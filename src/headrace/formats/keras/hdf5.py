"""Reads HDF5 through h5py, without leaving the file or trusting the sizes that it declares."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from headrace.errors import FormatError
from headrace.formats.common.limits import Allowance, require_shallow
from headrace.ir.dtypes import Array, DType, as_dtype

_DAMAGE = (KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError)  # of h5py


@contextmanager
def opened(data: bytes) -> Iterator[Group]:
    try:
        with h5py.File(_Checked(data), "r") as file:
            yield Group(file, Allowance(len(data)))
    except FormatError:
        raise
    except _DAMAGE as error:
        raise FormatError(f"its HDF5 is cut off or damaged: {error}.") from None


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def dtype_of(dataset: Any) -> DType:
    """HDF5 has no bfloat16, so Keras marks it."""
    is_bfloat16 = text_of(_Attributes(dataset.attrs).get("dtype")) == "bfloat16"
    return as_dtype("bfloat16") if is_bfloat16 else np.dtype(dataset.dtype)


class Group:
    def __init__(self, group: Any, allowance: Allowance) -> None:
        if not isinstance(group, h5py.Group):
            raise FormatError(f"'{group.name}' in its HDF5 is no group.")
        self._group, self._allowance = group, allowance
        self.attributes: Mapping[str, Any] = _Attributes(group.attrs)
        self.path = text_of(group.name)

    def __contains__(self, name: str) -> bool:
        return name in self._group

    def __len__(self) -> int:
        return len(self._group)

    def names(self, key: str) -> list[str]:
        """An attribute that lists names. A long list is split into numbered attributes."""
        numbered = (f"{key}{i}" for i in itertools.count())
        held = self.attributes
        parts = [key] if key in held else itertools.takewhile(held.__contains__, numbered)
        return [text_of(name) for part in parts for name in held[part]]

    def group(self, path: str) -> Group:
        return Group(self._child(path), self._allowance)

    def array(self, path: str) -> Array:
        return self._read(self._child(path))

    def arrays(self, *, but: str) -> dict[str, Array]:
        """All that lie under this group, by their paths."""
        return dict(self.arrays_under("", but, set()))

    def arrays_under(self, prefix: str, but: str, seen: set[Any]) -> Iterator[tuple[str, Array]]:
        require_shallow(prefix.count("/") // 2)  # a nested model takes two groups
        for name in (name for name in map(text_of, self._group) if prefix + name != but):
            child = self._child(name)
            if isinstance(child, h5py.Dataset):
                yield prefix + name, self._read(child)
            elif child.id not in seen:
                seen.add(child.id)
                yield from Group(child, self._allowance).arrays_under(f"{prefix}{name}/", but, seen)

    def _child(self, path: str) -> Any:
        """Follows only plain links, since the others can lead into other files."""
        found = self._group
        for name in filter(None, path.split("/")):
            link = found.get(name, getlink=True) if isinstance(found, h5py.Group) else None
            if link is None:
                raise FormatError(f"its HDF5 lacks '{path}'.")
            if not isinstance(link, h5py.HardLink):
                raise FormatError(f"'{path}' is a link, and links in HDF5 are not followed.")
            found = found[name]
        return found

    def _read(self, dataset: Any) -> Array:
        if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
            raise FormatError(f"'{dataset.name}' is no array that lies in this file.")
        count = max(math.prod(dataset.shape or ()), math.prod(dataset.chunks or ()))
        _require_plain(dataset.dtype)
        self._allowance.spend(count * dataset.dtype.itemsize)
        array = np.asarray(dataset[()])
        return array if (dtype := dtype_of(dataset)) == dataset.dtype else array.view(dtype)


def _require_plain(dtype: DType) -> None:
    """Keras stores no sequences or references, and the HDF5 library crashes on a damaged one."""
    if dtype.hasobject and not h5py.check_string_dtype(dtype):
        raise ValueError("a value is neither numbers nor text")


class _Attributes(Mapping[str, Any]):
    """Those of a group or an array. Each has its type checked before it is read."""

    def __init__(self, attributes: Any) -> None:
        self._attributes = attributes

    def __getitem__(self, key: str) -> Any:
        _require_plain(self._attributes.get_id(key).dtype)
        return self._attributes[key]

    def __contains__(self, key: object) -> bool:
        return key in self._attributes

    def __iter__(self) -> Iterator[str]:
        yield from self._attributes

    def __len__(self) -> int:
        return len(self._attributes)


class _Checked(io.BytesIO):
    """Checks each heap as the HDF5 library comes to read it.

    On a damaged one the library loops for ever, in C, where not even Ctrl-C ends it.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._data = data

    def readinto(self, buffer: Any) -> int:
        if self._data.startswith(b"GCOL\1", start := self.tell()):
            self._check_strings(start)
        elif self._data.startswith(b"HEAP\0", start):
            self._check_free_list(start)
        return super().readinto(buffer)

    def _number(self, at: int, size: int = 8) -> int:
        return int.from_bytes(self._data[at : at + size], "little")

    def _check_strings(self, start: int) -> None:
        """An object's header has 16 bytes. The size of object 0, the free space, includes it."""
        at, end = start + 16, start + self._number(start + 8)
        while at + 16 <= end:
            size = self._number(at + 8)
            step = 16 + size + -size % 8 if self._number(at, 2) else size
            if not 16 <= step <= min(end, len(self._data)) - at:
                raise ValueError("a heap of strings does not add up")
            at += step

    def _check_free_list(self, start: int) -> None:
        size, at, base = (self._number(start + offset) for offset in (8, 16, 24))
        seen = set()
        while at != 1 and at < size:  # 1 ends the list
            if at in seen:
                raise ValueError("the free space of a heap forms a cycle")
            seen.add(at)
            at = self._number(base + at)
