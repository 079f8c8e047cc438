"""What each system does in its own way. These tests are meant to run on all three."""

import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import headrace as hr
from headrace import _system
from headrace.backends.cpu.llvm import compiler
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.vm.threads import SHARED_ROUTINES


@pytest.mark.parametrize(
    ("triple", "present", "absent"),
    [
        ("arm64-apple-darwin", [b"_sched_yield", b"_clock_gettime"], b"ELF"),
        ("x86_64-pc-windows-msvc", [b"SwitchToThread", b"QueryPerformanceCounter"], b"sched_"),
    ],
)
def test_generated_code_calls_what_its_system_has(triple, present, absent):
    if sys.platform == "win32" and "apple" in triple:
        pytest.skip("llvmlite makes all code for a JIT as ELF there")
    compiler.llvm.initialize_all_targets()
    compiler.llvm.initialize_all_asmprinters()
    target = Target(triple, "generic", "", 16, 16)
    code = b"".join(compiler.compile_routine(routine, target) for routine in SHARED_ROUTINES)
    assert all(name in code for name in present) and absent not in code


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_maths_library_is_found_and_knows_the_special_values(dtype):
    values = np.array([-np.inf, -2.5, -1, -0.0, 0.3, 1, 7, np.inf, np.nan], dtype)
    g = hr.Graph()
    x = g.placeholder("x", dtype, [None])
    names = "acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p sin sinh tan tanh"
    fetches = [getattr(hr, name)(x) for name in names.split()]
    fetches += [function(x[:, None], x) for function in (hr.pow, hr.atan2, hr.fmod)]
    with np.errstate(all="ignore"):
        expected = [getattr(np, name)(values) for name in names.split()]
        expected += [function(values[:, None], values) for function in (np.pow, np.atan2, np.fmod)]
    fetches.append(hr.erf(x))
    expected.append(list(map(math.erf, values)))
    for actual, right in zip(g.run({x: values}, fetches), expected, strict=True):
        np.testing.assert_allclose(actual, right, rtol=1e-6)


def test_a_profile_counts_in_the_units_of_pythons_clock():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [300, 300])
    y, feeds = x @ x, {x: np.ones((300, 300), "float32")}
    start = time.perf_counter()
    (step,) = g.profile(feeds, y, threads=1, runs=1).steps
    # No core does these 54 million operations in 50 microseconds.
    assert 0.05 < step.ms < (time.perf_counter() - start) * 1e3


@pytest.mark.parametrize(
    ("platform", "folder"),
    [("linux", ".cache"), ("darwin", "Library/Caches"), ("win32", "AppData/Local")],
)
def test_the_cache_lies_where_the_system_keeps_those(monkeypatch, tmp_path, platform, folder):
    for name in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(sys, "platform", platform)
    assert _system.cache_home() == tmp_path / folder


@pytest.mark.parametrize("platform", sorted({sys.platform, "win32"}))
def test_two_folders_are_swapped(monkeypatch, tmp_path, platform):
    for name in "ab":
        (tmp_path / name / f"from_{name}").mkdir(parents=True)
    monkeypatch.setattr(sys, "platform", platform)
    _system.exchange(tmp_path / "a", tmp_path / "b")
    found = {x.name: os.listdir(x) for x in tmp_path.iterdir()}
    assert found == {"a": ["from_b"], "b": ["from_a"]}


def test_an_open_file_is_replaced_or_else_kept_whole(tmp_path):
    hr.Graph().save(path := tmp_path / "m.hr")
    (g := hr.Graph()).variable("w", [1.0])
    with path.open("rb"):
        if sys.platform == "win32":
            with pytest.raises(hr.FormatError, match="a program has it open"):
                g.save(path)
        else:
            g.save(path)
    assert len(hr.load(path).variables) == (sys.platform != "win32")
    assert os.listdir(tmp_path) == ["m.hr"]


def test_the_command_takes_and_prints_any_letters(tmp_path):
    g = hr.Graph()
    hr.negative(g.placeholder("温度", "float32", []))
    g.save(path := tmp_path / "модель 1.hr")
    command = [sys.executable, "-m", "headrace", "inspect", path]
    assert "温度" in subprocess.run(command, capture_output=True, check=True).stdout.decode()


def test_a_package_is_built_for_linux_on_any_system(monkeypatch, tmp_path):
    pytest.importorskip("ziglang")
    monkeypatch.setattr(_system, "IS_LINUX", False)
    g = hr.Graph()
    hr.negative(g.placeholder("x", "float32", [2]))
    package = hr.compile(g, tmp_path / "model", cpu="x86-64-v3")
    assert package.checked.startswith("not checked, as it is for Linux")
    assert (tmp_path / "model" / "libmodel.so").read_bytes().startswith(b"\x7fELF")
    assert b"\r" not in (tmp_path / "model" / "model.h").read_bytes()
