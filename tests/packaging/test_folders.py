"""A package's files: from C, on other CPUs, through pip, when damaged and when replaced."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import headrace as hr
from headrace.backends.cpu.llvm.target import runnable_cpus
from headrace.cli.main import main
from headrace.packaging import checking
from headrace.packaging.folders import replacing

DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "digits.pb"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86-64's levels")


def needs(*programs):
    missing = [x for x in programs if not shutil.which(x)]
    return pytest.mark.skipif(bool(missing), reason=f"it needs {missing}")


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)


def built_example(compiler, folder, path):
    flags = "-Wall", "-Wextra", "-Werror", "-std=c99", f"-L{folder}", f"-l{folder.name}"
    done = run(compiler, folder / "example.c", *flags, f"-Wl,-rpath,{folder}", "-o", path)
    assert not done.returncode, done.stderr
    return path


def assert_scores(command, tmp_path):
    image = np.random.default_rng(0).random((2, 8, 8, 1), np.float32)
    image.tofile(tmp_path / "image")
    head, _, values = run(*command, tmp_path / "image", check=True).stdout.rpartition(":")
    expected = hr.load(DIGITS).run({"image": image}, "scores", backend="numpy")
    assert head == "scores:0 [2, 10]"
    np.testing.assert_allclose(np.array(values.split(), float), expected[0], rtol=1e-4, atol=1e-6)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """From the command, with its defaults."""
    folder = tmp_path_factory.mktemp("packages") / "digits"
    result = CliRunner().invoke(main, ["compile", str(DIGITS), "-o", str(folder)])
    assert "input: image:0 float32[?, 8, 8, 1]\noutput: scores:0 float32[?, 10]\n" in result.output
    return folder


@on_x86
@needs("gcc", "qemu-x86_64")
def test_the_c_example_and_a_cpu_that_is_too_old(digits, tmp_path):
    example = built_example("gcc", digits, tmp_path / "example")
    assert_scores([example], tmp_path)
    done = run("qemu-x86_64", "-cpu", "Nehalem", example)
    assert done.returncode == 1
    assert done.stderr.endswith("compiled for x86-64-v3. Compile it again with --cpu x86-64-v2.\n")


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_arm64(tmp_path):
    hr.compile(hr.load(DIGITS), folder := tmp_path / "arm", cpu="arm64")
    example = built_example("aarch64-linux-gnu-gcc", folder, tmp_path / "example")
    assert_scores(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", example], tmp_path)


@needs("gcc")
def test_names_stay_text_in_c(busy, tmp_path):
    lines = run(built_example("gcc", busy.folder, tmp_path / "example"), check=True).stdout
    assert f"\n{busy.odd} [0, 2, 8]:\n" in lines
    assert "\ncalls []: 11\n" in lines


def test_pip_takes_it_and_a_forked_child_runs_it(busy, tmp_path):
    build = f"import _wheel; print(_wheel.build_wheel({str(tmp_path)!r}), end='')"
    name = run(sys.executable, "-B", "-c", build, cwd=busy.folder, check=True).stdout
    assert name.endswith(f"-py3-none-manylinux_2_17_{platform.machine()}.whl")
    zipfile.ZipFile(tmp_path / name).extractall(tmp_path / "site")
    program = f"""
import os, sys
sys.modules.update(headrace=None, llvmlite=None)
import busy
feeds = {{"x": [[1] * 8] * 999, "ids": [[0, 0]] * 999, {busy.odd!r}: 1}}
parent = busy.run(feeds, threads=2)
if not os.fork():
    child = busy.run(feeds, threads=2)
    print((child["y"] == parent["y"]).all(), child["calls"])
"""
    assert run(sys.executable, "-c", program, cwd=tmp_path / "site").stdout == "True 12\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "so it is cut off or from another build"),
        (lambda data: data[:-1] + b"!", "is from another build than the library"),
        (lambda data: None, "No such file"),
    ],
)
def test_other_weights_are_an_error_at_import(busy, tmp_path, imported, damage, message):
    folder = shutil.copytree(busy.folder, tmp_path / "damaged")
    data = damage((weights := folder / "weights.bin").read_bytes())
    weights.unlink() if data is None else weights.write_bytes(data)
    with pytest.raises(ValueError, match=message):
        imported(folder)
    for name in [x for x in sys.modules if x.startswith("damaged")]:
        del sys.modules[name]


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_library_that_is_cut_off_is_an_error_at_import(busy, tmp_path, share):
    library = shutil.copytree(busy.folder, tmp_path / "busy") / "libbusy.so"
    os.truncate(library, int(library.stat().st_size * share))
    assert "is cut off. Copy" in run(sys.executable, "-c", "import busy", cwd=tmp_path).stderr


def test_the_next_run_removes_only_what_a_killed_one_has_left(tmp_path):
    program = """
import pathlib, sys
from headrace.packaging.folders import replacing
with replacing(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""
    command = [sys.executable, "-c", program, tmp_path / "new" / "model"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with replacing(tmp_path / "model"):
            assert len(os.listdir(tmp_path)) == 2
        other.kill()
    with replacing(tmp_path / "model"):
        pass
    assert os.listdir(tmp_path) == ["model"]


def test_neither_its_name_nor_the_working_folder_gets_in_the_way(tmp_path, monkeypatch):
    g = hr.Graph()
    g.outputs = {"y": g.constant(2.0)}
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hr.FormatError, match="it is the working folder"):
        hr.compile(g, ".")
    Path("pickle.py").write_text("raise SystemExit('a script of the same name')")
    assert "same bits" in hr.compile(g, "check", cpu=runnable_cpus()[0]).checked


def test_only_a_package_that_passes_its_check_replaces_the_old(busy, tmp_path, monkeypatch):
    folder, g = shutil.copytree(busy.folder, tmp_path / "model"), hr.Graph()
    g.outputs = {"y": g.constant(2.0)}
    before = {x.name: x.stat().st_ino for x in folder.iterdir()}
    with monkeypatch.context() as patch, pytest.raises(hr.RunError, match="gives another 'y'"):
        patch.setattr(checking, "_outputs", lambda *_: [np.float32(3)])
        hr.compile(g, folder, cpu=runnable_cpus()[0])
    assert {x.name: x.stat().st_ino for x in folder.iterdir()} == before
    hr.compile(g, folder, cpu=runnable_cpus()[0])
    assert (folder / "libmodel.so").exists() and not (folder / "libbusy.so").exists()
    assert os.listdir(tmp_path) == ["model"]


def test_no_file_of_the_user_s_is_lost(busy, tmp_path):
    (own := tmp_path / "own").mkdir()
    for folder in (own, shutil.copytree(busy.folder, tmp_path / "added")):
        (folder / "notes.txt").write_text("mine")
        for path in (folder, folder / "notes.txt"):
            with pytest.raises(hr.FormatError, match=r"notes\.txt"):
                hr.compile(busy.graph, path)
        assert (folder / "notes.txt").read_text() == "mine"
