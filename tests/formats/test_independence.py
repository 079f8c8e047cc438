"""A loaded graph needs nothing of its files, and leaves nothing behind, in any format."""

import gc
import io
import pickle
import weakref

import numpy as np
import pytest

import headrace as hr
from fuzzing.seeds import MODELS
from fuzzing.trials import write_model
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def first_model(format, folder):
    return write_model(format, bytes(4), folder)[1]


@pytest.mark.parametrize("format", [*MODELS, "archive"])
def test_files_may_be_overwritten_and_cut_off(format, tmp_path):
    g = hr.load(first_model(format, tmp_path))
    before = pickle.dumps(g)
    for change in (lambda size: b"\x55" * size, lambda size: b""):
        for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            file.write_bytes(change(file.stat().st_size))
        assert pickle.dumps(g) == before


@pytest.mark.parametrize("format", MODELS)
def test_dropping_frees_the_weights_without_the_collector(format, tmp_path):
    path = first_model(format, tmp_path)
    gc.disable()
    try:
        g = hr.load(path)
        g.constant(np.zeros(1 << 23, np.uint8))  # less than 8 MiB waits for the collector
        ops = (node.op for node in g.nodes if isinstance(node.op, Constant | Variable))
        held = [weakref.ref(x) for x in (g, *(getattr(op, "storage", op) for op in ops))]
        del g
        assert [x() for x in held] == [None] * len(held)
    finally:
        gc.enable()


@pytest.fixture
def large():
    g = hr.Graph()
    g.variable("w", np.ones((256, 256), "float32"))
    return g


def test_a_graph_can_be_saved_into_its_own_file(large, tmp_path):
    large.save(path := tmp_path / "m.hr")
    g = hr.load(path)
    with open(path, "wb") as file:
        g.save(file)
    assert hr.load(path)["w"].value.sum() == g["w"].value.sum() == 256 * 256


def test_a_callers_buffer_may_be_reused(large):
    large.save(file := io.BytesIO())
    file.seek(0)
    g = hr.load(file)
    file.getbuffer()[:] = bytes(file.tell())
    assert g["w"].value.sum() == 256 * 256
