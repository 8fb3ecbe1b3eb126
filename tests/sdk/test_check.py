"""tensoryard-check passes a sound plugin, and names the requirement that each fault breaks."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(os.environ["TENSORYARD_BIN"])
FAULTY = PROGRAMS / "libtest-sdk-faulty.so"
PRODUCTS = ["--only", "matmul f32[33,65]", "--only", "matmul f32[64,64]"]


def check(*arguments, fault="", plugin=FAULTY):
    command = [PROGRAMS / "tensoryard-check", plugin, *arguments]
    return subprocess.run(
        command, env=os.environ | {"FAULT": fault}, capture_output=True, text=True
    )


def report(*arguments, fault=""):
    result = check("--json", *arguments, fault=fault)
    return result.returncode, json.loads(result.stdout)


def test_a_sound_plugin_passes_and_what_it_declines_is_unsupported():
    status, found = report("--every", "7", "--jobs", "2")
    assert (status, found["failed"], found["not_run"]) == (0, 0, 0)
    assert found["passed"] > 50
    softmaxes = [x for x in found["checks"] if x["name"].startswith("softmax")]
    assert {(x["verdict"], x["detail"]) for x in softmaxes} == {("unsupported", "not here")}


def test_a_node_rejected_by_prepare_is_unsupported():
    status, found = report(*PRODUCTS, fault="rejects_in_prepare")
    assert (status, found["unsupported"], found["passed"]) == (0, 4, 0)


@pytest.mark.parametrize(
    ("fault", "only", "requirement"),
    [
        ("newer_abi", "contract entry", 1),
        ("missing_function", "contract entry", 1),
        ("bad_default", "contract entry", 1),
        ("spaced_name", "contract entry", 1),
        ("reserved_name", "contract entry", 1),
        ("unsized_option", "contract entry", 1),
        ("unsized_extension", "contract entry", 1),
        ("no_option_stride", "contract entry", 1),
        ("handles", "contract host memory", 2),
        ("odd_alignment", "contract descriptions", 2),
        ("query_opens", "contract queries", 3),
        ("changing_answers", "contract queries", 3),
        ("accepts_unknown", "contract unknowns", 4),
        ("no_reason", "^rotary", 4),
        ("cannot_prepare", "matmul f32[33,65]", 5),
        ("slightly_wrong", "matmul f32[33,65]", 6),
        ("scales_old_output", "matmul f32[33,65]", 6),
        ("ignores_offsets", "copy f32[2,5,7,16]", 6),
        ("overruns", "matmul f32[33,65]", 7),
        ("overruns_scratch", "matmul f32[33,65]", 7),
        ("writes_input", "matmul f32[33,65]", 7),
        ("stale_addresses", "matmul f32[33,65]", 8),
        ("stale_scalars", "index and scalar", 8),
        ("shares_scalars", "contract pending submits", 8),
        ("prepare_writes", "matmul f32[33,65]", 9),
        ("copies_words", "contract copies", 10),
        ("counts_from_zero", "contract stream order", 11),
        ("repeats_ticket", "matmul f32[33,65]", 11),
        ("reorders", "contract stream order", 11),
        ("never_waits", "contract stream waits", 11),
        ("hides_timeout", "contract stream order", 11),
        ("forgets_failure", "out of range", 11),
        ("runs_after_failure", "out of range", 11),
        ("waits_past_failure", "out of range", 11),
        ("narrow_offsets", "contract limits", 12),
        ("keeps_memory", "contract released memory", 12),
        ("overstated_limit", "contract limits", 12),
        ("overstated_binding", "contract binding", 12),
        ("silent_error", "contract errors", 13),
        ("silent_timeout", "contract stream order", 13),
        ("ignores_strides", "contract longer structs", 14),
        ("idle_counters", "contract counters", 15),
        ("borrows_a_copy", "contract interop", 15),
        ("op_without_rules", "contract vendor ops", 15),
        ("prints", "matmul f32[33,65]", 16),
        ("takes_signal", "contract copies", 16),
        ("crash_on_load", "contract entry", 16),
        ("crash_on_close", "contract copies", 16),
    ],
)
def test_each_fault_breaks_its_requirement(fault, only, requirement):
    assert check("--only", only).returncode == 0
    status, found = report("--only", only, fault=fault)
    assert status == 1
    assert {x["requirement"] for x in found["checks"] if x["verdict"] == "failed"} == {requirement}


@pytest.mark.parametrize(
    ("fault", "words"), [("crashes", "signal 6"), ("exits", "exited"), ("hangs", "hung for 2 s")]
)
def test_the_checks_go_on_after_the_plugin_ends_its_process(fault, words):
    status, found = report(*PRODUCTS, "--skip", "constant", "--timeout", "2", fault=fault)
    assert status == 1
    assert [x["verdict"] for x in found["checks"]] == ["failed", "passed"]
    assert words in found["checks"][0]["detail"]


def test_a_wrong_result_is_located_and_shrunk():
    whole, smallest = check(
        "--only", "matmul f32[33,65] f32[65,17] ->", fault="slightly_wrong"
    ).stdout.split("the smallest part that fails too")
    assert "requirement 6" in whole
    assert "at [32, 16]" in whole
    assert "1 of 561 elements are wrong" in whole
    assert "1 of 1 elements are wrong" in smallest


@pytest.mark.parametrize(
    ("fault", "words"),
    [("silent_create", "create failed"), ("unsized_table", "ty_device_api has no struct_size")],
)
def test_a_plugin_that_does_not_load_is_told_why(fault, words):
    assert words in check(fault=fault).stdout


def test_an_option_cannot_take_a_key_of_the_host(monkeypatch):
    command = [PROGRAMS / "tensoryard", "config", "--json"]
    settings = json.loads(subprocess.check_output(command))["settings"]
    hosts = [each["key"] for each in settings if each["section"] == "device.cpu:0"]
    assert "memory" in hosts
    for key in [*hosts, "Memory", "core_later", "a.b", ""]:
        monkeypatch.setenv("FAULTY_KEY", key)
        assert f'its option "{key}" needs a key' in check("--only", "contract entry").stdout
    monkeypatch.setenv("FAULTY_KEY", "memory_clock")
    assert check("--only", "contract entry").returncode == 0


def test_a_library_that_does_not_load_fails(tmp_path):
    (tmp_path / "broken.so").write_text("no library")
    result = check("--json", plugin=tmp_path / "broken.so")
    assert (result.returncode, json.loads(result.stdout)["failed"]) == (1, 1)


def test_a_plugin_with_no_device_is_skipped():
    result = check(fault="no_driver")
    assert result.returncode == 77
    assert "there is no driver" in result.stderr


@pytest.mark.parametrize("setting", ["lanes=1", "plugin.faulty.lanes=1", "device.faulty:0.lanes=1"])
def test_settings_reach_the_plugin(setting):
    assert report("--only", "stream waits", "--set", "device.faulty:9.lanes=1")[1]["passed"] == 1
    assert report("--only", "stream waits", "--set", setting)[1]["unsupported"] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "lane=1"], 'no option "lane"'),
        (["--set", "lanes=9"], "from 1 to 4"),
        (["--set", "memory=lots"], "a size such as"),
        (["--set", "lanes"], "not KEY=VALUE"),
        (["--device", "7"], 'no device "7"'),
        (["--only", "nothing at all"], "no check matches"),
        (["--jobs", "0"], "from 1 to 64"),
        (["another.so"], "one plugin"),
    ],
)
def test_bad_usage_is_named(arguments, words):
    result = check(*arguments)
    assert result.returncode == 2
    assert words in result.stderr


def test_a_missing_library_is_bad_usage(tmp_path):
    result = check(plugin=tmp_path / "absent.so")
    assert result.returncode == 2
    assert "absent.so" in result.stderr


def test_every_check_has_a_name_of_its_own():
    names = check("--list").stdout.splitlines()
    assert len(names) > 1000
    assert sorted({name for name in names if names.count(name) > 1}) == []


@pytest.mark.parametrize("link, verdict", [("on", "passed"), ("corrupt", "failed")])
def test_copies_and_exchanges_between_peers_are_compared(link, verdict):
    simulator = Path(os.environ["TENSORYARD_PLUGINS"], "libtensoryard-sim.so")
    settings = ["--set", "exchange=on", "--set", f"device.sim:b.peer={link}", "--device", "a"]
    only = ["--only", "contract peers", "--only", "contract exchanges"]
    found = json.loads(check("--json", *settings, *only, plugin=simulator).stdout)
    assert [entry["verdict"] for entry in found["checks"]] == [verdict, verdict]
