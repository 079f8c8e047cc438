"""The exported models, as the measuring processes see them. Nothing here imports an engine."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
NAMES = [
    "mobilenet_v2",
    "resnet50",
    "efficientnet_b0",
    "tiny_mlp",
    "scalar_loop",
    "lstm_loop",
    "ssdlite",
]
TOLERANCE = 2e-3  # of an answer's largest value


class Workload:
    """A model's files, which are exported on first use."""

    def __init__(self, name):
        self.folder = HERE.parent / "build" / "benchmarks" / name
        if not (self.folder / "names.json").exists():
            print(f"Exporting {name} to {self.folder}", file=sys.stderr)
            command = [sys.executable, HERE / "exports.py", name, self.folder]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
        names = json.loads((self.folder / "names.json").read_text())
        self.source, self.fetches = names["source"], names["fetches"]
        self.feed = np.load(self.folder / "feed.npy")

    def require_right(self, results):
        """Holds an engine's results against those of a TensorFlow session."""
        with np.load(self.folder / "answers.npz") as answers:
            for name, result, answer in zip(self.fetches, results, answers.values(), strict=True):
                allowed = TOLERANCE * np.abs(answer).max()
                if result.shape != answer.shape or not np.all(np.abs(result - answer) <= allowed):
                    raise ValueError(f"its values of {name} are not TensorFlow's")
