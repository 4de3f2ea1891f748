"""Race examples/gpt2.py against the transformers library on eager PyTorch, and compare tokens.

python tools/time_gpt2.py
"""

import statistics
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import gpt2

MODEL = "distilbert/distilgpt2"
TEXT = "Arrays are the bread and butter of numerical work, and the people who use them want speed. "
PROMPT_TOKENS, NEW_TOKENS, RUNS = 128, 32, 5


def by_torch(model, prompt, count):
    tokens, cache = torch.tensor([prompt]), None
    with torch.inference_mode():
        for _ in range(count):
            found = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = found.logits.argmax(-1), found.past_key_values
            yield tokens.item()


def timed(tokens):
    """Return the tokens, the time to the first, and the time for each later one."""
    start = time.perf_counter()
    found = [next(tokens)]
    first = time.perf_counter()
    found += tokens
    return found, first - start, (time.perf_counter() - first) / (len(found) - 1)


def main():
    prompt = AutoTokenizer.from_pretrained(MODEL).encode(TEXT * 9)[:PROMPT_TOKENS]
    ours, theirs = gpt2.GPT2(gpt2.folder_of(MODEL)), AutoModelForCausalLM.from_pretrained(MODEL)
    runs = {"ndfuse": [], "torch": []}
    for _ in range(1 + RUNS):
        runs["ndfuse"].append(timed(ours.generate(prompt, NEW_TOKENS)))
        runs["torch"].append(timed(by_torch(theirs, prompt, NEW_TOKENS)))
        time.sleep(0.1)
    assert len({tuple(run[0]) for found in runs.values() for run in found}) == 1, runs
    for name, (cold, *warm) in runs.items():
        prompt_ms, token_ms = (1e3 * statistics.median(run[n] for run in warm) for n in (1, 2))
        total = cold[1] + cold[2] * (NEW_TOKENS - 1)
        print(
            f"{name}: prompt {prompt_ms:.1f} ms, token {token_ms:.2f} ms, first run {total:.1f} s"
        )
    print("The tokens are the same.")


if __name__ == "__main__":
    main()
