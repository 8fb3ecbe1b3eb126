"""Models over several simulated devices, and what the decode loop costs."""

import json
import os
import re
from dataclasses import replace

import pytest
from llm_command import BIN, check_against_numpy, llm, settings, write_byte_model, write_model
from random_gguf import SHAPES

DEEP = replace(SHAPES["tiny"], layers=6)  # 6.8 MiB of layers in F16, and 1.9 in Q4_K


def devices(count, *keys):
    names = [f"sim:{letter}" for letter in "abcd"[:count]]
    keys = ("gflops=1000", *keys)
    return [
        "--devices",
        ",".join(names),
        *settings(*(f"device.{n}.{k}" for n in names for k in keys)),
    ]


def weights_of(plan):
    return {d["name"]: d["weight_bytes"] for d in plan["devices"] if d["weight_bytes"] > 0}


def check_shared_placement(result):
    first, second = weights_of(result["prefill_plan"]), weights_of(result["decode_plan"])
    assert first == pytest.approx(second, rel=0.02)


@pytest.mark.parametrize("strategy", ["layer", "tensor"])
@pytest.mark.parametrize(
    "name, kind, count", [("tiny", "F16", 2), ("tiny-qwen2", "Q4_K", 2), ("tiny-qwen3", "Q5_0", 3)]
)
def test_splits_agree_with_numpy(folder, strategy, name, kind, count):
    model = write_model(folder / "split.gguf", replace(SHAPES[name], layers=3), kind)
    flags = [*devices(count), *settings(f"plan.strategy={strategy}"), "--batch", 16]
    result = check_against_numpy(model, kind, 20, *flags)
    for plan in (result["prefill_plan"], result["decode_plan"]):
        assert plan["strategy"] == strategy
        assert len(weights_of(plan)) == count
    check_shared_placement(result)


@pytest.mark.parametrize("kibibytes", [2700, 2900, 3300, 4200])
def test_a_model_too_large_for_one_device_is_spread(folder, kibibytes):
    model = write_model(folder / "deep.gguf", DEEP, "F16")
    flags = [*devices(4, f"memory={kibibytes}KiB"), *settings("core.fallback=forbid")]
    result = check_against_numpy(model, "F16", 8, *flags, tokens=3)
    assert len(weights_of(result["decode_plan"])) > 1
    check_shared_placement(result)


@pytest.mark.parametrize("kibibytes", [1500, 1900, 2300])
def test_what_the_devices_cannot_hold_goes_to_the_cpu(folder, kibibytes):
    model = write_model(folder / "deep.gguf", DEEP, "F16")
    flags = devices(2, f"memory={kibibytes}KiB", "link_bandwidth=1GB")
    result = check_against_numpy(model, "F16", 8, *flags, tokens=3)
    assert set(weights_of(result["decode_plan"])) == {"sim:a", "sim:b", "cpu:0"}
    check_shared_placement(result)


@pytest.mark.parametrize(
    "tokens, weights, streams",
    [
        (1, [], True),
        (1024, [], False),
        (1024, ["plan.weights=Auto"], False),
        (1024, ["plan.weights=stream"], True),
        (1, ["plan.weights=resident"], False),
    ],
)
def test_weights_are_streamed_for_a_short_reply_and_left_with_the_cpu_for_a_long_one(
    folder, tokens, weights, streams
):
    model = write_model(folder / "wide.gguf", replace(SHAPES["small"], key_heads=1), "Q8_0")
    flags = devices(1, "memory=40MiB", "gflops=100000", "link_bandwidth=4GB")
    flags += ["--prefill", 1024, "--batch", 256, "--threads", 1, "--dry-run"]
    result = llm(model, "--bench", "--tokens", tokens, *flags, *settings(*weights))
    assert (b"come from the host" in result.stderr) == streams
    assert (b"cpu:0: " in result.stderr) != streams


def test_a_model_that_fits_nowhere_is_refused_with_the_reason(folder):
    model = write_model(folder / "deep.gguf", DEEP, "F16")
    flags = [*devices(1, "memory=1MiB"), *settings("core.fallback=forbid", "plan.weights=resident")]
    message = llm(model, "--token-ids", 1, *flags, status=1).stderr.decode()
    assert "no plan fits" in message and "sim:a" in message


def test_the_plan_is_shown_before_a_device_is_touched(folder):
    model = write_model(folder / "deep.gguf", DEEP, "F16")
    flags = [*devices(1, "fail=submit:1"), *settings("core.fallback=forbid")]
    message = llm(model, "--token-ids", 1, *flags, status=1).stderr.decode()
    assert re.search(r"sim:a: 7\.\d MiB of weights.*error:", message, re.DOTALL)


@pytest.mark.parametrize("fault", [[], ["fail=open:1"]], ids=str)
def test_the_last_plan_shown_is_the_one_that_was_loaded(folder, fault):
    model = write_model(folder / "deep.gguf", DEEP, "F16")
    flags = [*devices(2), *settings(*(f"device.sim:a.{key}" for key in ("memory=4MiB", *fault)))]
    result = llm(model, "--token-ids", 1, "--tokens", 2, "--json", *flags)
    shown = result.stderr.decode().split(" placement\n")
    assert len(shown) == 2 + len(fault)
    for name, size in weights_of(json.loads(result.stdout)["prefill_plan"]).items():
        assert f"{name}: {size / 2**20:.1f} MiB of weights" in shown[-1]


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("strategy", [None, "layer", "tensor"])
def test_decoding_neither_plans_nor_allocates(folder, strategy, temperature):
    """Planning allocates, so one count shows both."""
    counter = next(BIN.parent.glob("lib*/libllm-count-allocations.so"), None)
    if counter is None:
        pytest.skip("the allocation counter is not built under a sanitizer")
    model = write_byte_model(folder / "bytes.gguf")
    flags = ["--prompt", "abc", "--temperature", temperature, "--seed", 1]
    if strategy is not None:
        flags += [*devices(2), *settings(f"plan.strategy={strategy}")]
    counts = []
    for tokens in (20, 80):
        result = llm(model, *flags, "--tokens", tokens, env={**os.environ, "LD_PRELOAD": counter})
        assert f"{tokens} tokens".encode() in result.stderr
        counts.append(int(re.findall(rb"allocations: (\d+)", result.stderr)[-1]))
    assert counts[0] == counts[1] > 0
