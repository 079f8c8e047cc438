"""Exports published PyTorch models to ONNX, and holds headrace's results to ONNX Runtime's."""

import argparse
import sys
from pathlib import Path

import numpy as np

from reporting import print_table

FOLDER = Path("build/benchmarks/pytorch")
TOLERANCE = 1e-4  # of a result's largest magnitude
LAYERS, HEADS, HEAD_SIZE = 6, 12, 64  # of distilgpt2
PAST = [f"past_{kind}_{layer}" for layer in range(LAYERS) for kind in ("key", "value")]
PRESENT = [name.replace("past", "present") for name in PAST]


def resnet18():
    """Each model comes with example inputs, their open axes, and the names of its outputs."""
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    axes = {"images": {0: "batch", 2: "height", 3: "width"}}
    return model, {"images": torch.randn(2, 3, 224, 224)}, axes, ["logits"]


def dinov2():
    import torch
    import transformers

    class Features(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")

        def forward(self, images):
            result = self.model(images)
            return result.last_hidden_state, result.pooler_output

    axes = {"images": {0: "batch", 2: "height", 3: "width"}}
    return Features(), {"images": torch.randn(2, 3, 224, 224)}, axes, ["tokens", "pooled"]


def distilgpt2():
    import torch
    import transformers

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

        def forward(self, *inputs):
            tokens, mask, *past = inputs
            cache = transformers.DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(tokens, attention_mask=mask, past_key_values=cache).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    inputs = {"tokens": torch.ones(2, 3).long(), "mask": torch.ones(2, 8).long()}
    inputs |= {name: torch.randn(2, HEADS, 5, HEAD_SIZE) for name in PAST}
    axes = {"tokens": {0: "batch", 1: "new"}, "mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in PAST}
    return Decoder(), inputs, axes, ["logits", *PRESENT]


def exported(make, exporter):
    path = FOLDER / f"{make.__name__}-{exporter}.onnx"
    if not path.exists():
        import torch

        model, inputs, axes, outputs = make()
        options = {"dynamic_axes": axes}
        if exporter == "dynamo":
            shapes = tuple(axes.values())
            options = {"dynamic_shapes": (shapes,) if make is distilgpt2 else shapes}
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )
    return path


def classify(run):
    """Yields the results of several runs, each with other sizes."""
    random = np.random.default_rng(0)
    for shape in [(1, 3, 224, 224), (2, 3, 98, 154)]:
        yield run({"images": random.normal(size=shape).astype(np.float32)})


def generate(run):
    """A prompt with an empty cache, and then greedy steps that are fed the engine's own cache."""
    tokens = np.array([[464, 3139, 286, 4881, 318]])
    past = [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)] * len(PAST)
    for _ in range(8):
        mask = np.ones((1, past[0].shape[2] + tokens.shape[1]), np.int64)
        logits, *past = run({"tokens": tokens, "mask": mask, **dict(zip(PAST, past, strict=True))})
        yield [logits, *past]
        tokens = logits[:, -1:].argmax(-1)


def largest_error(path, scenario):
    import onnxruntime

    import headrace as hr

    session, graph = onnxruntime.InferenceSession(path), hr.load(path)
    ours = scenario(lambda feeds: list(graph.run(feeds).values()))
    theirs = scenario(lambda feeds: session.run(None, feeds))
    errors = []
    for results in zip(ours, theirs, strict=True):
        for got, expected in zip(*results, strict=True):
            assert got.shape == expected.shape, (got.shape, expected.shape)
            errors.append(np.abs(got - expected).max() / np.abs(expected).max())
    return np.max(errors), len(graph.explain().fallbacks)


SCENARIOS = {resnet18: classify, dinov2: classify, distilgpt2: generate}


def report(results, tool):
    """Prints the errors by model and tool. Gives whether any is too large, as an exit status."""
    rows = [[*key, f"{error:.1e}", str(left)] for key, (error, left) in results.items()]
    header = ["model", tool, "largest error", "steps left to NumPy"]
    print_table("Against ONNX Runtime, as a share of each result's largest magnitude", header, rows)
    return not all(error <= TOLERANCE for error, _ in results.values())


def main():
    names = [make.__name__ for make in SCENARIOS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    exporters = ["dynamo", "torchscript"]
    parser.add_argument("--exporters", nargs="+", choices=exporters, default=exporters)
    arguments = parser.parse_args()
    results = {
        (make.__name__, exporter): largest_error(exported(make, exporter), scenario)
        for make, scenario in SCENARIOS.items()
        if make.__name__ in arguments.models
        for exporter in arguments.exporters
    }
    return report(results, "exporter")


if __name__ == "__main__":
    sys.exit(main())
