"""Compares sentences with the published encoder all-MiniLM-L6-v2, downloaded into ./minilm."""

import headrace as hr

encoder = hr.load("minilm/onnx/model.onnx")
g = hr.Graph()  # a tokenizer, the encoder and pooling, as one graph
ids, mask = hr.strings.tokenizer("minilm/tokenizer.json")(g.placeholder("text", "string", [None]))
feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
hidden = hr.edit.call(g, encoder, feeds, "last_hidden_state")
vectors = hr.layers.unit_normalization((hidden * (mask[..., None] == 1)).sum(axis=1))

texts = ["How do I reset my password?", "I forgot my login details.", "The train leaves at noon."]
print(g.run({"text": texts}, vectors @ vectors[0]).round(2))  # each text's similarity to the first
