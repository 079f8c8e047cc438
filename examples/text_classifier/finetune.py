"""Fine-tunes a published ONNX encoder as a classifier of raw sentences.

python examples/text_classifier/finetune.py [MODEL.hr]
"""

import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import headrace as hr

ENCODER = "Xenova/all-MiniLM-L6-v2"
SENTENCES = Path(__file__).with_name("sentences.tsv")
TOPICS = ["account", "billing", "delivery"]


def classifier():
    """The tokenizer, the encoder with all its weights trainable, and a head on the tokens' mean."""
    encoder = hr.load(hf_hub_download(ENCODER, "onnx/model.onnx"))
    hr.edit.unfreeze(encoder)
    tokenize = hr.strings.tokenizer(hf_hub_download(ENCODER, "tokenizer.json"), padding="longest")

    g = hr.Graph(seed=0)
    ids, mask = tokenize(g.placeholder("sentence", "string", [None]))
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": hr.zeros_like(ids)}
    tokens = hr.edit.call(g, encoder, feeds, "last_hidden_state", name="encoder")
    present = mask.astype("float32")[:, :, None]
    sentence = hr.sum(tokens * present, 1) / hr.sum(present, 1)
    weights = g.variable("head/weights", np.zeros((sentence.shape[1], len(TOPICS)), "float32"))
    logits = sentence @ weights + g.variable("head/bias", np.zeros(len(TOPICS), "float32"))
    names = g.constant(TOPICS)
    g.outputs = {
        "guess": hr.take(names, hr.argmax(logits, axis=1)),
        "probabilities": hr.nn.softmax(logits),
    }
    label = hr.Table.of_positions(names).lookup(g.placeholder("topic", "string", [None]), -1)
    return g, {"ids": ids, "mask": mask}, hr.loss.sparse_softmax_cross_entropy(label, logits)


def main(path):
    training, held_out = hr.data.split(SENTENCES, 0.25, stratify="topic")
    g, tokens, loss = classifier()
    options = {"loss": loss, "batch_size": 12, "seed": 0}
    # The head learns alone at first, so that it does not pull the encoder about while it is poor.
    hr.fit(g, training, optimizer=hr.optim.Adam(1e-2), variables="head", epochs=2, **options)
    hr.fit(g, training, optimizer=hr.optim.Adam(3e-5), epochs=3, **options)
    g.save(path, optimizer_state=False)
    # ONNX has no tokenizers, so that file starts from the ids.
    hr.edit.extract(g, tokens, ["probabilities"]).save(Path(path).with_suffix(".onnx"))

    saved = hr.load(path)
    print(hr.evaluate(saved, held_out, hr.metrics.Accuracy(None, "probabilities"), by="topic"))
    print(saved.run({"sentence": ["My parcel never arrived."]}, "guess"))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "classifier.hr")
