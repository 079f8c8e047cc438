"""Measures the machine's peak arithmetic and memory bandwidth, and the large kernels' shares."""

import argparse
import ctypes
import functools
import operator
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import headrace as hr
from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import horizontal_reduce
from headrace.backends.cpu.llvm.compiler import Library
from headrace.backends.cpu.llvm.target import current_target
from headrace.ir.dtypes import FLOAT32, INT64
from reporting import print_table

SUMS, FMA_STEPS = 12, 10_000_000  # enough independent sums to hide an FMA's latency
STREAMS, FAR_BYTES = 8, 512 << 20  # far more than any cache holds
RANDOM = np.random.default_rng(0)


def result_of(sums):
    """Something that depends on all sums, so that LLVM keeps them."""
    total = functools.reduce(operator.add, (x.value for x in sums))
    return horizontal_reduce(total, operator.add).cast(INT64)


@immutable
class MultiplyAdds:
    """Only FMAs on registers. It takes the address of some zeros, and the number of steps."""

    arity = 2

    def write(self, code):
        zeros, lanes = code.pointer(code.arguments[0], FLOAT32), code.target.lanes(FLOAT32)
        factor, *firsts = ((zeros + i * lanes).load(lanes) for i in range(SUMS + 1))
        sums = [*map(code.variable, firsts)]
        for _ in code.range(0, code.arguments[1]):
            for total in sums:
                total.value = total.value.fma(factor, factor)
        code.give(result_of(sums))


@immutable
class Reads:
    """Adds up several streams side by side. It takes their address and the length of each."""

    arity = 2

    def write(self, code):
        x, length = code.pointer(code.arguments[0], FLOAT32), code.arguments[1]
        lanes = code.target.lanes(FLOAT32)
        sums = [code.variable(code.constant(0, FLOAT32, lanes)) for _ in range(STREAMS)]
        for at in code.range(0, length, lanes):
            for stream, total in enumerate(sums):
                total.value += (x + stream * length + at).load(lanes)
        code.give(result_of(sums))


def seconds(call):
    call()
    return min(timeit.repeat(call, number=1, repeat=9))


def peaks(threads):
    """Operations and bytes a second."""
    target = current_target()
    library = Library([MultiplyAdds(), Reads()], target)
    signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)
    length = FAR_BYTES // (4 * threads * STREAMS) // 1024 * 1024 + 80  # off the same cache sets

    def timed(routine, arrays, count):
        function = signature(library.address(routine))
        with ThreadPoolExecutor(threads) as pool:
            return seconds(lambda: [*pool.map(lambda x: function(x.ctypes.data, count), arrays)])

    zeros, far = np.zeros((threads, 1024), "f"), np.ones((threads, STREAMS * length), "f")
    flops = 2 * threads * SUMS * target.lanes(FLOAT32) * FMA_STEPS
    return flops / timed(MultiplyAdds(), zeros, FMA_STEPS), far.nbytes / timed(Reads(), far, length)


def floats(*shape):
    return RANDOM.random(shape, np.float32) - 0.5


def dense(rows, depth, columns, activation=hr.identity):
    weights = floats(depth, columns)
    return (lambda x: activation(x @ weights + floats(columns))), [floats(rows, depth)]


def attention(q, k, v):
    return hr.nn.softmax(q @ k.mT / 8) @ v


def layer_norm(x):
    centred = x - hr.mean(x, -1, keepdims=True)
    return centred * hr.rsqrt(hr.mean(centred * centred, -1, keepdims=True) + 1e-5)


def arithmetic_cases():
    """Each has a name, its operations, a function of tensors, and their values."""
    yield "GEMM, 384 x 768 by 3,072", 2 * 384 * 768 * 3072, *dense(384, 768, 3072)
    yield "the same with GELU", 2 * 384 * 768 * 3072, *dense(384, 768, 3072, hr.nn.gelu)
    yield "GEMM, both fed, 1,024 cubed", 2 * 1024**3, operator.matmul, [*floats(2, 1024, 1024)]
    filter = floats(1, 1, 256, 256)
    convolve = functools.partial(hr.nn.conv, filter=filter)
    yield "1 x 1 convolution, 56 x 56 x 256", 2 * 56**2 * 256**2, convolve, [floats(1, 56, 56, 256)]
    for heads, tokens, size in ((6, 1500, 64), (192, 128, 32)):
        name = f"attention, {heads} heads of {tokens:,} x {size}"
        yield name, 4 * heads * tokens**2 * size, attention, [*floats(3, heads, tokens, size)]


def memory_cases():
    """Each has a name, the bytes that it reads and writes, and then as above."""
    columns = FAR_BYTES // 4096
    yield "one row by 512 MiB of weights", FAR_BYTES, *dense(1, 1024, columns)
    cache = floats(2, 64, 1, columns // 8, 64)
    yield (
        "attention, 4 heads a group, 1 query",
        FAR_BYTES,
        attention,
        [floats(64, 4, 1, 64), *cache],
    )
    rows = [floats(columns // 4, 1024)]
    yield "softmax, rows of 1,024", FAR_BYTES // 2, hr.nn.softmax, rows
    yield "layer norm, rows of 1,024", FAR_BYTES // 2, layer_norm, rows


def rate(work, build, arrays, threads):
    g = hr.Graph()
    inputs = [g.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]
    call = g.function(inputs, build(*inputs), threads=threads)
    return work / seconds(functools.partial(call, *arrays))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    kinds = ("GFLOP/s", "FMAs alone", arithmetic_cases), ("GB/s", "reads alone", memory_cases)
    for peak, (unit, limit, cases) in zip(peaks(threads), kinds, strict=True):
        rates = {limit: peak} | {name: rate(*case, threads) for name, *case in cases()}
        rows = [[name, f"{x / 1e9:.1f}", f"{x / peak:.0%}"] for name, x in rates.items()]
        print_table(f"Float32 with threads={threads}", ["kernel", unit, "share"], rows)


if __name__ == "__main__":
    main()
