"""A model that fixtures/make_models.py wrote, with the calls that Keras answered."""

import json

import numpy as np

import headrace as hr

RTOL = 1e-4
ATOL = 1e-5  # of an answer's largest value, if that is over 1: sums cancel near zero


class Recorded:
    def __init__(self, folder):
        self.folder = folder
        self.case = json.loads((folder / "case.json").read_text())
        self.path, self.labels = folder / self.case["file"], self.case["labels"]

    def disagreements(self, g, backend):
        """A line for each output of each call that is not Keras's. It names the layer."""
        inputs = [g.inputs[name] for name in self.case.get("inputs", g.inputs)]
        outputs = [g.outputs[name] for name in self.case.get("outputs", g.outputs)]
        if len(outputs) != len(self.labels):
            return [f"{len(outputs)} outputs, where Keras has {len(self.labels)}"]
        with np.load(self.folder / "arrays.npz") as file:
            arrays = dict(file)
        found = []
        for number, call in enumerate(self.case["calls"]):
            if call == "reset":
                hr.layers.reset_states(g)
            feeds = {x: arrays[f"input_{number}_{i}"] for i, x in enumerate(inputs)}
            results = _results(g, feeds, outputs, training=call == "train", backend=backend)
            for i, (label, result) in enumerate(zip(self.labels, results, strict=True)):
                if fault := _fault(result, arrays[f"output_{number}_{i}"]):
                    found.append(f"call {number} ({call}), output {i}, {label}: {fault}")
        return found


def _results(g, feeds, outputs, **options):
    """The outputs' values, or for each that cannot run, its error."""
    try:
        return g.run(feeds, outputs, **options)
    except hr.Error as error:
        if len(outputs) == 1:
            return [error]
        return [_results(g, feeds, [output], **options)[0] for output in outputs]


def _fault(result, answer):
    if isinstance(result, Exception):
        return str(result)
    if (result.dtype, result.shape) != (answer.dtype, answer.shape):
        return f"{result.dtype}{result.shape}, where Keras gives {answer.dtype}{answer.shape}"
    if not np.allclose(result, answer, RTOL, ATOL * max(1, np.abs(answer).max())):
        return f"off by {np.abs(result - answer).max():.2g}"
    return None
