"""What each command prints and writes."""

import numpy as np
import onnxruntime
import pytest
from command import DIGITS, SEVEN, answer, settings, tensoryard
from onnx import numpy_helper

IMAGES = np.random.default_rng(0).random((5, 1, 8, 8), np.float32)
LAYERS = [
    *("--devices", "sim:a,sim:b"),
    *settings("device.sim:a.memory=1g", "device.sim:b.memory=1g"),
    *settings("plan.strategy=layer", "plan.split=1,1"),
]


@pytest.fixture
def data_set(tmp_path):
    """An ONNX test data set, with ONNX Runtime's answer."""
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": IMAGES})
    for name, array in (("input_0", IMAGES), ("output_0", expected)):
        (tmp_path / f"{name}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    return expected


@pytest.mark.parametrize("command", ["devices", "doctor", "config", "plan", "run", "bench"])
def test_every_command_has_help_and_a_version(command):
    assert f"Usage: tensoryard {command}" in tensoryard(command, "--help").stdout
    assert (
        tensoryard(command, "--version").stdout == f"tensoryard {answer('--version')['version']}\n"
    )


def test_the_quickstart_model_reads_its_digit():
    assert "at index 7" in tensoryard("run", DIGITS, "--input", SEVEN).stdout


@pytest.mark.parametrize("command", ["run", "bench"])
@pytest.mark.parametrize("devices", [[], LAYERS], ids=["cpu", "layers"])
def test_outputs_agree_with_onnx_runtime(tmp_path, data_set, command, devices):
    folder = tmp_path / "new" / "folder"
    result = answer(command, DIGITS, "--expect", tmp_path, "--output-dir", folder, *devices)
    np.testing.assert_allclose(np.load(folder / "output_0.npy"), data_set, rtol=1e-3, atol=1e-6)
    assert result["outputs"][0]["matches"]
    if command == "bench":
        assert 0 < result["median_ms"] <= result["p95_ms"] and result["runs"] == 20
        assert result["host_tensors"] == (not devices)
    elif devices:
        counted = {entry["name"]: entry["peak_bytes"] for entry in result["devices"]}
        assert counted == {
            entry["name"]: entry["peak_bytes"] for entry in result["plan"]["devices"]
        }


def test_results_that_differ_are_reported(tmp_path, data_set):
    (tmp_path / "output_0.pb").unlink()
    data_set[1, 3] += 0.01
    np.save(tmp_path / "output_0.npy", data_set)
    message = tensoryard("run", DIGITS, "--expect", tmp_path, status=1).stderr
    assert "differs in 1 of 50 values; number 13" in message
    tensoryard("run", DIGITS, "--expect", tmp_path, "--atol", "0.02")
    data_set[1, 3] = np.nan
    np.save(tmp_path / "output_0.npy", data_set)
    tensoryard("run", DIGITS, "--expect", tmp_path, "--atol", "1e9", status=1)
    np.save(tmp_path / "output_0.npy", data_set.ravel())
    assert "[50] was expected" in tensoryard("run", DIGITS, "--expect", tmp_path, status=1).stderr


def test_bench_makes_up_inputs_of_the_bound_shape():
    assert answer("bench", DIGITS, "--dim", "batch=3")["outputs"][0]["shape"] == [3, 10]
    assert answer("bench", DIGITS, "--dim", "image:0=2")["outputs"][0]["shape"] == [2, 10]
    assert "--dim batch=N" in tensoryard("bench", DIGITS, "--runs", "1").stderr


def test_a_plan_shows_placement_memory_and_transfers(tmp_path):
    arguments = ["plan", DIGITS, "--dim", "batch=4", *LAYERS]
    plan = answer(*arguments, "--dot", tmp_path / "plan.dot")
    assert plan["strategy"] == "layer"
    assert {device for node in plan["nodes"] for device in node["devices"]} == {"sim:a", "sim:b"}
    assert all(node["reason"] for node in plan["nodes"])
    assert [(entry["from"], entry["to"]) for entry in plan["transfers"]] == [("sim:a", "sim:b")]
    dot = (tmp_path / "plan.dot").read_text()
    assert dot.count("fillcolor") == len(plan["nodes"]) and dot.count("dashed") == 1
    text = tensoryard(*arguments).stdout
    assert "sim:a -> sim:b" in text and "of 1.0 GiB" in text and len(text.splitlines()) < 25


def test_a_fallback_is_announced():
    arguments = [DIGITS, "--input", SEVEN, "--devices", "sim:a"]
    arguments += settings("device.sim:a.unsupported_ops=matmul")
    assert "Fallbacks" in tensoryard("plan", *arguments).stdout
    assert "warning" in tensoryard("run", *arguments).stderr


def test_saved_devices_come_back_as_simulated_ones(tmp_path):
    limits = settings("device.sim:a.max_binding=12345", "device.sim:a.uuid=" + "ab" * 16)
    limits += settings("device.sim:a.kind=integrated", "device.sim:a.streams=3")
    path = tmp_path / "machine.ini"
    cpu, original = answer("devices", "--devices", "sim", *limits, "--save", path)["devices"]
    _, *copies = answer("devices", "--devices", "sim", "--config", path)["devices"]
    assert [copy["name"] for copy in copies] == ["sim:cpu0", "sim:a"]
    for source, copy in zip((cpu, original), copies, strict=True):
        for key in ("kind", "memory", "max_allocation", "max_binding", "streams"):
            assert copy[key] == source[key]
    assert copies[1]["uuid"] == "ab" * 16


def test_config_gives_file_and_line_and_can_be_read_back(tmp_path):
    path = tmp_path / "mine.ini"
    path.write_text("[core]\nstreams = 3\nthreads = 3\n[device.sim:a]\ngflops = 7\n")
    arguments = ["config", "--threads", "4", "--config", path]
    found = {(entry["section"], entry["key"]): entry for entry in answer(*arguments)["settings"]}
    assert (found["core", "streams"]["file"], found["core", "streams"]["line"]) == (str(path), 2)
    assert (found["core", "threads"]["value"], found["core", "threads"]["file"]) == ("4", None)
    assert found["device.sim:a", "gflops"]["line"] == 5
    assert found["core", "fallback"]["source"] == "default"

    (tmp_path / "again.ini").write_text(tensoryard(*arguments, "--verbose").stdout)
    again = answer("config", "--config", tmp_path / "again.ini")["settings"]
    assert [entry["value"] for entry in again] == [entry["value"] for entry in found.values()]
