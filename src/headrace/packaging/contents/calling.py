"""Calls a compiled library from Python. It imports little, since each start waits for it."""

from __future__ import annotations

import ctypes
import os
import platform
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.errors import (
    FeedError,
    FormatError,
    GraphError,
    RunError,
    ShapeError,
    Timeout,
    UnsupportedError,
    require_limits,
    unknown_name,
)

# By the header's statuses, from 1.
_ERRORS = FeedError, ShapeError, RunError, Timeout, GraphError, FormatError, UnsupportedError
_PAUSED = -1
_MESSAGE_BYTES = 2048
_HEAD = struct.Struct("qqd")  # a paused run, and the options
_ELF_SECTIONS = struct.Struct("<40xQ10xHH")  # where their table starts, a row's size, the count


class Port:
    """An input or an output of the model. An open size is None."""

    def __init__(self, name: str, dtype: str, shape: tuple[int | None, ...], type: str) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.shape = shape
        self.type = type

    def __repr__(self) -> str:
        return self.type


class Feed:
    """How an input may be fed, and where the library takes it."""

    def __init__(
        self, port: Port, keys: Sequence[str], code: int, needed_for: str, is_keras: bool
    ) -> None:
        self.port = port
        self.keys = keys
        self.code = code  # of the dtype
        self.needed_for = needed_for
        self.is_keras = is_keras

    def fitted(self, value: object) -> Any:
        """An array of the right dtype and rank. The library checks its sizes."""
        port = self.port
        if (
            type(value) is np.ndarray
            and value.dtype == port.dtype
            and value.ndim == len(port.shape)
        ):
            array = value
        else:
            from headrace.ir.fitting import as_keras_takes, converted, require_shape

            array = converted(port, value)
            array = as_keras_takes(port, array) if self.is_keras else array
            require_shape(port, array.shape)
        return array if (flags := array.flags).c_contiguous and flags.aligned else array.copy()


class Library:
    """A loaded library with its mapped weights. They stay until the process ends."""

    def __init__(
        self,
        folder: str,
        name: str,
        build: str,
        machine: str,
        feeds: Sequence[Feed],
        unused: Sequence[str],
        outputs: Mapping[str, Port],
    ) -> None:
        self._feeds, self._outputs = feeds, outputs
        self._places = {key: place for place, x in enumerate(feeds) for key in x.keys}
        self._unused = frozenset(unused)
        ranks = [len(x.shape) for x in (*(x.port for x in feeds), *outputs.values())]
        self._tensor_bytes = 8 * (3 + max(1, *ranks))
        self._outputs_at = _HEAD.size + len(feeds) * self._tensor_bytes
        self._error_at = self._outputs_at + len(outputs) * self._tensor_bytes
        self._call_type = ctypes.c_int64 * ((self._error_at + _MESSAGE_BYTES) // 8)

        library, address = _loaded(folder, name, build, machine), ctypes.c_void_p
        self._advance, self._abandon, self._free, cpu = (
            library[f"{name}_{x}"] for x in ("advance", "abandon", "free", "cpu")
        )
        self._advance.argtypes = [address] * 6
        self._abandon.argtypes = self._free.argtypes = [address]
        cpu.restype = ctypes.c_char_p
        self._model, error = address(), ctypes.create_string_buffer(_MESSAGE_BYTES)
        weights = os.fsencode(os.path.join(folder, "weights.bin"))
        if status := library[f"{name}_open"](weights, ctypes.byref(self._model), error):
            raise _ERRORS[status - 1](error.value.decode(errors="replace"))
        self.cpu: str = cpu(self._model).decode()

    def run(self, feeds: object, threads: int | None, timeout: float | None) -> Any:
        if threads is not None or timeout is not None:
            require_limits(threads, timeout)
        arrays, call = self._arrays({} if feeds is None else feeds), self._call_type()
        seconds = 0 if timeout is None else max(timeout, 1e-9)
        _HEAD.pack_into(call, 0, 0, min(threads or 0, 1 << 30), seconds)
        at, start = _HEAD.size, ctypes.addressof(call)
        for feed, x in zip(self._feeds, arrays, strict=True):
            struct.pack_into(f"{3 + x.ndim}q", call, at, x.ctypes.data, feed.code, x.ndim, *x.shape)
            at += self._tensor_bytes
        error = start + self._error_at
        arguments = self._model, start + _HEAD.size, start + at, start + 8, error, start
        try:
            while (status := self._advance(*arguments)) == _PAUSED:
                pass
        except BaseException:  # Ctrl-C
            self._abandon(call[0])
            for place in range(self._outputs_at, self._error_at, self._tensor_bytes):
                self._free(call[place // 8])
            raise
        if status:
            raise _ERRORS[status - 1](ctypes.string_at(error).decode(errors="replace"))
        results = {}
        for key, port in self._outputs.items():
            data, _, _, *shape = call[at // 8 : at // 8 + 3 + len(port.shape)]
            results[key] = np.asarray(_Memory(data, shape, port, self._free)) if data else None
            at += self._tensor_bytes
        return results

    def _arrays(self, feeds: object) -> list[Any]:
        """One for each input, in order."""
        if not isinstance(feeds, Mapping):
            from headrace.ir.fitting import not_a_dict

            raise not_a_dict(feeds, (x.keys[0] for x in self._feeds))
        arrays = {}
        for key, value in feeds.items():
            if (place := self._places.get(key)) is None:
                if not isinstance(key, str):
                    raise GraphError(f"Expected a tensor's name, not {type(key).__name__}.")
                if key not in self._unused:
                    raise unknown_name("input", key, self._places)
            elif place in arrays:
                from headrace.ir.fitting import fed_twice

                raise fed_twice(self._feeds[place].port)
            else:
                arrays[place] = self._feeds[place].fitted(value)
        if len(arrays) < len(self._feeds):
            from headrace.ir.fitting import not_given

            missing = (x for place, x in enumerate(self._feeds) if place not in arrays)
            raise not_given((x.port, x.needed_for) for x in missing)
        return [arrays[place] for place in range(len(arrays))]


class _Memory:
    """The base of an output's array, which gives its memory back to the library."""

    def __init__(self, address: int, shape: Sequence[int], port: Port, free: Any) -> None:
        self._address, self._free = address, free
        self.__array_interface__ = {
            "data": (address, False),
            "shape": tuple(shape),
            "typestr": port.dtype.str,
            "version": 3,
        }

    def __del__(self) -> None:
        self._free(self._address)


def _loaded(folder: str, name: str, build: str, machine: str) -> ctypes.CDLL:
    path, system = os.path.join(folder, f"lib{name}.so"), platform.uname()
    if (system.system, system.machine) != ("Linux", machine):
        remedy = (
            "Compile it again with another --cpu."
            if system.system == "Linux"
            else "Open the model's own file with headrace here."
        )
        raise UnsupportedError(
            f"The model was compiled for Linux on {machine}, but this is {system.system} on "
            f"{system.machine}. {remedy}"
        )
    advice = "Copy the folder that `headrace compile` wrote again, as a whole."
    try:
        _require_whole(path)
        library = ctypes.CDLL(path)
    except OSError as error:
        raise FormatError(f"Cannot load the library: {error}. {advice}") from None
    if (ctypes.c_char * len(build)).in_dll(library, f"{name}_build").raw != build.encode():
        raise FormatError(
            f"'{path}' is from another build than its module. {advice} "
            "If this process has loaded an earlier build from there, start a new one."
        )
    return library


def _require_whole(path: str) -> None:
    """The system's loader crashes on a library that is cut off. Its table of sections is last."""
    with open(path, "rb") as file:
        start, size, count = _ELF_SECTIONS.unpack(
            file.read(_ELF_SECTIONS.size).ljust(_ELF_SECTIONS.size)
        )
        if file.seek(0, os.SEEK_END) < start + size * count:
            raise OSError(f"'{path}' is cut off")
