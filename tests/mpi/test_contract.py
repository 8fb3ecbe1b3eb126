"""The plugin against the ABI."""

import os

import pytest
from launch import BIN, PLUGIN, job, serve

DRIVER = BIN / "test-mpi-driver"
SIMULATED = ["device.sim:a.memory=4GiB", "device.sim:a.packing=on", "device.sim:b.jitter=1ms"]


def test_copies_failures_and_exchanges():
    result = job([DRIVER, PLUGIN], *[serve("cpu,sim", *SIMULATED)] * 3)
    assert "[  PASSED  ] 4 test(s)" in result.stderr
    # The simulator logs every misuse and leak as an error.
    assert "tensoryard:" not in result.stderr


def test_rank_0_may_exit_with_work_in_flight():
    servers = [serve("cpu,sim", f"device.sim:a.delay={delay}") for delay in ("0.3s", "0s", "0s")]
    result = job([DRIVER, PLUGIN, "abrupt"], *servers)
    assert "[  PASSED  ] 1 test(s)" in result.stderr
    assert "tensoryard:" not in result.stderr


@pytest.mark.parametrize("device", ["cpu:0", "sim:a"])
def test_a_remote_device_conforms(device):
    server = serve(device, f"device.{device}.memory=16MiB", "device.sim:a.packing=on")
    check = [BIN / "tensoryard-check", PLUGIN, "--inline", "--every", "37"]
    assert " 0 failed" in job(check, server, server).stdout


@pytest.mark.skipif("TENSORYARD_LARGE_TESTS" not in os.environ, reason="set TENSORYARD_LARGE_TESTS")
def test_a_copy_above_2_gib():
    result = job([DRIVER, PLUGIN, "large"], *[serve("cpu,sim", *SIMULATED)] * 2)
    assert "[  PASSED  ] 1 test(s)" in result.stderr
