"""Every kind of kernel, compiled for each instruction set, and run with those that this CPU has."""

import dataclasses
import re

import numpy as np
import pytest

import headrace as hr
from comparing import floats
from headrace.backends.cpu.executable import routines_for
from headrace.backends.cpu.kernels.gather_scatter import FindBadIndex
from headrace.backends.cpu.kernels.gemm.split_steps import SplitStepGemm
from headrace.backends.cpu.kernels.kernel import Kernel, WrittenFor
from headrace.backends.cpu.llvm import compiler
from headrace.backends.cpu.llvm.target import Target, current_target
from headrace.backends.cpu.lowering.lower import lower
from headrace.backends.cpu.strings import routines as string_routines
from headrace.backends.cpu.strings.calling import Generated
from headrace.backends.cpu.vm.compiled_loop import CompiledLoop
from headrace.functional.nn.nbits import matmul_nbits
from headrace.functional.quantization import requantize
from headrace.ir.dtypes import INT32
from headrace.ops.conv.convolution import Conv
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.trees import TreeEnsemble

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "avx2": Target(X86, "x86-64-v3", "", 32, 16),
    "avx512": Target(X86, "x86-64-v4", "", 64, 32),
    "neon": Target(ARM, "generic", "", 16, 32),
}
WITH_BYTE_PRODUCTS = {
    "avx2": Target(X86, "x86-64-v3", "+avxvnni", 32, 16),
    "avx512": Target(X86, "x86-64-v4", "+avx512vnni", 64, 32),
    "neon": Target(ARM, "generic", "+dotprod", 16, 32),
}


def convolutions(feed):
    x = feed(floats(1, 45, 37, 10))
    y = hr.nn.relu6(hr.nn.conv(x, floats(1, 1, 10, 48)))
    y = hr.nn.silu(hr.nn.depthwise_conv(y, floats(3, 3, 48, 1), padding="same"))
    wide = hr.nn.conv(feed(floats(1, 16, 16, 64)), floats(3, 3, 64, 64), padding="same")
    return [hr.nn.conv(y, floats(1, 1, 48, 10)), wide, hr.image.resize(x, (7, 9))]


def transformer(feed):
    q = hr.take(feed(floats(9, 20)), feed(np.array([3, 0, 8, 8, 1])), axis=0)
    y = hr.nn.layer_norm(hr.nn.softmax(q @ feed(floats(20, 7))) @ feed(floats(7, 20)))
    return [hr.nn.softmax(y), hr.argmax(y, 1), hr.sum(hr.erf(y) + hr.log1p(hr.tanh(y)), 0)]


def tied_embedding(feed):
    ids = feed(np.array([3, 1023]))
    table = ids.graph.constant(floats(1024, 256) / 16)
    return [hr.take(table, ids, axis=0) @ table.T]


def decoder(feed):
    k, v = (
        hr.concat([feed(floats(1, n, 16)) for n in (past, 9 - past)], axis=1) for past in (8, 7)
    )
    logits = (hr.nn.softmax(feed(floats(2, 1, 16)) @ k.mT) @ v)[0] @ floats(16, 4200)
    return [k, v, hr.sort(logits), hr.top_k(logits, 3)[0]]


def attention_gradients(feed):
    q, k, v = (feed(floats(2, 7, 20)) for _ in range(3))
    return hr.grad(hr.sum(hr.sin(hr.nn.softmax(q @ k.mT) @ v)), [q, k, v])


def large_product(feed):
    packed = feed(floats(17, 1030)) @ feed(floats(1030, 260))
    narrow, turned = feed(floats(1400, 100)), feed(floats(100, 1400))
    return [packed.T, *(feed(floats(rows, 1400)) @ b for rows, b in [(2, narrow), (7, turned.T)])]


def many_parts(feed):
    return [hr.concat([feed(floats(2, width)) for width in range(1, 10)], axis=1)]


def trees(feed):
    roots, branches, firsts = (np.array(x, "int32") for x in ([0], [[1, 0, ~0, ~1]], [0, 0]))
    ensemble = TreeEnsemble("sum", 1, roots, branches, floats(1), firsts, floats(2, 1))
    return [apply(ensemble, feed(floats(9, 2)))]


def byte_products(feed):
    rng = np.random.default_rng(0)
    left, right = rng.integers(256, size=(7, 16), dtype="uint8"), rng.integers(-128, 128, (16, 70))
    g = (x := feed(left)).graph
    weights = [g.constant(each.astype("int8")) for each in (right, right // 2, right // 4)]
    return [apply(MatMul(INT32), x, each, x[0, 0], g.constant(np.int8(0))) for each in weights]


def byte_convolutions(feed):
    rng, sliding = np.random.default_rng(0), WindowAttributes((1, 1), (1, 1), "same")
    g = (x := feed(rng.integers(256, size=(1, 16, 16, 64), dtype="uint8"))).graph
    filter = g.constant(rng.integers(-128, 128, (3, 3, 64, 64), dtype="int8"))
    sums = apply(Conv(sliding, 1, INT32), x, filter, x[0, 0, 0, 0], g.constant(np.int8(0)))
    return [requantize(sums, 1, 4096, np.int8(3))]


def packed_weights(feed):
    x, levels = feed(floats(3, 16)), np.arange(48, dtype="uint8").reshape(3, 1, 16) * 5
    four, eight = ((levels[..., : 2 * bits], floats(3, 1)) for bits in (4, 8))
    y = matmul_nbits(x, *four, bits=4, depth=16)
    rounded = (
        matmul_nbits(x[:1], *weights, bits=bits, depth=16, int8_activations=True)
        for bits, weights in ((4, four), (8, eight))
    )
    return [*rounded, *hr.grad(hr.sum(y * y), [x])]


def halves(feed):
    x, wide = feed(floats(19)), feed(floats(19, dtype="float64"))
    pairs = ((x.astype(dtype), wide.astype(dtype)) for dtype in ("float16", "bfloat16"))
    return [(a * b + a).astype("float64") for a, b in pairs]


def gradients(feed):
    x, w = feed(floats(2, 6, 6, 20)), feed(floats(20, 3))
    y = hr.nn.conv(hr.nn.max_pool(x, (2, 2)) @ w, floats(3, 3, 3, 2), strides=2)
    return [*hr.grad(hr.sum(y * y), [x, w]), feed(floats(2048, 3)).T @ feed(floats(2048, 5))]


def selections(feed):
    x, ids = feed(floats(9)), feed(np.array([4, 1, 4, 0]))
    totals = hr.cumulative_sum(hr.abs(x))
    found = [hr.argwhere(x > 0), *hr.unique(ids), *hr.top_k(x, 3), hr.searchsorted(totals, x)]
    rows = hr.Ragged.from_lengths(x, ids).row_ids()
    return [*found, rows, hr.arange(ids[0]), hr.segment_max(x[:4], ids, 5)]


def detections(feed):
    boxes, scores = feed(floats(1, 9, 1, 4)), feed(floats(1, 9, 2))
    kept = hr.image.non_max_suppression(boxes[0, :, 0], scores[0, :, 0], 3)
    return [*kept, *hr.image.combined_non_max_suppression(boxes, scores, 3)]


def spectra(feed):
    return [abs(hr.fft.rfft(feed(floats(3, 12))))]


def loops(feed):
    x, n = feed(floats(5, 3)), feed(np.array(4, "int32"))
    _, sums = hr.scan(lambda total, row: (total + row * row,) * 2, hr.zeros_like(x[0]), x)
    items = hr.lists.write(x.graph.tensor_list("float32", 0, growing=True), n, x[:n])
    items = hr.lists.write(items, n - 1, x)
    return [*hr.grad(sums, [x]), hr.lists.read(hr.lists.resize(items, n + 2), n)]


FAMILIES = [convolutions, transformer, large_product, byte_products, gradients, selections, loops]
FAMILIES += [attention_gradients]
FAMILIES += [decoder, packed_weights, halves, detections, spectra]
FAMILIES += [byte_convolutions, many_parts, tied_embedding, trees]


def built(family):
    """A graph, its feeds and its fetches."""
    g, feeds = hr.Graph(), {}

    def feed(value):
        feeds[x := g.placeholder(f"x{len(feeds)}", value.dtype, value.shape)] = value
        return x

    return g, feeds, family(feed)


def routines_of(family, target):
    g, feeds, fetches = built(family)
    return routines_for(lower(g.session.plan_for(feeds, fetches, False, "native")[0], target))


def kinds_in(item):
    if dataclasses.is_dataclass(item):
        return {type(item)}.union(*map(kinds_in, vars(item).values()))
    return set().union(*map(kinds_in, item)) if isinstance(item, tuple) else set()


def kinds_of(base):
    """Those that can be launched."""
    own = {base} if base.task is not Kernel.task else set()
    return own.union(*map(kinds_of, base.__subclasses__()))


def require_compiled(routines, target):
    compiler.llvm.initialize_all_targets()
    compiler.llvm.initialize_all_asmprinters()
    for routine in routines:
        header = compiler.compile_routine(routine, target)[:20]
        assert (header[:4], header[18]) == (b"\x7fELF", 62 if target.is_x86 else 183)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_all_kinds_compile(target):
    """A new kind of kernel must join one of the families."""
    routines = {routine for family in FAMILIES for routine in routines_of(family, target)}
    missing = {CompiledLoop, *kinds_of(Kernel)} - kinds_in(tuple(routines))
    missing -= {FindBadIndex, WrittenFor}  # only packages hold them, and their tests compile them
    missing -= set() if target.is_x86 else {SplitStepGemm}
    assert not [kind.__name__ for kind in missing]
    for_strings = [x for x in vars(string_routines).values() if isinstance(x, Generated)]
    require_compiled([*routines, *for_strings], target)


@pytest.mark.parametrize("target", WITH_BYTE_PRODUCTS.values(), ids=WITH_BYTE_PRODUCTS)
def test_the_instruction_for_byte_products_compiles(target):
    for family in (byte_products, packed_weights):
        require_compiled(routines_of(family, target), target)


@pytest.mark.parametrize("target", [*TARGETS.values(), Target(X86, "x86-64", "", 16, 16)])
def test_halves_need_no_helper_library(target):
    """Its functions have names such as __truncsfhf2, and only some processes have loaded it."""
    require_compiled(routines := routines_of(halves, target), target)
    for routine in routines:
        assert not re.search(rb"__(extend|trunc|gnu_)", compiler.compile_routine(routine, target))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_oldest_cpus_get_the_same_values(family, monkeypatch):
    if current_target().is_x86:
        monkeypatch.setenv("HEADRACE_ISA", "sse2")
    g, feeds, fetches = built(family)
    assert not g.explain(feeds, fetches).fallbacks
    expected = g.run(feeds, fetches, backend="numpy")
    for actual, right in zip(g.run(feeds, fetches), expected, strict=True):
        tolerance = 2e-5 * np.abs(right[np.isfinite(right)]).max() if right.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, right, rtol=0, atol=tolerance, strict=True)
