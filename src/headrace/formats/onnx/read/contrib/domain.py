"""The table of contrib converters, and how a node finds its own."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import require
from headrace.formats.onnx.read import halves
from headrace.formats.onnx.read.registry import CONVERTERS, Site, converts

MICROSOFT = "com.microsoft"
_NCHWC = "com.microsoft.nchwc"

converts_contrib = functools.partial(converts, domain=MICROSOFT)


def contrib_outputs(site: Site, domain: str, inputs: halves.Values) -> halves.Values | None:
    """The outputs of a node that no standard defines, or None if it has no converter."""
    if domain == _NCHWC:
        raise UnsupportedError(
            "ONNX Runtime saved this file at its level ORT_ENABLE_ALL, with weights in the layout "
            "of one CPU. Load the original model, or save it again with graph_optimization_level "
            "= onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED."
        )
    versions = CONVERTERS.get((domain, site.node.op_type))
    if versions is None:
        return None
    if domain == MICROSOFT:
        version = site.scope.opsets.get(domain, 1)
        require(version == 1, f"version {version} of {domain}")
    return halves.all_in_float32(functools.partial(versions[1], site), inputs)


def refuse_given(features: Mapping[str, object]) -> None:
    """Refuses each of these optional inputs that is given, and each attribute that is not 0."""
    for name, value in features.items():
        require(value is None or (isinstance(value, int) and value == 0), f"its {name}")
