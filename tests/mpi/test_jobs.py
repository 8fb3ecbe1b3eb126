"""How jobs start and end, and what rank 0 sees of the servers."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from launch import (
    BIN,
    ENVIRONMENT,
    SOURCE,
    TENSORYARD,
    answer,
    command_of,
    job,
    run,
    serve,
    settings,
)

QUICKSTART = SOURCE / "examples" / "quickstart"
DIGITS = [QUICKSTART / "digits.onnx", "--input", f"image={QUICKSTART / 'seven.npy'}"]
PROGRAM = BIN / "test-mpi-program"
CARDS = f"core.plugin_path={BIN.parent / 'tests' / 'cards'}"
RESULT = "-1.5 5.5\n"
CPU = serve("cpu")


def configured(tmp_path, text):
    (tmp_path / "job.ini").write_text(text)
    return {"TENSORYARD_CONFIG": str(tmp_path / "job.ini")}


def test_remote_devices_have_their_own_limits():
    limited = serve("cpu,sim", "device.cpu:0.memory=1GiB", "device.sim:a.max_binding=3MiB")
    devices = answer([TENSORYARD, "devices", "--devices", "mpi"], CPU, limited)["devices"]
    remote = {device["name"]: device for device in devices if device["name"].startswith("mpi:")}
    assert list(remote) == ["mpi:2/sim:a", "mpi:1/cpu:0", "mpi:2/cpu:0"]
    assert remote["mpi:2/cpu:0"]["memory"] == 1 << 30 < remote["mpi:1/cpu:0"]["memory"]
    assert remote["mpi:2/sim:a"]["max_binding"] == 3 << 20


def test_each_server_answers_for_its_own_devices():
    servers = [
        serve("sim", f"device.sim:a.unsupported_ops={ops}") for ops in ("matmul, conv", "softmax")
    ]
    plan = answer([TENSORYARD, "plan", *DIGITS, "--devices", "mpi"], *servers)
    products = [node for node in plan["nodes"] if node["op"] in ("matmul", "conv")]
    assert products
    assert all(node["devices"] == ["mpi:2/sim:a"] for node in products)


def test_equal_uuids_are_one_device_only_within_a_machine():
    uuids = [f"device.card:{name}.uuid=ab" for name in ("a", "b@far", "c@far")]
    command = [TENSORYARD, "devices", "--devices", "card", *settings(CARDS, *uuids)]
    listed = json.loads(run([*command, "--json"]).stdout)["devices"]
    assert [device["name"] for device in listed if device["selected"]] == ["card:a", "card:b@far"]


@pytest.mark.parametrize(
    ("bandwidth", "latency", "spread"), [("1GB", "0.05ms", False), ("1000GB", "0.001ms", True)]
)
def test_auto_spreads_a_model_only_over_a_link_that_is_fast_enough(bandwidth, latency, spread):
    card = [CARDS, "device.card:a.link_bandwidth=1000GB"]
    link = [f"plugin.mpi.bandwidth={bandwidth}", f"plugin.mpi.latency={latency}"]
    dit = [BIN / "example-dit", "--blocks", "2", "--dry-run", *settings(*card, *link)]
    plan = answer([*dit, "--devices", "auto"], serve("card", *card))["plan"]
    used = {name for node in plan["nodes"] for name in node["devices"]}
    assert used == ({"card:a", "mpi:1/card:a"} if spread else {"card:a"})


@pytest.mark.parametrize("server_setting", ["compiles=on", "packing=on"])
def test_weights_reach_a_device_that_compiles_them_in_or_streams_them(tmp_path, server_setting):
    run([TENSORYARD, "run", *DIGITS, "--devices", "cpu:0", "--output-dir", tmp_path / "here"])
    weights = "stream" if server_setting == "packing=on" else "auto"
    there = [TENSORYARD, "run", *DIGITS, "--devices", "mpi", "--output-dir", tmp_path / "there"]
    there += settings("core.fallback=forbid", f"plan.weights={weights}")
    job(there, serve("sim", f"device.sim:a.{server_setting}"))
    outputs = [np.load(tmp_path / name / "output_0.npy") for name in ("here", "there")]
    np.testing.assert_allclose(*outputs, atol=1e-4)


def test_a_remote_error_names_rank_and_device():
    split = ["--devices", "mpi", *settings("plan.strategy=layer")]
    servers = [serve("sim", f"device.sim:a.fail={fault}") for fault in ("run:1", "run:99")]
    message = job([TENSORYARD, "run", *DIGITS, *split], *servers, fails=True).stderr
    assert "sim:a of rank 1 on " in message


# ---- Starting and ending ----


def test_outside_a_launch_mpi_is_not_even_loaded():
    loaded = run([TENSORYARD, "run", *DIGITS], LD_DEBUG="files").stderr
    assert "libtensoryard-cpu" in loaded
    assert "libtensoryard-mpi" not in loaded
    assert "mpirun" in run([TENSORYARD, "run", *DIGITS, "--devices", "mpi"], fails=True).stderr
    assert "mpirun" in run([TENSORYARD, "serve"], fails=True).stderr


def test_a_launch_of_one_program_starts_no_mpi():
    command = command_of([[PROGRAM]])
    command[command.index("1")] = "2"
    if "open-mpi" not in run([command[0], "--version"]).stdout.lower():
        pytest.skip("only Open MPI's launcher tells how many commands it was given")
    assert run(command).stdout.count("MPI is not started") == 2


def test_servers_end_when_rank_0_never_uses_them():
    job([TENSORYARD, "run", *DIGITS, "--devices", "cpu:0"], CPU, CPU)


def test_servers_end_when_rank_0_fails_early():
    result = job([TENSORYARD, "run", "absent.onnx", "--devices", "mpi"], CPU, fails=True)
    assert "absent.onnx" in result.stderr


def test_a_server_gives_up_on_a_rank_0_that_never_joins():
    result = job(["sleep", "1000"], serve("cpu", "plugin.mpi.start_timeout=0.3s"), fails=True)
    assert "plugin.mpi.start_timeout" in result.stderr


def test_rank_0_cannot_serve():
    assert "rank 0 runs the program" in job(CPU, CPU, fails=True).stderr


@pytest.mark.parametrize("level", ["single", "multiple"])
def test_a_program_that_started_mpi_keeps_its_communicator(tmp_path, level):
    result = job([PROGRAM, level], CPU, **configured(tmp_path, "[core]\ndevices = mpi\n"))
    assert result.stdout.count(RESULT) == 4
    assert "no stray message" in result.stdout


# ---- Ranks that die: the launcher notices an exit, and the plugin a silence ----


def processor_seconds(process):
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize(
    ("level", "victim", "blow", "message"),
    [
        ("none", 1, signal.SIGKILL, "signal"),
        ("none", 1, signal.SIGSTOP, "program: mpi:1/cpu:0 was lost"),
        ("multiple", 1, signal.SIGSTOP, "rank 1 on .* has been silent"),
        ("none", 0, signal.SIGSTOP, "serve: rank 0 on .* has been silent"),
    ],
)
def test_a_dead_rank_ends_the_job_with_a_message(tmp_path, level, victim, blow, message):
    ranks = [
        ["sh", "-c", 'echo $$ >"$0" && exec "$@"', tmp_path / str(rank), *command]
        for rank, command in enumerate([[PROGRAM, level], CPU])
    ]
    ini = configured(tmp_path, "[core]\ndevices = mpi\n[plugin.mpi]\ntimeout = 1 s\n")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command_of(ranks), text=True, env=ENVIRONMENT | ini, **pipes) as launcher:
        try:
            assert launcher.stdout.readline() == RESULT
            processes = [int((tmp_path / str(rank)).read_text()) for rank in range(2)]
            if blow == signal.SIGKILL:
                # Idle ranks outlive the timeout, and leave the cores alone.
                before = sum(map(processor_seconds, processes))
                time.sleep(1.5)
                assert sum(map(processor_seconds, processes)) - before < 0.3
            os.kill(processes[victim], blow)
            printed = "".join(launcher.communicate("\n", timeout=60))
        finally:
            launcher.terminate()
    assert launcher.returncode != 0
    assert re.search(message, printed), printed
