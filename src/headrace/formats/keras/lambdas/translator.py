"""Walks a decompiled function, and builds the nodes that its framework would."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace.errors import Error, UnsupportedError
from headrace.formats.keras.lambdas import constants, names
from headrace.formats.keras.lambdas.library import Library
from headrace.formats.keras.lambdas.names import Path
from headrace.formats.keras.lambdas.syntax import Import, Stop, text
from headrace.ir.dtypes import name_of
from headrace.layers.axes import rank, sizes
from headrace.layers.operations import OPERATIONS
from headrace.ops.operands import is_tensor

MISFITS = (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

# Python's function, TensorFlow's name and that of Keras 3. Without names, the tensor's operator.
_OPERATORS: dict[type, tuple[Any, ...]] = {
    ast.Add: (operator.add, "math.add", "Add"),
    ast.Sub: (operator.sub, "math.subtract", "Subtract"),
    ast.Mult: (operator.mul, "math.multiply", "Multiply"),
    ast.Div: (operator.truediv, "math.truediv", "TrueDivide"),
    ast.FloorDiv: (operator.floordiv, "math.floordiv", "FloorDivide"),
    ast.Mod: (operator.mod, "math.floormod", "Mod"),
    ast.Pow: (operator.pow, "math.pow", "Power"),
    ast.MatMult: (operator.matmul, "linalg.matmul", "Matmul"),
    ast.Lt: (operator.lt, "math.less", "Less"),
    ast.LtE: (operator.le, "math.less_equal", "LessEqual"),
    ast.Gt: (operator.gt, "math.greater", "Greater"),
    ast.GtE: (operator.ge, "math.greater_equal", "GreaterEqual"),
    ast.Eq: (operator.eq, "math.equal", "Equal"),
    ast.NotEq: (operator.ne, "math.not_equal", "NotEqual"),
    ast.BitAnd: (operator.and_,),
    ast.BitOr: (operator.or_,),
    ast.BitXor: (operator.xor,),
    ast.LShift: (operator.lshift,),
    ast.RShift: (operator.rshift,),
    ast.USub: (operator.neg,),
    ast.UAdd: (operator.pos,),
    ast.Invert: (operator.invert,),
}


class StoppedError(UnsupportedError):
    """Names the part of a function that could not be translated."""


class MissingGlobalError(StoppedError):
    """A global that is read as a value, which the user can give."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the file does not hold the global name `{name}`")
        self.name = name


class Translator:
    """One call of a function. Its values are tensors, plain values and paths."""

    def __init__(self, library: Library, variables: Mapping[str, Any]) -> None:
        self._library, self._variables = library, dict(variables)
        self._budget = constants.Budget()

    def run(self, body: list[ast.stmt]) -> Any:
        for statement in body:
            match statement:
                case Stop():
                    raise StoppedError(f"{statement.reason} is not read")
                case ast.Return(ast.expr() as value):
                    return self._value(value)
                case ast.If(test, then, otherwise):
                    return self.run(then if self._holds(test) else otherwise)
                case ast.Assign([target], value):
                    self._assign(target, self._value(value))
                case ast.Expr(value):
                    self._value(value)
                case ast.Import([alias]) | ast.ImportFrom(_, [alias]):
                    module = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
                    self._variables[alias.asname or alias.name] = names.resolved(
                        module + alias.name
                    )
        raise AssertionError("a decompiled block ends in a return, a branch or a stop")

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._variables[target.id] = value
        elif isinstance(target, ast.Tuple):
            parts = list(value)
            if len(parts) != len(target.elts):
                raise StoppedError(f"`{text(target)}` cannot take {len(parts)} values")
            for inner, part in zip(target.elts, parts, strict=True):
                self._assign(inner, part)

    def _holds(self, test: ast.expr) -> bool:
        if is_tensor(value := self._value(test)) or isinstance(value, Path):
            raise StoppedError(f"only a run knows whether `{text(test)}` holds")
        return bool(value)

    def _value(self, node: ast.expr) -> Any:
        try:
            with np.errstate(all="ignore"):
                value = self._computed(node)
            self._budget.spend(value)
        except StoppedError:
            raise
        except MISFITS as error:
            raise StoppedError(f"at `{text(node)}`, {str(error).rstrip('.')}") from None
        return value

    def _object(self, node: ast.expr) -> Any:
        """What is called or has attributes. No plain value can stand for such a global."""
        try:
            return self._value(node)
        except MissingGlobalError as error:
            raise StoppedError(str(error)) if isinstance(node, ast.Name) else error from None

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        groups = (
            self._value(x.value) if isinstance(x, ast.Starred) else [self._value(x)] for x in nodes
        )
        return [value for group in groups for value in group]

    def _computed(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case Import():
                return names.resolved(node.id)
            case ast.Name(name) if name in self._variables:
                return self._variables[name]
            case ast.Name(name) if name in names.GLOBALS:
                return Path(names.GLOBALS[name])
            case ast.Name(name):
                raise MissingGlobalError(name)
            case ast.Tuple(items):
                return tuple(self._values(items))
            case ast.List(items):
                return self._values(items)
            case ast.Slice(start, stop, step):
                return slice(*(x and self._value(x) for x in (start, stop, step)))
            case ast.IfExp(test, then, otherwise):
                return self._value(then if self._holds(test) else otherwise)
            case ast.UnaryOp(ast.Not(), operand):
                return not self._holds(operand)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)][0](self._value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._binary(op, self._value(left), self._value(right))
            case ast.Subscript(value, key):
                return _item(self._value(value), self._value(key))
            case ast.Attribute(value, name):
                return _attribute(self._object(value), name)
            case ast.Call(function, args, keywords):
                called, listed = self._callable(function), self._values(args)
                options = {str(x.arg): self._value(x.value) for x in keywords}
                match function:
                    case ast.Attribute(ast.Name("K"), name) if "K" not in self._variables:
                        self._library.require_one_reading(name, listed, options)
                return called(*listed, **options)
        raise UnsupportedError("it is not read")

    def _callable(self, node: ast.expr) -> Callable[..., Any]:
        if not isinstance(node, ast.Attribute):
            function = self._object(node)
        elif isinstance(owner := self._object(node.value), Path):
            function = _attribute(owner, node.attr)
        else:
            return _method(owner, node.attr)
        if isinstance(function, Path) and (found := self._library.find(function)):
            return found
        raise StoppedError(f"`{text(node)}` is not among the functions that are read")

    def _binary(self, op: ast.AST, a: Any, b: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            if not any(x is None or isinstance(x, bool) for x in (a, b)):
                raise UnsupportedError("`is` is only read beside None, True or False")
            if any(is_tensor(x) and x.ndim == 0 for x in (a, b)):
                raise UnsupportedError("Keras may have had None for a size that only a run knows")
            return (a is b) == isinstance(op, ast.Is)
        if isinstance(a, Path) or isinstance(b, Path):
            raise UnsupportedError("an operand is not among the constants that are read")
        on_tensors = is_tensor(a) or is_tensor(b)
        if isinstance(op, ast.cmpop) and constants.has_tensor([a, b]):
            if not on_tensors or isinstance(op, ast.In | ast.NotIn):
                raise UnsupportedError("only a run knows the values")
            if isinstance(op, ast.Eq | ast.NotEq) and self._library.may_be_tensorflow_1:
                raise UnsupportedError("TensorFlow 1 compares tensors by identity, and 2 by value")
        if isinstance(op, ast.In | ast.NotIn):
            return (a in b) == isinstance(op, ast.In)
        function, *known = _OPERATORS[type(op)]
        if not on_tensors:
            return constants.combined(function, a, b)
        return self._library.operator(*known)(a, b) if known else function(a, b)


def _item(x: Any, key: Any) -> Any:
    keys = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, list | tuple | np.ndarray | bool) for item in keys):
        raise UnsupportedError("indexing by a list or an array is not read")
    return OPERATIONS["__operators__.getitem"](x, key) if is_tensor(x) else x[key]


def _attribute(x: Any, name: str) -> Any:
    """A shape is a tuple, with a tensor for each size that only a run knows."""
    match name:
        case _ if isinstance(x, Path):
            return names.resolved(f"{x.name}.{name}")
        case "shape" | "_keras_shape" if is_tensor(x):
            return tuple(sizes(x))
        case "ndim" if is_tensor(x):
            return rank(x)
        case "dtype" if is_tensor(x):
            return name_of(x.dtype)
        case "T" if is_tensor(x) or isinstance(x, np.ndarray):
            return x.T
        case "shape" if isinstance(x, np.ndarray):
            return x.shape
        case "ndims" | "rank" if isinstance(x, tuple):
            return len(x)
        case "value" if isinstance(x, int):  # of TensorFlow 1's Dimension
            return x
        case "base_dtype" | "name" if isinstance(x, str):
            return x
    raise UnsupportedError(f"the attribute `{name}` is not read")


def _method(x: Any, name: str) -> Callable[..., Any]:
    match name:
        case "get_shape" if is_tensor(x):
            return lambda: tuple(sizes(x))
        case "as_list" if isinstance(x, tuple):
            return lambda: list(x)
        case "reshape" if isinstance(x, np.ndarray):
            return lambda *shape: x.reshape(*shape)
        case "astype" if isinstance(x, np.ndarray):
            return lambda dtype: constants.FUNCTIONS["numpy.array"](x, dtype)
    raise UnsupportedError(f"the method `{name}` is not read")
