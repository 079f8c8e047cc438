"""When code is compiled, for which CPU, and what a bad cache costs."""

import os
import shutil
import sys
import time

import numpy as np
import pytest

import headrace as hr
from comparing import floats
from headrace.backends.cpu.llvm import cache, compiler, emitter
from headrace.backends.cpu.llvm.target import current_target
from systems import needs_posix


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The routines that get compiled, with an empty cache."""
    run_small_model()  # so that the driver is loaded already
    routines, original = [], compiler.compile_routine
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        compiler, "compile_routine", lambda *args: routines.append(args[0]) or original(*args)
    )
    return routines


def small_model():
    g = hr.Graph()
    x, w = g.placeholder("x", "float32", [None, 5]), g.variable("w", floats(5, 3))
    hr.tanh(x @ w, name="y")
    return g


def run_small_model(g=None, rows=2):
    g, x = g or small_model(), floats(rows, 5)
    np.testing.assert_allclose(g.run({"x": x}, "y"), np.tanh(x @ g["w"].value), atol=1e-5)


def test_a_loop_that_is_built_again_compiles_nothing(compiled):
    def build_and_run():
        g = hr.Graph()
        x = g.placeholder("x", "float32", [None])
        first = [hr.cumulative_sum(x * n) for n in range(2, 7)]
        last = hr.while_loop(
            lambda a, *_: hr.sum(a) < 99, lambda *state: [*map(hr.cumulative_sum, state)], first
        )
        g.run({x: np.ones(3)}, [*last, *hr.grad(hr.sum(last[0] * last[1]), [x])])
        return g

    graphs = [build_and_run()]  # kept, so that each has other addresses and hashes
    compiled.clear()
    graphs += [build_and_run() for _ in range(5)]
    assert not compiled


def test_a_second_graph_finds_the_code_on_disk(compiled, tmp_path):
    run_small_model()
    assert len(compiled) == 1
    run_small_model()
    assert len(compiled) == 1


def test_new_sizes_and_new_weights_compile_nothing(compiled, monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CACHE", "/dev/null/nowhere")
    g = small_model()
    for rows in (1, 2, 7, 300):
        g.set_value("w", floats(5, 3) * rows / 100)
        run_small_model(g, rows)
    assert len(compiled) == 1


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:99] + b[99:][::-1]]
)
def test_damaged_code_is_compiled_again(compiled, tmp_path, damage):
    run_small_model()
    (entry,) = (tmp_path / "cache").glob("*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    run_small_model()
    run_small_model()
    assert len(compiled) == 2


@needs_posix
def test_a_default_folder_that_others_can_write_is_not_used(compiled, monkeypatch, tmp_path):
    monkeypatch.delenv("HEADRACE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    run_small_model()
    assert (tmp_path / "headrace").stat().st_mode & 0o077 == 0
    (tmp_path / "headrace").chmod(0o777)
    run_small_model()
    assert len(compiled) == 2


def test_a_full_cache_drops_what_was_used_longest_ago(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    monkeypatch.setenv("HEADRACE_CACHE_MB", "1")
    keys = [f"Kernel_{number:032x}" for number in range(640)]
    for age, key in enumerate(keys):
        cache.write(key, bytes(4000))
        (path,) = tmp_path.glob(f"*/{key}")
        os.utime(path, (time.time() + 60 if key == keys[0] else age, age))
        (path.parent / "notes.txt").touch()
    assert 700_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 1_000_000
    assert cache.read(keys[0]) and not cache.read(keys[1]) and cache.read(keys[-1])
    assert all((shelf / "notes.txt").exists() for shelf in tmp_path.iterdir())


def test_a_bad_limit_is_refused(compiled, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_MB", "1G")
    with pytest.raises(hr.UnsupportedError, match="HEADRACE_CACHE_MB"):
        run_small_model()


@pytest.mark.parametrize(
    "interpreter", ["working", "missing", pytest.param("failing", marks=needs_posix), "frozen"]
)
def test_many_kernels_go_to_helpers_where_those_work(compiled, monkeypatch, tmp_path, interpreter):
    monkeypatch.setattr(compiler, "available_cores", lambda: 2)
    monkeypatch.setattr(compiler, "_ROUTINES_PER_HELPER", 2)
    here, machine_for = [], emitter.machine_for
    monkeypatch.setattr(emitter, "machine_for", lambda *x: here.append(x) or machine_for(*x))
    if interpreter == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    elif interpreter != "working":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    if interpreter == "failing":
        (tmp_path / "python").symlink_to(shutil.which("false"))
    g, values = hr.Graph(), [floats(size) for size in range(2, 6)]
    feeds = {g.placeholder(f"x{len(x)}", "float32", x.shape): x for x in values}
    for x, result in zip(values, g.run(feeds, [-x for x in feeds]), strict=True):
        np.testing.assert_array_equal(result, -x)
    assert len(here) == 1 + (0 if interpreter == "working" else 4)  # one machine links
    assert len(list((tmp_path / "cache").glob("*/*"))) == 4


def test_the_instruction_set_can_be_capped(monkeypatch):
    if not current_target().is_x86:
        pytest.skip("the caps name x86's instruction sets")
    monkeypatch.setenv("HEADRACE_ISA", "sse2")
    assert current_target().vector_bytes == 16
    run_small_model()
    monkeypatch.setenv("HEADRACE_ISA", "mmx")
    with pytest.raises(hr.UnsupportedError, match="avx512, avx2, sse2"):
        run_small_model()
