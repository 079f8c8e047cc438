"""What a decompiled function's tree has beyond Python's own nodes, and how it is printed."""

from __future__ import annotations

import ast
from typing import Any

from headrace.formats.keras.lambdas.marshalled import Code

STAR_ARGS, STAR_KEYWORDS = 0x4, 0x8
_MOST_SHOWN = 400


class Import(ast.Name):
    """A module or one of its members, by its dotted name. Nothing is imported."""

    def bound_to(self, name: str) -> ast.stmt:
        module, _, member = self.id.rpartition(".")
        names = [ast.alias(member, None if name == member else name)]
        return ast.ImportFrom(module, names, 0) if "." in self.id else ast.Import(names)


class Stop(ast.Expr):
    """The place beyond which a branch could not be read. It shows what was being computed."""

    reason: str

    @classmethod
    def at(cls, reason: str, stack: list[ast.expr]) -> Stop:
        rest = ast.Constant(...)
        stop = cls(ast.Tuple([*stack, rest]) if stack else rest)
        stop.reason = reason
        return stop


def literal(value: Any) -> ast.expr:
    """A constant as it is written, so that it reads the same whether or not Python folded it."""
    if isinstance(value, Code):
        return ast.Name("<function>")
    if isinstance(value, tuple):
        return ast.Tuple(list(map(literal, value)))
    if isinstance(value, slice):
        bounds = value.start, value.stop, value.step
        return ast.Slice(*(None if x is None else literal(x) for x in bounds))
    if isinstance(value, int | float) and str(value)[0] == "-":
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value)


def height(node: ast.AST) -> int:
    """The levels of an expression, which each node remembers."""
    if "height" not in vars(node):
        vars(node)["height"] = 1 + max(map(height, ast.iter_child_nodes(node)), default=0)
    return int(vars(node)["height"])


def parameters(code: Code) -> list[str]:
    """The positional ones, those that are keywords only, and then any `*args` and `**kwargs`."""
    named = code.positional + code.keyword_only
    stars = ["*"] * bool(code.flags & STAR_ARGS) + ["**"] * bool(code.flags & STAR_KEYWORDS)
    return [*code.locals[:named], *map("".join, zip(stars, code.locals[named:], strict=False))]


def source(code: Code, body: list[ast.stmt]) -> str:
    """The function as Python: a lambda if it is one expression."""
    listed = ", ".join(parameters(code))
    match body:
        case [ast.Return(ast.expr() as value)]:
            return f"lambda {listed}: {text(value)}"
    lines = [line for statement in body for line in text(statement).split("\n")]
    return "\n    ".join([f"def {code.name}({listed}):", *lines])


def brief(source: str) -> str:
    """On one line, for a message."""
    line = "; ".join(map(str.strip, source.split("\n"))).replace(":; ", ": ")
    half = _MOST_SHOWN // 2
    return line if len(line) <= _MOST_SHOWN else f"{line[:half]} ... {line[-half:]}"


def text(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(_plain(node)))


def _plain(node: Any) -> Any:
    """A copy that has only Python's own nodes and names."""
    if isinstance(node, list):
        return list(map(_plain, node))
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Name):
        return ast.Name(node.id.replace("%", "_"))
    kind = ast.Expr if isinstance(node, Stop) else type(node)
    return kind(**{key: _plain(value) for key, value in ast.iter_fields(node)})
