"""Exports a Hugging Face language model as one ONNX file with a key-value cache.

python examples/text_generation/export.py FOLDER [MODEL]
"""

import sys
from pathlib import Path

import torch
import transformers


class Step(torch.nn.Module):
    """New tokens and the cache in; the last token's logits and the longer cache out."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        tokens, mask, *past = inputs
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        result = self.model(tokens, attention_mask=mask, past_key_values=cache, logits_to_keep=1)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def main(folder, name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    # No size is 1 here, since the exporter would take that for a constant.
    layers = model(torch.ones(2, 5).long()).past_key_values.layers
    past = [x.detach() for layer in layers for x in (layer.keys, layer.values)]
    parts = [f"{i}.{kind}" for i in range(len(layers)) for kind in ("key", "value")]
    axes = {0: "batch", 1: "new"}, {0: "batch", 1: "total"}, *[{0: "batch", 2: "past"}] * len(past)
    torch.onnx.export(
        Step(model).eval(),
        (torch.ones(2, 3).long(), torch.ones(2, 8).long(), *past),
        Path(folder, "model.onnx"),
        input_names=["input_ids", "attention_mask", *(f"past_key_values.{x}" for x in parts)],
        output_names=["logits", *(f"present.{x}" for x in parts)],
        dynamic_shapes=(axes,),
        verbose=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
