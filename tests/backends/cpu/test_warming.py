"""Code that was stored ahead of time, and who uses it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import headrace as hr
from comparing import floats
from headrace.backends.cpu.llvm import compiler, target
from headrace.cli.main import main

pytestmark = pytest.mark.skipif(not target.current_target().is_x86, reason="names x86's CPUs")

WITHOUT_COMPILER = """
import sys, numpy as np, headrace as hr
from headrace.backends.cpu.llvm import compiler
compiler.compile_routine = None
words = np.array([str(n % 7) for n in range(500)], object)
y, same = hr.load(sys.argv[1]).run({"x": np.ones((3, 5)), "words": words}).values()
print(y.sum(), same.sum())
"""


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HEADRACE_ISA", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def cpus(monkeypatch):
    """The CPU of each routine that gets compiled."""
    names, original = [], compiler.compile_routine
    monkeypatch.setattr(
        compiler, "compile_routine", lambda *x: names.append(x[1].cpu) or original(*x)
    )
    return names


def dense(columns=3):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 5])
    hr.nn.relu(x @ g.variable("w", np.ones((5, columns), "f")), name="y")
    return g


def test_a_process_with_no_home_compiles_nothing_from_a_read_only_cache(folder, tmp_path):
    g = dense()
    hr.equal(g.placeholder("words", "string", [None]), "0")
    g.save(model := tmp_path / "model.hr")
    umask = os.umask(0o022)
    try:
        result = CliRunner().invoke(main, ["warm", str(model), "--cpu", "x86-64-v2"])
    finally:
        os.umask(umask)
    assert result.output == f"The code for x86-64-v2 is in {folder}.\n"
    for path in (folder, *folder.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644)
        path.chmod(path.stat().st_mode & 0o555)
    command = [sys.executable, "-c", WITHOUT_COMPILER, model]
    output = subprocess.check_output(command, env={**os.environ, "HOME": "/nowhere"}, text=True)
    assert output.split() == ["45.0", "72"]


def test_only_a_warmed_plan_on_a_cpu_that_suffices_uses_the_code(cpus, monkeypatch):
    if target.current_target().vector_bytes < 32:
        pytest.skip("needs AVX2")
    dense().warm(cpu="x86-64-v3")
    assert set(cpus) == {"x86-64-v3"}
    cpus.clear()
    x = np.abs(floats(2, 5))
    np.testing.assert_allclose(dense().run({"x": x}, "y"), x @ np.ones((5, 3)), rtol=1e-6)
    assert not cpus
    dense(4).run({"x": x})
    assert set(cpus) == {target.current_target().cpu}
    cpus.clear()
    monkeypatch.setenv("HEADRACE_ISA", "sse2")
    dense().run({"x": x})
    assert set(cpus) == {"x86-64"}


@pytest.mark.parametrize(
    ("lacking", "usable"),
    [("avx512vl", ["x86-64-v3", "x86-64"]), ("fma", ["x86-64"]), ("popcnt", ["x86-64"])],
)
def test_a_cpu_that_lacks_a_feature_never_gets_its_code(monkeypatch, lacking, usable):
    features = target.llvm.get_host_cpu_features()
    features.update(dict.fromkeys(features, True), **{lacking: False})
    monkeypatch.setattr(target.llvm, "get_host_cpu_features", lambda: features)
    monkeypatch.setattr(target, "_runnable", target._runnable.__wrapped__)
    for cpu in ("x86-64", "x86-64-v3", "x86-64-v4"):
        target.cache.note_warmed(cpu)
    assert [x.cpu for x in target.warmed_targets()] == usable


def test_a_branch_that_the_sizes_decide_needs_an_example(cpus):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, None])
    y = hr.cond(hr.equal(hr.shape(x)[1], 1), lambda: hr.squeeze(x, 1), lambda: x) + 1
    with pytest.raises(hr.FeedError, match="through the branch 'cond'"):
        g.warm()
    g.warm({x: np.zeros((3, 1))})
    cpus.clear()
    assert g.run({x: [[1], [2]]}, y).tolist() == [2, 3] and not cpus


def test_warming_that_would_not_help_is_refused(monkeypatch):
    with pytest.raises(hr.UnsupportedError, match="native, x86-64-v4, x86-64-v3"):
        dense().warm(cpu="pentium")
    g = hr.Graph()
    hr.exp(g.placeholder("x", "float32", None))
    with pytest.raises(hr.FeedError, match="rank of 'x'"):
        g.warm()
    monkeypatch.setenv("HEADRACE_CACHE_MB", "0")
    with pytest.raises(hr.RunError, match="did not keep"):
        dense().warm()
    monkeypatch.setenv("HEADRACE_CACHE", "/dev/null/nowhere")
    with pytest.raises(hr.RunError, match="Cannot write the code cache"):
        dense().warm()


def test_explain_and_profile_show_the_kernels_of_the_warmed_code(cpus):
    if not target.current_target().supports("avx2"):
        pytest.skip("needs AVX2")
    g = hr.Graph()
    x = g.placeholder("x", "float32", [64, 64])
    g.outputs = {"y": x @ g.variable("w", floats(64, 64) + 100 * np.eye(64, dtype="f"))}
    hr.edit.quantize(g)
    own = [step.kernels for step in g.explain().steps]
    g.warm(cpu="x86-64")
    warmed = [step.kernels for step in g.explain().steps]
    assert warmed != own
    cpus.clear()
    assert [step.kernels for step in g.profile({x: floats(64, 64)}, runs=1).steps] == warmed
    assert not cpus
