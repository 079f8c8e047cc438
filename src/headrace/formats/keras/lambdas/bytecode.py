"""Disassembles the bytecode of one version of Python into instructions that all versions share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace.formats.keras.lambdas.marshalled import Code, DamageError
from headrace.formats.keras.lambdas.opcodes import OPCODES

_BINARY = "ADD AND FLOOR_DIVIDE LSHIFT MATRIX_MULTIPLY MULTIPLY MODULO OR POWER RSHIFT SUBTRACT"
_OPERATORS = [*_BINARY.split(), "TRUE_DIVIDE", "XOR"]  # in the order of BINARY_OP's argument
_WITHOUT_EFFECT = {"NOP", "RESUME", "PRECALL", "PUSH_NULL", "TO_BOOL", "NOT_TAKEN", "MAKE_CELL"}
_WITHOUT_EFFECT |= {"COPY_FREE_VARS", "EXTENDED_ARG"}
_SYNONYMS: dict[str, list[tuple[str, Any]]] = {
    "DUP_TOP": [("COPY", 1)],
    "ROT_TWO": [("SWAP", 2)],
    "ROT_THREE": [("SWAP", 3), ("SWAP", 2)],
}


class Instruction(NamedTuple):
    name: str
    argument: Any  # a name or a constant itself, and for a jump the offset of its target


def disassemble(code: Code, minor: int) -> dict[int, list[Instruction]]:
    """What each offset does, in order. Raises DamageError if that version did not write it."""
    raw = list(_split(code.code, minor))
    names = (name for _, name, _, _ in raw if name not in ("MAKE_CELL", "COPY_FREE_VARS"))
    if minor >= 11 and next(names, None) != "RESUME":
        raise DamageError
    # 3.10 counts its jumps in words. It shows in the table of lines, which now covers all the code.
    if 8 <= minor <= 10 and (sum(code.lines[::2]) == len(code.code)) != (minor == 10):
        raise DamageError
    program, previous = {}, ""
    for offset, name, number, end in raw:
        if name == "CALL_FUNCTION_EX" and minor >= 14:
            number = previous != "PUSH_NULL"
        try:
            program[offset] = [Instruction(*x) for x in _shared(code, minor, name, number, end)]
        except IndexError:
            raise DamageError from None
        previous = name
    return program


def _split(data: bytes, minor: int) -> Iterator[tuple[int, str, int, int]]:
    """The offset, name, argument and end of each instruction."""
    position = extended = 0
    while position < len(data):
        start, opcode = position, data[position]
        # Keras on Windows saves each backslash in the code as a slash, which is no opcode there.
        known = OPCODES[minor].get(ord("\\") if opcode == ord("/") and minor <= 12 else opcode)
        name, caches = known or (f"the instruction {opcode} of Python 3.{minor}", None)
        width = 1 if minor > 5 else 2 * (opcode >= 90)
        position += 1 + width
        number = extended << 8 * width | int.from_bytes(data[start + 1 : position], "little")
        extended, padding = number if name == "EXTENDED_ARG" else 0, 0
        while minor >= 11 and data[position : position + 2] == b"\0\0":
            position, padding = position + 2, padding + 1
        if not opcode or position > len(data) or caches not in (None, padding) or number >> 24:
            raise DamageError
        yield start, name, number, position


def _shared(code: Code, minor: int, name: str, number: int, end: int) -> list[tuple[str, Any]]:
    """One instruction without what is peculiar to its version."""
    family, _, rest = name.partition("_")
    if name in _WITHOUT_EFFECT:
        return []
    if name in _SYNONYMS:
        return _SYNONYMS[name]
    if "_FAST" in name:
        actions = [word for word in name.split("_") if word in ("LOAD", "STORE")]
        slots = divmod(number, 16) if len(actions) == 2 else (number,)
        return [(action, code.locals[i]) for action, i in zip(actions, slots, strict=True)]
    if family in ("BINARY", "INPLACE") and rest in _OPERATORS:
        return [("BINARY", rest)]
    if "JUMP" in name:
        distance = number * (2 if minor >= 10 else 1)
        is_relative = minor >= 11 or name == "JUMP_FORWARD"
        target = -1 if "BACKWARD" in name else distance + end * is_relative
        return [(name.replace("_FORWARD", "").replace("_ABSOLUTE", ""), target)]
    match name:
        case "LOAD_DEREF" | "STORE_DEREF":
            return [(family, code.cells[number])]
        case "LOAD_GLOBAL":
            return [("LOAD", code.names[number >> (minor >= 11)])]
        case "LOAD_ATTR" | "LOAD_METHOD":
            return [("LOAD_ATTR", code.names[number >> (minor >= 12)])]
        case "IMPORT_NAME" | "IMPORT_FROM":
            return [(name, code.names[number])]
        case "LOAD_CONST" | "KW_NAMES":
            return [(name, code.consts[number])]
        case "LOAD_SMALL_INT":
            return [("LOAD_CONST", number)]
        case "RETURN_CONST":
            return [("LOAD_CONST", code.consts[number]), ("RETURN_VALUE", 0)]
        case "BINARY_OP":  # the operators, the same in place, and since 3.14 a subscript
            subscript = number == 26 and minor >= 14
            return [("BINARY_SUBSCR", 0) if subscript else ("BINARY", (_OPERATORS * 2)[number])]
        case "BINARY_SLICE":
            return [("BUILD_SLICE", 2), ("BINARY_SUBSCR", 0)]
        case "COMPARE_OP":
            return [("COMPARE", number >> (5 if minor >= 13 else 4 if minor == 12 else 0))]
        case "CONTAINS_OP" | "IS_OP":
            return [("COMPARE", (8 if name == "IS_OP" else 6) + number)]
        case "CALL_INTRINSIC_1" if number in (5, 6):
            return [("UNARY_POSITIVE" if number == 5 else "LIST_TO_TUPLE", 0)]
        case "CALL_FUNCTION" | "CALL_FUNCTION_VAR" if minor == 5:
            return [("CALL_PAIRS", (*divmod(number, 256), name.endswith("VAR")))]
        case "CALL_FUNCTION" | "CALL_METHOD":
            return [("CALL", number)]
        case "CALL_FUNCTION_KW":
            return [("CALL_KW", number)]
    return [(name, number)]
