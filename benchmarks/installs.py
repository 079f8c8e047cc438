"""Installs headrace as users do, and runs a model of each format outside the checkout.

It installs a wheel built from the working tree, and then the last commit from a git URL, each in a
new virtual environment without extras. The expected answers are those in the tests' fixtures.
It needs the `dev` extra and a package index, and stops at the first failure.
"""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from PIL import Image

import headrace as hr

ROOT = Path(__file__).resolve().parents[1]
FORMATS = ROOT / "tests" / "formats"
PROGRAM = """\
import sys, numpy as np, headrace as hr
assert hr.__file__.startswith(sys.prefix), hr.__file__
model, source, target = sys.argv[1:]
np.save("python.npy", hr.load(model).run({source: np.load("x.npy")}, target))
"""


class Case(NamedTuple):
    """A model, an input and the answer. The names default to its input and first output."""

    model: Path
    x: np.ndarray
    y: np.ndarray
    names: tuple[str, ...] = ()


def arrays(path, *keys):
    with np.load(path) as stored:
        return [stored[key] for key in keys]


def tensorflow_cases():
    digits = ROOT / "examples" / "digits"
    pixels = np.asarray(Image.open(digits / "sample.png"), np.float32)[None, ..., None] / 255
    scores = np.float32([json.loads((digits / "expected.json").read_text())["scores"]])
    yield "GraphDef", Case(digits / "digits.pb", pixels, scores)
    saved, plain = FORMATS / "tensorflow/saved/fixtures", FORMATS / "tensorflow/fixtures"
    x, y = arrays(saved / "answers.npz", "x", "classifier/logits")
    yield "SavedModel", Case(saved / "classifier", x, y, ("x", "logits"))
    yield "TF.js graph", Case(plain / "tfjs", *arrays(plain / "network.npz", "image", "scores"))


def keras_cases(folder):
    with tarfile.open(FORMATS / "keras/fixtures/models.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for title, model in {
        "TF.js layers": as_tfjs(folder / "sequential-keras2-json"),
        "Keras .h5": folder / "recurrent-keras2-h5/model.h5",
        "Keras .keras": folder / "sequential-keras3-keras/model.keras",
    }.items():
        yield title, Case(model, *arrays(model.with_name("arrays.npz"), "input_0_0", "output_0_0"))


def as_tfjs(folder):
    """Rewrites a Keras config and its weights in the layout of TF.js's converter."""
    with h5py.File(folder / "model.h5") as file:
        layers = [file[name] for name in file.attrs["layer_names"]]
        weights = {x[:-2]: layer[x][()] for layer in layers for x in layer.attrs["weight_names"]}
    entries = [{"name": name, "shape": x.shape, "dtype": "float32"} for name, x in weights.items()]
    document = {
        "format": "layers-model",
        "modelTopology": json.loads((folder / "model.json").read_text()),
        "weightsManifest": [{"paths": ["weights.bin"], "weights": entries}],
    }
    (folder / "model.h5").unlink()
    (folder / "weights.bin").write_bytes(b"".join(x.tobytes() for x in weights.values()))
    (folder / "model.json").write_text(json.dumps(document))
    return folder / "model.json"


def other_cases(folder):
    fixtures, names = FORMATS / "samediff/fixtures", ("conv2d/1/in0", "conv2d/1/out:0")
    yield "SameDiff", Case(fixtures / "ops.fb", *arrays(fixtures / "ops.npz", *names), names)

    fixtures, model = FORMATS / "onnx/read/fixtures", folder / "conv.onnx"
    conv = runpy.run_path(str(fixtures / "nodes.py"))["cases"]()["conv-0"]
    model.write_bytes(conv.model().SerializeToString())
    yield "ONNX", Case(model, conv.inputs[0], *arrays(fixtures / "answers.npz", "conv-0:0"))

    keys = (f"float images/{part}" for part in ("model", "feed 0", "run 0 0"))
    data, x, y = arrays(FORMATS / "tflite/fixtures/models.npz", *keys)
    (folder / "images.tflite").write_bytes(data.tobytes())
    yield "TFLite", Case(folder / "images.tflite", x, y)

    fixtures = FORMATS / "hr/fixtures"
    yield ".hr", Case(fixtures / "trees.hr", *arrays(fixtures / "trees.npz", "X", "variable"))


def build(folder):
    """Builds an sdist, and a wheel from it. Both must hold exactly the files that git tracks."""
    subprocess.run([sys.executable, "-m", "uv", "build", "-q", "-o", folder, ROOT], check=True)
    (sdist,), (wheel,) = folder.glob("*.tar.gz"), folder.glob("*.whl")
    tracked = set(subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines())
    with tarfile.open(sdist) as archive:
        found = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    assert found == tracked, f"the sdist and git differ in {found ^ tracked}"
    with zipfile.ZipFile(wheel) as archive:
        found = {f"src/{name}" for name in archive.namelist() if ".dist-info/" not in name}
    source = {name for name in tracked if name.startswith("src/")}
    assert found == source, f"the wheel and git differ in {found ^ source}"
    for path in sdist, wheel:
        print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB")
    return wheel


class Installation:
    """A new virtual environment, with a current folder and a code cache of its own."""

    def __init__(self, folder, requirement):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self.scripts = sysconfig.get_path("scripts", "venv", {"base": folder / "venv"})
        self.run("pip", "install", "--quiet", "--no-compile", requirement)

    def attempt(self, program, *arguments):
        variables = {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}
        variables["HEADRACE_CACHE"] = str(self.folder / "cache")
        command = [shutil.which(program, path=self.scripts), *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )

    def run(self, *command):
        done = self.attempt(*command)
        assert done.returncode == 0, f"{command} failed:\n{done.stderr}"

    def check(self, case):
        """Runs the model from Python and by the command, and draws it. Gives the largest error."""
        g = hr.load(case.model)
        source, target = case.names or (*g.inputs, next(iter(g.outputs)))
        np.save(self.folder / "x.npy", case.x)
        self.run("python", "-c", PROGRAM, case.model, source, target)
        self.run("headrace", "run", case.model, f"{source}=x.npy", "-f", target, "-o", "run.npy")
        self.run("headrace", "view", case.model, "-o", "page.html")
        results = [np.load(self.folder / name) for name in ("python.npy", "run.npy")]
        for y in results:
            np.testing.assert_allclose(y, case.y, rtol=1e-4, atol=1e-5, strict=True)
        assert "dagre" in (self.folder / "page.html").read_text(encoding="utf-8")
        for name in "python.npy", "run.npy", "page.html":
            (self.folder / name).unlink()
        return np.abs(np.stack(results) - case.y).max()

    def follow_advice(self, model):
        """Saving as ONNX needs an extra, and works after the command that its error gives."""
        convert = "headrace", "convert", model, "model.onnx"
        error = self.attempt(*convert).stderr
        assert "pip install" in error, error
        self.run(*shlex.split(error[error.index("pip install") :]))
        self.run(*convert)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        cases = dict([*tensorflow_cases(), *keras_cases(folder), *other_cases(folder)])
        sources = {"wheel": build(folder / "dist"), "git": f"git+{ROOT.as_uri()}"}
        for kind, requirement in sources.items():
            installation = Installation(folder / kind, requirement)
            for title, case in cases.items():
                print(f"{kind}: {title} is within {installation.check(case):.1e}", flush=True)
            installation.follow_advice(cases["GraphDef"].model)
            print(f"{kind}: the advice for a missing extra works")


if __name__ == "__main__":
    main()
