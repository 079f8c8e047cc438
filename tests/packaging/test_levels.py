"""A package for two CPU levels holds its weights once, and each level gives its own bits."""

import numpy as np
import pytest

import headrace as hr
from comparing import floats
from headrace.backends.cpu.aot.library import sharing_weights
from headrace.backends.cpu.executable import NativeExecutable
from headrace.backends.cpu.llvm.target import runnable_cpus, standalone_targets, target_named
from headrace.backends.cpu.lowering.lower import lower
from headrace.ir.dtypes import INT32
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.runtime.plans import limits_for


@pytest.fixture(scope="module")
def plan():
    """A product whose last panel is not full, a Winograd convolution, and a product of bytes."""
    g, rng = hr.Graph(), np.random.default_rng(0)
    rows, image = g.placeholder("rows", "float32", [None, 300]), floats(1, 16, 16, 64)
    pixels = g.placeholder("pixels", "float32", image.shape)
    levels = g.placeholder("levels", "uint8", [7, 16])
    weights = g.constant(rng.integers(-128, 128, (16, 70), dtype="int8"))
    outputs = [
        rows @ floats(300, 250),
        hr.nn.conv(pixels, floats(3, 3, 64, 60), padding="same"),
        apply(MatMul(INT32), levels, weights, levels[0, 0], g.constant(np.int8(0))),
    ]
    return g.session.plan_for(None, outputs, False, "native")[0]


def test_avx512_reads_the_weights_of_avx2(plan):
    known = standalone_targets()
    targets = sharing_weights({cpu: known[cpu] for cpu in ("x86-64-v4", "x86-64-v3")}, plan)
    wide, narrow = ({x.weight for x in lower(plan, each).weights} for each in targets.values())
    assert wide == narrow != {x.weight for x in lower(plan, known["x86-64-v4"]).weights}


@pytest.mark.skipif("x86-64-v3" not in runnable_cpus(), reason="it runs AVX2")
def test_wider_vectors_give_their_own_bits_from_narrower_panels(plan):
    own = {cpu: target_named(cpu) for cpu in runnable_cpus()[:2]}
    targets = next(iter(sharing_weights(own, plan).values())), next(iter(own.values()))
    shared, alone = (NativeExecutable(lower(plan, target)) for target in targets)
    levels = np.random.default_rng(1).integers(256, size=(7, 16), dtype="uint8")
    for rows in (1, 29):
        run = [floats(rows, 300), floats(1, 16, 16, 64), levels], limits_for(2, None)
        np.testing.assert_equal(shared.run(*run), alone.run(*run))
