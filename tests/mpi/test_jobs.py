"""How jobs start and end, and what rank 0 sees of the servers."""

import contextlib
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
    PLUGIN,
    SOURCE,
    TENSORYARD,
    TIMED_OUT,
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


def serving(level):
    """A program that starts MPI itself, and serves under no settings."""
    return ["env", "-u", "TENSORYARD_CONFIG", PROGRAM, level, "serve"]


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


def test_a_start_timeout_of_0_is_no_limit():
    patient = "plugin.mpi.start_timeout=0s"
    job([TENSORYARD, "run", *DIGITS, "--devices", "mpi", *settings(patient)], serve("cpu", patient))


@pytest.mark.parametrize("command", [[TENSORYARD, "run", *DIGITS, "--devices", "mpi"], CPU])
def test_the_launcher_of_another_mpi_is_suspected(command):
    # Under it, each rank finds itself alone.
    message = job(["env", "OMPI_COMM_WORLD_SIZE=2", *command], fails=True).stderr
    assert re.search(r"a job of one rank.* launcher .* built for: .*MPI.*\d", message)


def test_the_plugin_leaves_the_environment_alone():
    assert not re.search(rb"setenv|putenv", PLUGIN.read_bytes())


def test_rank_0_cannot_serve():
    assert "rank 0 runs the program" in job(CPU, CPU, fails=True).stderr


@pytest.mark.parametrize("level", ["single", "multiple"])
def test_a_program_that_started_mpi_keeps_its_communicator(tmp_path, level):
    ini = configured(tmp_path, "[core]\ndevices = mpi\n")
    result = job([PROGRAM, level], serving(level), CPU, **ini)
    assert result.stdout.count(RESULT) == 4
    assert result.stdout.count("no stray message") == 2


# ---- Ranks that die: the launcher notices an exit, and the plugin a silence ----


def status_of(task):
    return (task / "stat").read_text().rpartition(")")[2].split()


def strike(process, blow):
    os.kill(process, blow)
    # Its other threads go on answering until the one that takes the signal gets a core.
    tasks = Path(f"/proc/{process}/task")
    while blow == signal.SIGSTOP and any(status_of(task)[0] != "T" for task in tasks.iterdir()):
        time.sleep(0.01)


def processor_seconds(process):
    fields = status_of(Path(f"/proc/{process}"))
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def paused_job(tmp_path, *commands):
    """Gives the launcher and the ranks' processes, once rank 0 waits for a line."""
    ranks = [
        ["sh", "-c", 'echo $$ >"$0" && exec "$@"', tmp_path / str(rank), *command]
        for rank, command in enumerate(commands)
    ]
    ini = configured(tmp_path, "[core]\ndevices = mpi\n[plugin.mpi]\ntimeout = 2 s\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["timeout", "60", *command_of(ranks)]
    with subprocess.Popen(command, text=True, env=ENVIRONMENT | ini, **pipes) as launcher:
        try:
            assert "waiting\n" in launcher.stdout
            yield launcher, [int((tmp_path / str(rank)).read_text()) for rank in range(len(ranks))]
        finally:
            launcher.terminate()


def assert_fails_with(launcher, message):
    printed = launcher.stdout.read()
    assert launcher.wait() not in (0, TIMED_OUT), printed
    assert re.search(message, printed), printed


def test_idle_ranks_outlive_the_timeout_and_leave_the_cores_alone(tmp_path):
    with paused_job(tmp_path, [PROGRAM], CPU) as (launcher, processes):
        before = sum(map(processor_seconds, processes))
        time.sleep(3)
        assert sum(map(processor_seconds, processes)) - before < 0.6
        launcher.stdin.close()
        assert launcher.stdout.read().count(RESULT) == 3
        assert launcher.wait() == 0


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
    with paused_job(tmp_path, [PROGRAM, level], CPU) as (launcher, processes):
        strike(processes[victim], blow)
        launcher.stdin.close()
        assert_fails_with(launcher, message)


def test_the_servers_name_the_dead_rank_while_rank_0_is_idle(tmp_path):
    with paused_job(tmp_path, [PROGRAM], CPU, CPU) as (launcher, processes):
        strike(processes[2], signal.SIGSTOP)
        assert_fails_with(launcher, "serve: rank 0 gave up: rank 2 on .* has been silent")


def test_a_program_that_serves_does_not_wait_for_a_dead_rank_0(tmp_path):
    with paused_job(tmp_path, [PROGRAM], serving("multiple")) as (launcher, processes):
        strike(processes[0], signal.SIGSTOP)
        assert_fails_with(launcher, "program: serve: rank 0 on .* has been silent")
