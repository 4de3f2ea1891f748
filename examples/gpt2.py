"""Continue a text with GPT-2, run from its safetensors file, with a key-value cache.

    python examples/gpt2.py "The meaning of life is" [MODEL]

MODEL is a folder, or a name on huggingface.co; the default is distilbert/distilgpt2. It needs
`pip install huggingface_hub 'tokenizers<1'`.
"""

import json
import math
import sys
from pathlib import Path

import ndfuse as nd

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def gelu(x):
    return 0.5 * x * (1 + nd.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class GPT2:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        weights = nd.load(folder / "model.safetensors")
        self.weights = {name.removeprefix("transformer."): x for name, x in weights.items()}

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def normalise(self, x, name):
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred**2).mean(-1, keepdims=True) + self.config["layer_norm_epsilon"]
        scaled = centred / nd.sqrt(variance)
        return scaled * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, x, name, positions, keys, values):
        """`keys` and `values` have a slot for every position, and take in those of `x`."""
        count, (heads, slots, width) = len(x), keys.shape
        parts = self.linear(x, f"{name}.c_attn").reshape(count, 3, heads, width)
        queries, new_keys, new_values = parts.transpose(1, 2, 0, 3)
        for cache, new in ((keys, new_keys), (values, new_values)):
            if count > 1:
                cache[:, :count] = new
            else:
                # The position is an array, so that one trace serves every step.
                cache[...] = nd.where(nd.arange(slots)[:, None] == positions, new, cache)
        scores = queries @ keys.mT / math.sqrt(width)
        weights = nd.softmax(nd.where(nd.arange(slots) <= positions[:, None], scores, -nd.inf))
        mixed = (weights @ values).transpose(1, 0, 2).reshape(count, heads * width)
        return self.linear(mixed, f"{name}.c_proj")

    @nd.jit
    def advance(self, tokens, positions, cache):
        """Read a whole prompt, or one more token. Return the likeliest next, and its position."""
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][positions]
        for n, (keys, values) in enumerate(cache):
            normal = self.normalise(x, f"h.{n}.ln_1")
            x = x + self.attend(normal, f"h.{n}.attn", positions, keys, values)
            hidden = gelu(self.linear(self.normalise(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc"))
            x = x + self.linear(hidden, f"h.{n}.mlp.c_proj")
        logits = self.weights["wte.weight"] @ self.normalise(x[-1], "ln_f")
        return logits.argmax(keepdims=True), positions[-1:] + 1

    def generate(self, prompt, count):
        """Yield `count` tokens that follow those of `prompt`, each the likeliest."""
        heads, slots = self.config["n_head"], len(prompt) + count
        if not prompt or slots > self.config["n_positions"]:
            raise ValueError(f"needs 1 to {self.config['n_positions']} tokens in all, got {slots}")
        shape = (heads, slots, self.config["n_embd"] // heads)
        cache = [
            (nd.zeros(shape, nd.float32), nd.zeros(shape, nd.float32))
            for _ in range(self.config["n_layer"])
        ]
        tokens, positions = nd.asarray(prompt), nd.arange(len(prompt))
        for _ in range(count):
            tokens, positions = self.advance(tokens, positions, cache)
            yield tokens.item()


def folder_of(model):
    from huggingface_hub import snapshot_download

    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))


def main(text="The meaning of life is", model="distilbert/distilgpt2"):
    from tokenizers import Tokenizer

    folder = folder_of(model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = GPT2(folder).generate(tokenizer.encode(text).ids, 32)
    print(text + tokenizer.decode(list(tokens)))


if __name__ == "__main__":
    main(*sys.argv[1:])
