"""Bad input gives one clear message and the right exit status, and leaves no half-written file."""

import resource
import signal
import subprocess

import numpy as np
import pytest
from command import BIN, DIGITS, SEVEN, answer, refusal, save_model, settings, tensoryard
from onnx import TensorProto, helper


def test_a_truncated_or_absent_model(tmp_path):
    path = tmp_path / "cut.onnx"
    assert "cut.onnx" in refusal("plan", path)
    path.write_bytes(DIGITS.read_bytes()[:40000])
    assert "cut.onnx" in refusal("run", path, "--input", SEVEN)
    assert answer("plan", path, status=2)["exit_status"] == 2


def test_an_unknown_op(tmp_path):
    model = save_model(
        tmp_path / "m.onnx",
        [helper.make_node("Frobnicate", ["x"], ["y"], domain="acme")],
        [("x", TensorProto.FLOAT, [2])],
        [("y", TensorProto.FLOAT, [2])],
        domains=["acme"],
    )
    assert "Frobnicate" in refusal("bench", model, status=3)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((1, 1, 8, 9), np.float32), ["image", "9", "8"]),
        (np.zeros((8, 8), np.float32), ["image", "[8, 8]"]),
        (np.zeros((1, 1, 8, 8), np.float64), ["image", "f64", "f32"]),
    ],
)
def test_an_input_of_the_wrong_shape_or_type(tmp_path, array, words):
    np.save(tmp_path / "x.npy", array)
    message = refusal("run", DIGITS, "--input", f"image={tmp_path / 'x.npy'}")
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "no command"),
        (["fly"], "unknown command fly"),
        (["run"], "needs a MODEL"),
        (["run", DIGITS], "--input image=FILE"),
        (["run", DIGITS, "--input", "picture=a.npy"], "image f32 [batch, 1, 8, 8]"),
        (["run", DIGITS, "--input", SEVEN, "--input", SEVEN], "twice"),
        (["run", DIGITS, "--input", "image=absent.npy"], "absent.npy: No such file"),
        (["run", DIGITS, "--input", SEVEN, "--dim", "batch=2"], "its file has 1"),
        (["run", DIGITS, "--input", SEVEN, "--output-dir", DIGITS], "Not a directory"),
        (["run", DIGITS, "--expect", DIGITS.parent], "no output_0.pb"),
        (["plan", DIGITS, "--dim", "bacth=2"], "[batch, 1, 8, 8]"),
        (["plan", DIGITS, "--dim", "batch=-1"], "NAME=N"),
        (["plan", DIGITS, "--runs", "2"], "does not take --runs"),
        (["bench", DIGITS, "--dim", "batch=1", "--runs", "0"], "--runs"),
        (["plan", DIGITS, "--devices=auto", "--set=core.exclude=cpu,cuda,vulkan"], "core.exclude"),
        (["devices", "--save"], "needs a value"),
        (["devices", "--fast"], "unknown option --fast"),
        (["devices", "--config", "absent.ini"], "absent.ini"),
        (["devices", "--threads", "many"], "--threads"),
        (["devices", "--precision", "fp16"], 'nearest is "f16"'),
        (["devices", "--set", "core.streams=0"], "at least 1"),
        (["devices", "--set", "streams"], "SECTION.KEY=VALUE"),
        (["devices", "--set", "device.cpu:0.memroy=1g"], 'nearest is "memory"'),
    ],
)
def test_bad_usage_and_bad_settings(arguments, words):
    assert words in refusal(*arguments)


def test_a_bad_setting_names_its_file_and_line(tmp_path):
    path = tmp_path / "bad.ini"
    path.write_text("[device.sim:a]\n\ngflop = 5\n")
    message = refusal("devices", "--config", path, "--devices", "sim")
    assert "bad.ini:3" in message and '"gflops"' in message


def test_when_no_plan_fits_the_attempts_say_why():
    unfit = ["--devices", "sim:a"]
    unfit += settings("device.sim:a.unsupported_ops=matmul", "core.fallback=forbid")
    plan = answer("plan", DIGITS, "--input", SEVEN, *unfit, status=1)
    assert plan["strategy"] is None and plan["attempts"]
    assert all(not attempt["ok"] and attempt["reason"] for attempt in plan["attempts"])
    assert "sim:a" in refusal("run", DIGITS, "--input", SEVEN, *unfit, status=1)


def test_a_full_disk_keeps_the_old_file(tmp_path):
    (tmp_path / "output_0.npy").write_text("old")
    message = refusal(
        *("run", DIGITS, "--input", SEVEN, "--output-dir", tmp_path),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (140, 140)),
    )
    assert "output_0.npy" in message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with open("/dev/full", "w") as full:
        assert "No space left" in refusal("devices", status=1, stdout=full)


def test_outputs_are_replaced_together_or_not_at_all(tmp_path):
    ports = [("x", TensorProto.FLOAT, [100]), ("sum", TensorProto.FLOAT, [1])]
    nodes = [helper.make_node("ReduceSum", ["x"], ["sum"])]
    model = save_model(tmp_path / "m.onnx", nodes, ports[:1], ports[::-1])
    np.save(tmp_path / "x.npy", np.ones(100, np.float32))
    folder = tmp_path / "outputs"
    folder.mkdir()
    (folder / "output_0.npy").write_text("old")
    message = refusal(
        *("run", model, "--input", tmp_path / "x.npy", "--output-dir", folder),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)),
    )
    assert "output_1.npy" in message
    assert [path.read_text() for path in folder.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("devices", "--save"),
        ("plan", DIGITS, "--dot"),
        ("run", DIGITS, "--input", SEVEN, "--trace"),
    ],
)
def test_no_report_is_left_half_written(tmp_path, arguments):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))  # noqa: E731
    result = tensoryard(*arguments, tmp_path / "report", status=1, preexec_fn=limit)
    assert "cannot write" in result.stderr
    assert not list(tmp_path.iterdir())
    assert "No space left" in tensoryard(*arguments, "/dev/full", status=1).stderr


def test_a_report_on_standard_output_keeps_the_rest_of_it(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        tensoryard("plan", DIGITS, "--dot", "/dev/stdout", stdout=stream)
    assert log.read_text().startswith("earlier\ndigraph") and "Placement" in log.read_text()


def test_outputs_left_from_another_model_get_a_warning(tmp_path):
    run = ("run", DIGITS, "--input", SEVEN, "--output-dir", tmp_path)
    assert not tensoryard(*run).stderr
    (tmp_path / "output_1.npy").write_text("old")
    assert "output_1.npy is left from another model" in tensoryard(*run).stderr


def test_a_lone_input_may_have_an_equals_sign_in_its_path(tmp_path):
    np.save(tmp_path / "rate=2.npy", np.zeros((3, 1, 8, 8), np.float32))
    outputs = answer("run", DIGITS, "--input", tmp_path / "rate=2.npy")["outputs"]
    assert outputs[0]["shape"] == [3, 10]


def test_an_interrupt_exits_with_130():
    arguments = [BIN / "tensoryard", "bench", DIGITS, "--warmup", "100000000"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        # The warning about the unbound dimension shows that the command is under way.
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
