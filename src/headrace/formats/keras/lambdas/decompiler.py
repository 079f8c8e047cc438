"""Turns bytecode into a syntax tree, by following it with expressions on the stack.

The tree is made of the standard library's `ast` records, for their printer. It is never compiled.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from headrace.errors import UnsupportedError
from headrace.formats.keras.lambdas.bytecode import disassemble
from headrace.formats.keras.lambdas.marshalled import Code, DamageError, read_code
from headrace.formats.keras.lambdas.syntax import Import, Stop, brief, height, literal, source

MAX_STEPS = 4000  # instructions, over all branches. Long names and constants count as several
MAX_HEIGHT = 48  # of an expression
MAX_BRANCHES = 16  # within each other

_OPERATORS: dict[str, Any] = {
    **{"ADD": ast.Add, "SUBTRACT": ast.Sub, "MULTIPLY": ast.Mult, "TRUE_DIVIDE": ast.Div},
    **{"FLOOR_DIVIDE": ast.FloorDiv, "MODULO": ast.Mod, "POWER": ast.Pow, "XOR": ast.BitXor},
    **{"MATRIX_MULTIPLY": ast.MatMult, "AND": ast.BitAnd, "OR": ast.BitOr},
    **{"LSHIFT": ast.LShift, "RSHIFT": ast.RShift, "UNARY_NOT": ast.Not},
    **{"UNARY_NEGATIVE": ast.USub, "UNARY_POSITIVE": ast.UAdd, "UNARY_INVERT": ast.Invert},
}
_COMPARISONS: list[Any] = [ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE]
_COMPARISONS += [ast.In, ast.NotIn, ast.Is, ast.IsNot]
_REFUSED = {
    **dict.fromkeys(("GET_ITER", "SETUP_LOOP", "JUMP_BACKWARD"), "a loop"),
    **dict.fromkeys(("MAKE_FUNCTION", "LOAD_CLOSURE"), "an inner function or a comprehension"),
    **dict.fromkeys(("RAISE_VARARGS", "LOAD_ASSERTION_ERROR"), "an exception that it raises"),
    "STORE_SUBSCR": "an assignment to an element",
    "CALL_FUNCTION_EX": "a call with `**`",
}
_GENERATOR = 0x20 | 0x80 | 0x200


class Function(NamedTuple):
    code: Code
    body: list[ast.stmt]
    source: str


def decompile(data: bytes) -> Function:
    """The function, if all the versions of Python that could have written it agree on it."""
    readings: defaultdict[int, dict[str, Function]] = defaultdict(dict)
    for code in read_code(data):
        if code.handlers or code.flags & _GENERATOR:
            raise UnsupportedError("its function has a comprehension, `try`, `with` or `yield`")
        for minor in code.versions:
            with suppress(DamageError):
                walk = _Walk(code, minor)
                body = walk.block(0, [], 0)
                function = Function(code, body, source(code, body))
                readings[walk.unknown].setdefault(function.source, function)
    if not readings:
        raise UnsupportedError("its code is damaged, or not that of Python 3.5 to 3.14")
    # Each version lacks the opcodes of the next, so those that know the most of them count.
    function, *others = readings[min(readings)].values()
    if others:
        both = " or as ".join(f"`{brief(x.source)}`" for x in (function, others[0]))
        raise UnsupportedError(f"its code reads as {both}, depending on the version of Python")
    return function


class _Walk:
    """Each branch is followed to its return, so what comes after an `if` is in both of its arms."""

    def __init__(self, code: Code, minor: int) -> None:
        program = disassemble(code, minor)
        self._program = [(offset, *x) for offset, listed in program.items() for x in listed]
        self._starts: dict[int, int] = {}
        index = 0
        for offset, listed in program.items():
            self._starts[offset], index = index, index + len(listed)
        self._steps = self._temporaries = 0
        self._keywords: tuple[str, ...] = ()
        self.unknown = sum(not name.isupper() for _, name, _ in self._program)

    def block(self, index: int, stack: list[Any], depth: int) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        try:
            while True:
                (offset, name, argument), index = self._program[index], index + 1
                self._steps += 1 + len(repr(argument)) // 32
                if self._steps > MAX_STEPS or depth > MAX_BRANCHES:
                    raise UnsupportedError("its function is too long")
                if name == "RETURN_VALUE":
                    (value,) = stack
                    return [*body, ast.Return(value)]
                if "JUMP" in name and argument <= offset:
                    return [*body, Stop.at("a loop", stack)]
                if name == "JUMP":
                    index = self._starts[argument]
                elif "JUMP" in name:
                    return self._branch(name, index, self._starts[argument], stack, body, depth)
                elif not self._step(name, argument, stack, body):
                    return [*body, Stop.at(_REFUSED.get(name, name), stack)]
                elif stack and height(stack[-1]) > MAX_HEIGHT:
                    self._spill(stack, body)
        except (LookupError, ValueError, TypeError, AttributeError):
            raise DamageError from None

    def _branch(
        self, name: str, index: int, target: int, stack: list[Any], body: list[ast.stmt], depth: int
    ) -> list[ast.stmt]:
        if name.endswith("OR_POP"):
            self._spill(stack, body)
        test = stack.pop()
        kept = [test] * name.endswith("OR_POP")
        arms = self.block(target, stack + kept, depth + 1), self.block(index, stack, depth + 1)
        if "NONE" in name:
            test = ast.Compare(test, [ast.Is()], [ast.Constant(None)])
        then, otherwise = arms[::-1] if "FALSE" in name or "NOT_NONE" in name else arms
        match then, otherwise:
            case [ast.Return(ast.expr() as a)], [ast.Return(ast.expr() as b)]:
                return [*body, ast.Return(ast.IfExp(test, a, b))]
        return [*body, ast.If(test, then, otherwise)]

    def _step(self, name: str, argument: Any, stack: list[Any], body: list[ast.stmt]) -> bool:
        """Follows an instruction that does not jump. Tells whether it is one that can be read."""
        match name:
            case "STORE":
                self._store(ast.Name(argument), stack, body)
            case "UNPACK_SEQUENCE" if argument <= 256:
                targets = [self._temporary() for _ in range(argument)]
                self._store(ast.Tuple([*targets]), stack, body)
                stack += reversed(targets)
            case "POP_TOP":
                if not isinstance(value := stack.pop(), ast.Name):
                    body.append(ast.Expr(value))
            case "COPY":
                self._spill(stack, body)
                stack.append(stack[-argument])
            case "SWAP":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "KW_NAMES":
                self._keywords = argument
            case _:
                if (value := self._expression(name, argument, stack)) is None:
                    return False
                stack.append(value)
        return True

    def _expression(self, name: str, argument: Any, stack: list[Any]) -> ast.expr | None:
        def pop(count: int) -> list[Any]:
            return [stack.pop() for _ in range(count)][::-1]

        match name:
            case "LOAD":
                return ast.Name(argument)
            case "LOAD_CONST":
                return literal(argument)
            case "LOAD_ATTR" if isinstance(stack[-1], Import):
                return Import(f"{stack.pop().id}.{argument}")
            case "LOAD_ATTR":
                return ast.Attribute(stack.pop(), argument)
            case "IMPORT_FROM":
                return Import(f"{stack[-1].id}.{argument}")
            case "IMPORT_NAME":
                level, members = pop(2)
                whole = isinstance(members, ast.Tuple)
                return Import(
                    "." * bool(level.value) + (argument if whole else argument.split(".")[0])
                )
            case "BINARY":
                left, right = pop(2)
                return ast.BinOp(left, _OPERATORS[argument](), right)
            case "UNARY_NEGATIVE" | "UNARY_POSITIVE" | "UNARY_INVERT" | "UNARY_NOT":
                return ast.UnaryOp(_OPERATORS[name](), stack.pop())
            case "COMPARE":
                left, right = pop(2)
                return ast.Compare(left, [_COMPARISONS[argument]()], [right])
            case "BINARY_SUBSCR":
                return ast.Subscript(*pop(2))
            case "BUILD_SLICE" if argument in (2, 3):
                return ast.Slice(
                    *(None if getattr(x, "value", 0) is None else x for x in pop(argument))
                )
            case "BUILD_TUPLE" | "BUILD_LIST":
                return (ast.Tuple if "TUPLE" in name else ast.List)(pop(argument))
            case "BUILD_TUPLE_UNPACK" | "BUILD_TUPLE_UNPACK_WITH_CALL" | "BUILD_LIST_UNPACK":
                items = [x for part in pop(argument) for x in _spread(part)]
                return (ast.Tuple if "TUPLE" in name else ast.List)(items)
            case "LIST_EXTEND" | "LIST_APPEND" if argument == 1:
                start, more = pop(2)
                return ast.List(start.elts + (_spread(more) if "EXTEND" in name else [more]))
            case "LIST_TO_TUPLE":
                return ast.Tuple(stack.pop().elts)
            case "CALL" | "CALL_KW":
                keys = [x.value for x in stack.pop().elts] if name == "CALL_KW" else self._keywords
                (function, *args), self._keywords = pop(argument + 1), ()
                cut = len(args) - len(keys)
                return _call(function, args[:cut], keys, args[cut:])
            case "CALL_PAIRS":
                rest, pairs = pop(argument[2]), pop(2 * argument[0])
                function, *args = pop(argument[1] + 1)
                args += [x for part in rest for x in _spread(part)]
                return _call(function, args, [x.value for x in pairs[::2]], pairs[1::2])
            case "CALL_FUNCTION_EX" if not argument:
                function, packed = pop(2)
                return ast.Call(function, _spread(packed), [])
        return None

    def _store(self, target: ast.expr, stack: list[Any], body: list[ast.stmt]) -> None:
        value = stack.pop()
        if isinstance(target, ast.Name):
            self._spill(stack, body, target.id)
        if isinstance(value, Import) and isinstance(target, ast.Name):
            body.append(value.bound_to(target.id))
            return
        # Where `a, b = x` stores its parts, their names take the places of the temporaries.
        last = body[-1] if body else None
        parts = getattr(last.targets[0], "elts", []) if isinstance(last, ast.Assign) else []
        if value in parts and value.id[0] == "%" and value not in stack:
            parts[parts.index(value)] = target
        else:
            body.append(ast.Assign([target], value, lineno=0))

    def _spill(self, stack: list[Any], body: list[ast.stmt], changing: str = "") -> None:
        """Names what is on the stack, so that it is computed once and before a variable changes."""
        for i, value in enumerate(stack):
            is_name = isinstance(value, ast.Name) and (
                value.id != changing or type(value) is Import
            )
            if not is_name and not isinstance(value, ast.Constant):
                stack[i] = self._temporary()
                body.append(ast.Assign([stack[i]], value, lineno=0))

    def _temporary(self) -> ast.Name:
        self._temporaries, self._steps = self._temporaries + 1, self._steps + 1
        return ast.Name(f"%{self._temporaries}")  # which no variable can be called


def _spread(value: ast.expr) -> list[ast.expr]:
    return value.elts if isinstance(value, ast.Tuple | ast.List) else [ast.Starred(value)]


def _call(function: ast.expr, args: list[Any], keys: Any, values: list[Any]) -> ast.Call:
    if not all(isinstance(key, str) for key in keys):
        raise DamageError
    return ast.Call(function, args, [ast.keyword(*x) for x in zip(keys, values, strict=True)])
