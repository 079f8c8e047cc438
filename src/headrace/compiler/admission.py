"""The reasons for which a request is refused before anything is planned."""

from __future__ import annotations

from collections import defaultdict

from headrace.analysis.liveness import Liveness
from headrace.compiler.plan import Request
from headrace.errors import FeedError, GraphError, UnsupportedError
from headrace.functional.tensor import Node, Tensor
from headrace.ir.fitting import not_given
from headrace.ir.names import quoted
from headrace.ops.foreign import Opaque
from headrace.ops.sources import Placeholder

_MOST_CAUSES = 6


def require_reachable(request: Request) -> None:
    for verb, items in (("feed", request.feeds), ("fetch", request.fetches)):
        for item in items:
            node = item.producer if isinstance(item, Tensor) else item
            node.require_present()
            loop = node.block.loop
            if loop and loop.owner:
                outputs = quoted(output.name for output in loop.owner.outputs)
                raise GraphError(
                    f"Cannot {verb} '{item.name}': it lies inside the loop '{loop.owner.name}', "
                    f"and has a value for each iteration. Use the loop's outputs ({outputs}), "
                    "or record it with hr.listeners.Recorder."
                )


def require_known_ops(live: Liveness) -> None:
    lacking: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    opaque = [(node, node.op) for node in live.nodes if isinstance(node.op, Opaque)]
    for node, op in [x for x in opaque if not x[1].is_consequence] or opaque:
        lacking[op.foreign_op, f": {op.reason.rstrip('.')}" if op.reason else ""].append(node)
    listed = [
        f"{op} at {quoted((node.name for node in nodes), 2)}{reason}"
        for (op, reason), nodes in lacking.items()
    ]
    if len(listed) > _MOST_CAUSES:
        listed[_MOST_CAUSES:] = [f"and {len(listed) - _MOST_CAUSES} more, as g.summary() lists"]
    if listed:
        raise UnsupportedError(
            f"The fetches need ops that headrace cannot run: {'; '.join(listed)}. "
            "Supply them with hr.load(path, custom={op: function}), or feed their outputs."
        )


def require_feeds(request: Request, live: Liveness) -> None:
    fed = set(request.feeds)
    missing = [
        (node.outputs[0], live.root_of(node).name)
        for node in live.nodes
        if isinstance(node.op, Placeholder) and node.outputs[0] not in fed
    ]
    if missing:
        raise not_given(missing)
    for node in live.nodes:
        for tensor in fed.intersection(node.baked):
            raise FeedError(
                f"Cannot feed '{tensor.name}': node {node.label} took its value as an attribute "
                "when the file was loaded."
            )
