"""Whole models on three ranks, none of which has room for all, against one process."""

import json
import sys

import numpy as np
import pytest
from launch import BIN, SOURCE, TENSORYARD, answer, job, run, serve, settings

sys.path.append(str(SOURCE / "tests" / "bench"))
import random_gguf  # noqa: E402

RANKS = {"cpu:0", "mpi:1/cpu:0", "mpi:2/cpu:0"}


def capped(command, memory, *assignments):
    """The three ranks' commands."""
    cap = f"device.cpu:0.memory={memory}"
    own = settings(cap, "core.threads=1", "plan.weights=resident", *assignments)
    return [*command, "--devices", "cpu:0,mpi", *own], serve("cpu", cap), serve("cpu", cap)


def assert_shared(plan, memory):
    assert {name for node in plan["nodes"] for name in node["devices"]} == RANKS
    assert max(device["peak_bytes"] for device in plan["devices"]) <= memory
    assert sum(device["weight_bytes"] for device in plan["devices"]) > 1.5 * memory


def counters_in(trace):
    events = json.loads(trace.read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    return {(names[e["pid"]], e["name"]): e["args"]["value"] for e in events if e["ph"] == "C"}


def test_minilm(tmp_path, minilm):
    memory = 48 << 20
    command = [TENSORYARD, "run", minilm]
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 32))
    inputs = {"input_ids": tokens, "attention_mask": tokens // tokens, "token_type_ids": tokens % 2}
    for name, values in inputs.items():
        np.save(tmp_path / name, values)
        command += ["--input", f"{name}={tmp_path / name}.npy"]
    run([*command, "--devices", "cpu:0", "--output-dir", tmp_path / "one"])
    command += ["--output-dir", tmp_path / "three", "--trace", tmp_path / "trace.json"]
    plan = answer(*capped(command, memory, "plan.strategy=layer"))["plan"]
    assert_shared(plan, memory)
    one, three = (np.load(tmp_path / name / "output_0.npy") for name in ("one", "three"))
    np.testing.assert_allclose(three, one, rtol=0, atol=1e-4)

    counters = counters_in(tmp_path / "trace.json")
    for device in plan["devices"]:
        if device["name"].startswith("mpi:"):
            # The weights cross once, though the server packs them.
            sent = counters[device["name"], "bytes_from_rank_0"]
            assert 0.95 * device["weight_bytes"] < sent < 1.05 * device["weight_bytes"]
            assert counters[device["name"], "bytes_to_rank_0"] < 1 << 20
    assert counters["mpi:2/cpu:0", "bytes_from_servers"] > 0
    assert 5 * counters["mpi:1/cpu:0", "queries_sent"] < counters["mpi:1/cpu:0", "queries"]


@pytest.mark.parametrize("strategy", ["layer", "tensor"])
def test_a_language_model(tmp_path, strategy):
    model = tmp_path / "model.gguf"
    random_gguf.write_model(model, random_gguf.Shape(6, 384, 768, 6, 3, 64, 515), "Q8_0")
    memory = model.stat().st_size * 6 // 10
    command = [BIN / "tensoryard-llm", model, "--token-ids", "5,6,7,8", "--tokens", "8", "--json"]
    one = json.loads(run([*command, "--devices", "cpu:0", "--logits", tmp_path / "one.npy"]).stdout)
    ranks = capped(
        [*command, "--logits", tmp_path / "three.npy"], memory, f"plan.strategy={strategy}"
    )
    three = json.loads(job(*ranks).stdout)
    assert three["decode_plan"]["strategy"] == strategy
    assert_shared(three["decode_plan"], memory)
    logits = [np.load(tmp_path / name) for name in ("one.npy", "three.npy")]
    # A product may round its activations, and a tensor split sums in another order.
    np.testing.assert_allclose(*logits, rtol=0, atol=1e-5 if strategy == "layer" else 0.1)
    if strategy == "layer":
        assert three["token_ids"] == one["token_ids"]


def test_an_fft(tmp_path):
    command = [BIN / "example-fft", "--x", "48", "--y", "48", "--z", "48"]
    run([*command, "--devices", "cpu:0", "--output", tmp_path / "one"])
    # One device needs the signal and the spectrum at once.
    memory = 2 * 8 * 48**3 - 1
    command += ["--expect", tmp_path / "one"]
    plan = answer(*capped(command, memory, "plan.strategy=tensor"))["plan"]
    assert plan["strategy"] == "tensor"
    assert set(plan["nodes"][0]["devices"]) == RANKS
