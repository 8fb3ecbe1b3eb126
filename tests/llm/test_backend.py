"""One device, which --device names, against the gguf package's dequantiser and NumPy."""

import subprocess
from dataclasses import replace
from itertools import cycle

import gguf
import numpy as np
import pytest
import random_gguf
from llm_command import BIN, answer, check_against_numpy, llm, write_byte_model, write_model
from numpy_model import Model
from random_gguf import SHAPES, TYPES


def test_every_element_of_every_type_matches_the_dequantiser(folder, on_device):
    path = folder / "matrices.gguf"
    tensors = [(kind, (72, 512), kind) for kind in sorted(TYPES)]
    random_gguf.write_gguf(path, {}, tensors, random_gguf.random_contents(tensors))
    output = subprocess.check_output([BIN / "llm-dequantise", path, on_device[1]], timeout=300)
    results = np.frombuffer(output, np.float32).reshape(len(TYPES), 3, -1)
    for tensor, (rows, *products) in zip(gguf.GGUFReader(path).tensors, results, strict=True):
        expected = gguf.dequantize(tensor.data, tensor.tensor_type)
        largest = np.abs(expected).max()
        assert np.abs(rows - expected.ravel()).max() <= 1e-6 * largest, tensor.name
        # A product may round scales and weights to half. The finest type's step is 8e-3.
        for product in products:
            assert np.abs(product - expected.T.ravel()).max() <= 2e-3 * largest, tensor.name


@pytest.mark.parametrize("kind", TYPES)
def test_logits_in_each_type(folder, on_device, kind):
    model = write_model(folder / f"{kind}.gguf", SHAPES["tiny"], kind)
    check_against_numpy(model, kind, 70, *on_device)


@pytest.mark.parametrize("name", ["tiny-qwen2", "tiny-qwen3"])
@pytest.mark.parametrize("kind", ["F16", "Q4_K"])
def test_other_architectures(folder, on_device, name, kind):
    model = write_model(folder / f"{name}-{kind}.gguf", SHAPES[name], kind)
    check_against_numpy(model, kind, 19, *on_device)


def test_mixed_types_over_several_batches(folder, on_device):
    kinds = cycle(["Q6_K", "Q4_K", "Q4_K", "Q6_K", "Q5_0", "Q8_0", "F16", "Q5_K"])
    model = write_model(
        folder / "mixed.gguf",
        SHAPES["tiny"],
        edit=lambda tensors: [(n, s, next(kinds) if len(s) == 2 else k) for n, s, k in tensors],
    )
    check_against_numpy(model, "Q4_K", 40, "--batch", 16, *on_device)


@pytest.mark.parametrize("length, batch", [(1, 512), (9, 1), (33, 32), (600, 512)])
def test_any_prompt_length_and_batch(folder, on_device, length, batch):
    model = write_model(folder / "lengths.gguf", SHAPES["tiny"], "F16")
    check_against_numpy(model, "F16", length, "--batch", batch, *on_device)


@pytest.mark.parametrize("kind, precision", [("BF16", "f16"), ("Q4_K", "f16"), ("Q8_0", "bf16")])
def test_half_precision_activations(folder, on_device, kind, precision):
    model = write_model(folder / f"{kind}.gguf", SHAPES["tiny"], kind)
    check_against_numpy(model, kind, 24, "--precision", precision, *on_device)


@pytest.mark.parametrize("kind", ["F16", "Q4_K"])
@pytest.mark.parametrize("strategy", ["layer", "tensor"])
def test_splits_with_the_cpu(folder, on_device, strategy, kind):
    if on_device[1] == "cpu:0":
        pytest.skip("needs a second device")
    model = write_model(folder / f"{strategy}-{kind}.gguf", SHAPES["tiny"], kind)
    flags = ["--devices", f"{on_device[1]},cpu:0", "--set", f"plan.strategy={strategy}"]
    result = check_against_numpy(model, kind, 24, *flags, "--set", "plan.split=1,1")
    assert result["prefill_plan"]["strategy"] == result["decode_plan"]["strategy"] == strategy


def test_sampling_feeds_the_cache_as_greedy_does(folder, on_device):
    model = write_model(folder / "sampled.gguf", SHAPES["tiny"], "F16")
    check_against_numpy(model, "F16", 5, "--temperature", 1, "--top-p", 0, *on_device, tokens=20)


@pytest.mark.parametrize("choice", [[], ["--temperature", 1, "--top-p", 0]], ids=str)
def test_a_reply_fails_where_its_logits_stop_being_numbers(folder, on_device, choice):
    model = write_model(folder / "damaged.gguf")
    ids, reference = [1], Model(model)
    for _ in range(3):
        ids.append(int(reference.logits(ids)[-1].argmax()))
    assert ids[-1] not in ids[:-1]
    gguf.GGUFReader(model, "r+").tensors[0].data[ids[-1]] = np.nan  # Its embedding.
    result = llm(model, "--token-ids", 1, "--tokens", 8, *choice, *on_device, status=1)
    assert result.stdout.decode() == ",".join(map(str, ids[1:])) + "\n"
    assert b"nan: the weights are damaged" in result.stderr


def test_odd_sizes_and_scaled_partial_rotation(folder, on_device):
    shape = replace(SHAPES["tiny"], width=96, hidden=160, heads=6, key_heads=2, head_width=48)
    model = write_model(
        folder / "odd.gguf",
        shape,
        "Q8_0",
        {"llama.rope.dimension_count": 24, "llama.rope.scaling.factor": 2.0},
        lambda tensors: [*tensors, ("rope_freqs.weight", (12,), "F32")],
    )
    check_against_numpy(model, "Q8_0", 50, *on_device)


@pytest.mark.parametrize("begins", [False, True])
def test_perplexity_scores_the_second_half_of_each_context(folder, on_device, begins):
    model = write_byte_model(folder / "bytes.gguf", add_bos_token=begins)
    text = folder / "text.txt"
    text.write_bytes(bytes(np.random.default_rng(0).integers(32, 127, 140).tolist()))
    result = answer(model, "--perplexity", text, "--context", 45, "--batch", 16, *on_device)
    scores = []
    for chunk in np.reshape(([256] * begins + list(text.read_bytes()))[:135], (3, 45)):
        logits = Model(model).logits([256 if begins else chunk[0], *chunk[1:]])
        logs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        scores += [logs[i, chunk[i + 1]] for i in range(22, 44)]
    assert result["scored_tokens"] == len(scores)
    assert result["perplexity"] == pytest.approx(np.exp(-np.mean(scores)), rel=1e-3)
