"""Minute models of each architecture, and vocabularies of each kind with no tensors."""

import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "bench"))
import random_gguf  # noqa: E402


def vocabulary(model, tokens, kinds, **others):
    keys = {"model": model, "tokens": tokens, "token_type": np.int32(kinds), "bos_token_id": 0}
    keys |= {"eos_token_id": 0, "add_eos_token": False, **others}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def descriptions():
    words = ["<s>", "<u>", "a", "b", "c", "Ġ", "1", "Ã", "©", "ab", "Ġab", "abc", "Ã©", "11"]
    merges = ["a b", "Ġ ab", "ab c", "Ã ©", "1 1"]
    for pre in ("gpt-2", "smollm", "llama-bpe", "qwen2"):
        yield vocabulary("gpt2", words, [3, 4] + [1] * 12, pre=pre, merges=merges), []
    words = ["<s>", "<u>", "<unk>", "<0xC3>", "<0xA9>", "a", "b", "▁", "ab", "▁ab", "▁▁"]
    for squeezes in (False, True):
        keys = {"scores": -np.arange(11, dtype=np.float32), "unknown_token_id": 2}
        keys |= {"add_space_prefix": not squeezes, "remove_extra_whitespaces": squeezes}
        yield vocabulary("llama", words, [3, 4, 2, 6, 6] + [1] * 6, **keys), []
    for name, kind, width, scaling in (
        ("llama", "F16", 4, "none"),
        ("qwen2", "BF16", 4, "linear"),
        ("qwen3", "F32", 4, "yarn"),
        ("llama", "Q4_0", 32, "none"),
    ):
        shape = random_gguf.Shape(1, width, width, 2, 1, width // 2, 3, name, name == "qwen2")
        metadata = random_gguf.metadata_of(shape) | {"general.alignment": 32, "split.count": 1}
        metadata |= {f"{name}.rope.scaling.type": scaling, f"{name}.rope.scaling.factor": 2.0}
        tensors = list(random_gguf.tensors_of(shape, kind))
        yield metadata, [*tensors, ("rope_freqs.weight", (width // 4,), "F32")]


def seeds(chance):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "seed.gguf"
        for metadata, tensors in descriptions():
            contents = tensors and random_gguf.random_contents(tensors, chance.randrange(1000))
            random_gguf.write_gguf(path, metadata, tensors, contents)
            yield path.read_bytes()
