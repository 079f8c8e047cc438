"""The only files that a model's initialisers may read, such as its vocabularies."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import FormatError
from headrace.formats.common.files import file_beside, read_file
from headrace.formats.dataflow.definitions import NodeDef, Ref, no_asset
from headrace.formats.dataflow.wiring import Nodes
from headrace.formats.tensorflow.graphdef import parse_binary
from headrace.ir.dtypes import STRING

_COLLECTION = "saved_model_assets"


class Assets(NamedTuple):
    constants: Nodes  # they hold the assets' names, in place of the nodes that a server would feed
    read: Callable[[str], bytes]


def in_saved_model(meta_graph: Any, model: Callable[[], Path]) -> Assets:
    paths, constants = {}, {}
    for asset in _listed(meta_graph):
        if PureWindowsPath(asset.filename).anchor:
            raise FormatError(f"the asset {asset.filename!r} lies outside the model's folder.")
        name, node = f"assets/{asset.filename}", Ref.parse(asset.tensor_info.name).node
        paths[name] = file_beside(model(), name, "asset")
        if not paths[name].is_file():
            raise FormatError(f"the asset '{name}' does not exist.")
        value = np.array(name.encode(), STRING)
        constants[node] = NodeDef(node, "Const", attributes={"value": value})
    return Assets(
        constants, lambda name: read_file(paths[name]) if name in paths else no_asset(name)
    )


def _listed(meta_graph: Any) -> list[Any]:
    if meta_graph.asset_file_def or _COLLECTION not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def[_COLLECTION].any_list.value
    assets = [parse_binary(item.value, "AssetFileDef") for item in packed]
    if not all(assets):
        raise FormatError("its list of assets is damaged.")
    return assets


def beside_meta_graph(meta_graph: Any, model: Callable[[], Path]) -> Assets:
    """Such a graph holds the paths of the machine that trained it. Only a file's name is used."""

    def read(name: str) -> bytes:
        return read_file(file_beside(model(), PureWindowsPath(name).name, "asset"))

    return Assets({}, read)
