"""Running tensoryard-llm, and random models for it."""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import random_gguf
from numpy_model import Model

BIN = Path(os.environ["TENSORYARD_BIN"])
PROGRAM = BIN / "tensoryard-llm"
MINUTE = random_gguf.Shape(1, 32, 64, 2, 1, 16, 300)


def command_line(*arguments):
    # A later --devices wins.
    return [PROGRAM, "--devices", "cpu", *map(str, arguments)]


def llm(*arguments, status=0, timeout=300, **options):
    result = subprocess.run(
        command_line(*arguments), capture_output=True, timeout=timeout, **options
    )
    assert result.returncode == status, result.stderr.decode()
    return result


def answer(*arguments, **options):
    return json.loads(llm(*arguments, "--json", **options).stdout)


def refusal(*arguments, status=2):
    """The one message of a command that fails at once."""
    result = llm(*arguments, status=status, timeout=10)
    message = result.stderr.decode()
    assert not result.stdout
    assert message.startswith("tensoryard-llm: error: ") and message.count("tensoryard-llm:") == 1
    return message


def run_ids(model, ids, *arguments, tokens=1):
    """The last id's logits, and the JSON answer."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "logits.npy"
        prompt = ",".join(map(str, ids))
        result = answer(
            model, "--token-ids", prompt, "--tokens", tokens, "--logits", path, *arguments
        )
        return np.load(path), result


def tokenize(model, text, *arguments):
    flags = ["--prompt-file", "/dev/stdin", "--tokenize", *arguments]
    return answer(model, *flags, input=text.encode())["prompt_ids"]


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def relative_error(found, expected):
    assert found.shape == expected.shape
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def tolerance(kind):
    return 5e-2 if kind.startswith("Q") else 1e-2


def some_ids(count, vocabulary=300):
    return np.random.default_rng(count).integers(vocabulary, size=count).tolist()


def write_model(path, shape=MINUTE, kind="F32", metadata=None, edit=list):
    """A key whose value is None is left out. `edit` changes the list of (name, shape, type)."""
    metadata = random_gguf.metadata_of(shape) | (metadata or {})
    metadata = {key: value for key, value in metadata.items() if value is not None}
    tensors = edit(list(random_gguf.tensors_of(shape, kind)))
    random_gguf.write_gguf(path, metadata, tensors, random_gguf.random_contents(tensors))
    return path


def write_with_tokenizer(path, tokens, kinds, **keys):
    keys |= {"tokens": tokens, "token_type": np.int32(kinds)}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return write_model(path, replace(MINUTE, vocabulary=len(tokens)), metadata=metadata)


def check_against_numpy(model, kind, prompt_length, *arguments, tokens=6):
    """Checks the prompt's logits, and that each generated token is the likeliest or as good as."""
    reference = Model(model)
    ids = some_ids(prompt_length)
    logits, result = run_ids(model, ids, *arguments, tokens=tokens)
    generated = result["token_ids"]
    assert len(generated) == tokens
    expected = reference.logits(ids + generated[:-1])[len(ids) - 1 :]
    error = relative_error(logits, expected[0])
    print(f"{model.name}, {prompt_length} tokens: relative error {error:.1e}")
    assert error < tolerance(kind)
    shortfalls = expected.max(1) - expected[np.arange(tokens), generated]
    assert shortfalls.max() < 3 * tolerance(kind) * expected.std()
    return result


def write_byte_model(path, **keys):
    """A model whose tokens are the 256 bytes, in order, and then <s> and </s>."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = iter(range(256, 512))
    tokens = [chr(byte if byte in printable else next(others)) for byte in range(256)]
    keys = {"model": "gpt2", "pre": "gpt-2", "merges": ["a b"], "bos_token_id": 256} | keys
    return write_with_tokenizer(path, [*tokens, "<s>", "</s>"], [1] * 256 + [3, 3], **keys)
