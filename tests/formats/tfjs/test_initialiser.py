"""A TF.js model's second graph fills its tables."""

import base64
import json
import struct

import pytest

import headrace as hr

SIGNATURE = {"inputs": {"words": {"name": "words:0"}}, "outputs": {"ids": {"name": "ids:0"}}}


def node(name, op, *inputs, **attributes):
    typed = {k: v if isinstance(v, dict) else {"type": f"DT_{v}"} for k, v in attributes.items()}
    return {"name": name, "op": op, "input": inputs, "attr": typed}


def table(shared_name):
    name = {"s": base64.b64encode(shared_name).decode()}
    return node("table", "HashTableV2", key_dtype="STRING", value_dtype="INT64", shared_name=name)


def write(folder, handle, shared_name, **fields):
    """A model that gives 5 for owl, 6 for kite, and else -1."""
    main = [
        handle,
        node("words", "Placeholder", dtype="STRING"),
        node("default", "Const", dtype="INT64"),
        node("ids", "LookupTableFindV2", handle["name"], "words", "default"),
    ]
    initialiser = [
        table(shared_name),
        node("keys", "Const", dtype="STRING"),
        node("values", "Const", dtype="INT64"),
        node("fill", "LookupTableImportV2", "table", "keys", "values"),
        node("done", "NoOp", "^fill"),
        node("Identity", "Identity", "table", "^done"),
    ]
    weights = [
        {"name": "default", "dtype": "int32", "shape": []},
        {"name": "values", "dtype": "int32", "shape": [2]},
        {"name": "keys", "dtype": "string", "shape": [2]},
    ]
    (folder / "shard").write_bytes(struct.pack("<3iI3sI4s", -1, 5, 6, 3, b"owl", 4, b"kite"))
    model = {
        "modelTopology": {"node": main},
        "modelInitializer": {"node": initialiser},
        "weightsManifest": [{"paths": ["shard"], "weights": weights}],
        "signature": SIGNATURE,
    }
    (folder / "model.json").write_text(json.dumps(model | fields))
    return folder


def write_with_resource(folder, shared_name, given):
    signature = {**SIGNATURE["inputs"], "unknown:0": {"name": "unknown:0", "resourceId": 66}}
    return write(
        folder,
        node("unknown", "Placeholder", dtype="RESOURCE"),
        shared_name,
        signature={**SIGNATURE, "inputs": signature},
        initializerSignature={
            "outputs": {"Identity:0": {"name": "Identity:0", "resourceId": given}}
        },
    )


def assert_looks_up(folder):
    g = hr.load(folder)
    assert list(g.inputs) == ["words"]
    assert g.run({"words": ["kite", "wren", "owl"]}, "ids", backend="numpy").tolist() == [6, -1, 5]


@pytest.mark.parametrize("shared_name", [b"", b"birds"])
def test_both_graphs_name_the_table(shared_name, tmp_path):
    assert_looks_up(write(tmp_path, table(shared_name), shared_name))


@pytest.mark.parametrize("shared_name", [b"", b"birds"])
def test_the_table_is_passed_by_its_resource_id(shared_name, tmp_path):
    assert_looks_up(write_with_resource(tmp_path, shared_name, given=66))


def test_a_resource_that_the_initialiser_does_not_give(tmp_path):
    with pytest.raises(hr.FormatError, match="no table for the input 'unknown:0'"):
        hr.load(write_with_resource(tmp_path, b"", given=67))
