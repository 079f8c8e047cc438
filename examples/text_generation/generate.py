"""Generates text from an exported decoder, a token at a time, with its key-value cache.

python examples/text_generation/generate.py FOLDER PROMPT
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

import headrace as hr

PAST, PRESENT = "past_key_values", "present"


def continuation(g, prompt, temperature=0.0, seed=None):
    """Yields the tokens that follow those of a prompt, without end."""
    past = [name for name in g.inputs if name.startswith(PAST)]
    fetches = ["logits", *(name.replace(PAST, PRESENT) for name in past)]
    # Each part of the cache is [batch, heads, tokens, head], and starts with no tokens.
    cache = [np.zeros((1, g[x].shape[1], 0, g[x].shape[3]), g[x].dtype) for x in past]
    new, total, random = list(prompt), 0, np.random.default_rng(seed)
    while True:
        total += len(new)
        feeds = {"input_ids": [new], "attention_mask": np.ones((1, total), "int64")}
        if "position_ids" in g.inputs:
            feeds["position_ids"] = np.arange(total - len(new), total)[None]
        logits, *cache = g.run(feeds | dict(zip(past, cache, strict=True)), fetches)
        # The largest after Gumbel noise is a draw from the softmax.
        scores = logits[0, -1] + temperature * random.gumbel(size=logits.shape[-1])
        new = [int(scores.argmax())]
        yield new[0]


def main():
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with model.onnx and the tokenizer's files")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    args = parser.parse_args()

    tokenizer, text = AutoTokenizer.from_pretrained(args.folder), args.prompt
    if is_chat := bool(tokenizer.chat_template):
        turn = {"role": "user", "content": text}
        text = tokenizer.apply_chat_template([turn], tokenize=False, add_generation_prompt=True)
    prompt = tokenizer.encode(text, add_special_tokens=not is_chat)
    tokens = continuation(hr.load(args.folder / "model.onnx"), prompt, args.temperature)
    answer = itertools.takewhile(lambda token: token != tokenizer.eos_token_id, tokens)
    print(tokenizer.decode(list(itertools.islice(answer, args.tokens))))


if __name__ == "__main__":
    main()
