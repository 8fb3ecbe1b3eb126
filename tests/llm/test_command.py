"""What a user types and sees."""

import json
import os
import resource
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import pytest
from llm_command import (
    answer,
    command_line,
    llm,
    refusal,
    write_byte_model,
    write_model,
    write_with_tokenizer,
)


@pytest.fixture(scope="module")
def model(folder):
    return write_byte_model(folder / "command.gguf")


def test_help_and_version():
    assert b"--perplexity FILE" in llm("--help").stdout
    assert llm("--version").stdout.split()[1].decode() == answer("--version")["version"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "one of --prompt"),
        (["--bench", "--prompt", "a"], "one of --prompt"),
        (["--bench", "--logits", "x.npy"], "--logits does not go with --bench"),
        (["--bench", "--tokens", "1x"], '"1x" is not a whole number'),
        (["--bench", "--temperature", "nan"], '"nan" is not a number'),
        (["--bench", "--fast"], "unknown option --fast"),
        (["--bench", "--set", "core.nothing=1"], "nothing"),
        (["--prompt"], "needs a value"),
        (["--prompt", ""], "prompt is empty"),
        (["--prompt", os.fsdecode(b"ab\xc3(")], "not UTF-8 at byte 2"),
        (["--prompt", "abcdef", "--context", 4], "6 tokens do not fit in a --context of 4\n"),
        (
            ["--prompt", "abc", "--context", 8, "--tokens", 7],
            "has 3, which leaves room for --tokens 6",
        ),
        (
            ["--bench", "--context", 4, "--prefill", 0],
            "128 tokens do not fit in a --context of 4\n",
        ),
        (["--token-ids", "1,258"], 'from 0 to 257 between commas, not "258"'),
        (["--token-ids", "1,,2"], "between commas"),
        (["--perplexity", "/dev/null"], "0 tokens"),
    ],
)
def test_bad_usage_is_refused(model, arguments, message):
    assert message in refusal(model, *arguments)


def test_a_failure_is_json_too(model):
    result = answer(model, "--token-ids", "x", status=2)
    assert result["exit_status"] == 2 and "--token-ids" in result["error"]


def test_a_sliding_window_limits_the_length(folder):
    model = write_model(folder / "window.gguf", metadata={"llama.attention.sliding_window": 8})
    llm(model, "--token-ids", 1, "--tokens", 8)
    message = refusal(model, "--token-ids", 1, "--tokens", 9, status=3)
    assert "sliding window of 8" in message and "room for --tokens 8" in message
    assert len(answer(model, "--token-ids", "1,2,3")["token_ids"]) == 6


def test_streamed_text_is_whole_characters(model):
    """The tokens are random bytes, and some of them make characters together."""
    flags = [model, "--prompt", "a", "--tokens", 600, "--temperature", 50, "--seed", 3]
    result = answer(*flags)
    expected = bytes(i for i in result["token_ids"] if i < 256).decode(errors="replace")
    streamed = llm(*flags).stdout.decode()
    assert streamed == result["text"] + "\n"
    assert streamed.replace("\ufffd", "") == expected.replace("\ufffd", "") + "\n"
    assert any(0x80 <= ord(character) < 0xFFFD for character in streamed)


def on_terminal(*arguments):
    """What a terminal gets as standard output."""
    terminal, output = os.openpty()
    shown = b""
    with subprocess.Popen(command_line(*arguments), stdout=output, stderr=subprocess.DEVNULL):
        os.close(output)
        with suppress(OSError):  # How a terminal reports its end.
            while block := os.read(terminal, 4096):
                shown += block
    os.close(terminal)
    return shown.decode().replace("\r\n", "\n")


def test_a_reply_cannot_act_on_a_terminal_and_its_json_is_still_json(folder):
    name = "\x1b[2J\x7f\x9b\u202e\u2066é"
    keys = {"model": "gpt2", "pre": "gpt-2", "merges": []}
    model = write_with_tokenizer(folder / "controls.gguf", [name], [4], **keys)
    flags = [model, "--prompt", name, "--tokens", 1]
    assert llm(*flags).stdout.decode() == name + "\n"
    assert on_terminal(*flags) == r"\x1b[2J\x7f\xc2\x9b\xe2\x80\xae\xe2\x81\xa6é" + "\n"
    assert json.loads(on_terminal(*flags, "--json"))["text"] == name


def test_the_seed_decides_the_sample(model):
    flags = [model, "--token-ids", 1, "--tokens", 20, "--temperature", 1]
    first, second = answer(*flags), answer(*flags)
    assert first["token_ids"] != second["token_ids"]
    assert answer(*flags, "--seed", first["seed"])["token_ids"] == first["token_ids"]


def test_generation_stops_at_the_end_token_or_a_full_context(folder, model):
    ids = answer(model, "--prompt", "abc", "--context", 12)["token_ids"]
    assert len(ids) == 10
    ending = write_byte_model(folder / "ending.gguf", eos_token_id=ids[4])
    result = answer(ending, "--prompt", "abc")
    assert (result["stop"], result["token_ids"]) == ("end", ids[: ids.index(ids[4]) + 1])
    assert answer(ending, "--prompt", "abc", "--ignore-end", "--tokens", 10)["token_ids"] == ids


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGINT, signal.SIGTERM]], ids=len)
def test_an_interruption_ends_the_text_cleanly(model, signals):
    """Signals that come together, as those of `timeout` do, are one interruption."""
    command = command_line(model, "--token-ids", 1, "--tokens", 100000)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        start = os.read(process.stdout.fileno(), 1)
        for number in (signal.SIGSTOP, *signals, signal.SIGCONT):
            process.send_signal(number)
        output, errors = process.communicate(timeout=30)
    assert process.returncode - 128 in signals
    assert output.endswith(b"\n") and b"stop: interrupted" in errors
    assert all(0 <= int(number) < 258 for number in (start + output).split(b","))


def test_a_second_interruption_ends_a_program_that_is_stuck(model, tmp_path):
    """The logits are written once the reply has started, and here nothing reads them."""
    os.mkfifo(tmp_path / "pipe")
    command = command_line(model, "--token-ids", 1, "--logits", tmp_path / "pipe")
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        for _ in range(5):
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
    assert process.returncode == 130


def test_results_that_cannot_be_written_are_errors(model, tmp_path):
    flags = [model, "--token-ids", 1, "--tokens", 1]
    assert b"No such file" in llm(*flags, "--logits", tmp_path / "no" / "x.npy", status=2).stderr
    with open("/dev/full", "wb") as full:
        result = subprocess.run(command_line(*flags), stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"standard output" in result.stderr


def test_a_full_disk_fails_the_run_and_keeps_the_old_file(model, tmp_path):
    path = tmp_path / "logits.npy"
    path.write_text("old")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (512, 512))
    result = llm(model, "--token-ids", 1, "--logits", path, status=1, preexec_fn=limit)
    assert b"logits.npy: File too large" in result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_bench_times_both_phases_and_traces_them(model, tmp_path):
    result = answer(
        model, "--bench", "--runs", 1, "--warmup", 0, "--trace", tmp_path / "trace.json"
    )
    assert (result["prefill_tokens"], result["decode_tokens"]) == (512, 128)
    assert result["prefill_tokens_per_second"] > 0 and result["decode_tokens_per_second"] > 0
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_a_layer_is_twelve_nodes(model):
    nodes = answer(model, "--bench", "--prefill", 0, "--dry-run")["decode_plan"]["nodes"]
    assert sum(node["name"].startswith("blk.0.") for node in nodes) == 12
