"""Starting jobs on this machine's loopback."""

import json
import os
import subprocess
from pathlib import Path

BIN = Path(os.environ["TENSORYARD_BIN"])
PLUGINS = Path(os.environ["TENSORYARD_PLUGINS"])
SOURCE = Path(os.environ["TENSORYARD_SOURCE"])
TENSORYARD = BIN / "tensoryard"
PLUGIN = PLUGINS / "libtensoryard-mpi.so"
TIMED_OUT = 124

# Each MPI ignores the other's variables.
ENVIRONMENT = {
    **os.environ,
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "HYDRA_IFACE": "lo",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "UCX_TLS": "self,sm",
    # UCX takes over signals as its library is loaded.
    "UCX_DEBUG_SIGNO": "0",
    "UCX_HANDLE_ERRORS": "none",
    # MPI leaks from modules that it has unloaded, which no suppression can name.
    "ASAN_OPTIONS": "detect_leaks=0",
}


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def serve(devices, *assignments):
    return [TENSORYARD, "serve", "--threads", "1", "--devices", devices, *settings(*assignments)]


def command_of(ranks):
    words = [word for rank in ranks for word in (":", "-n", "1", *rank)]
    return [os.environ["TENSORYARD_MPIEXEC"], *map(str, words[1:])]


def run(command, fails=False, **environment):
    result = subprocess.run(
        # A launcher needs SIGTERM to end its ranks.
        ["timeout", "300", *map(str, command)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=ENVIRONMENT | environment,
    )
    assert result.returncode != TIMED_OUT, result.stdout + result.stderr
    assert (result.returncode != 0) == fails, result.stdout + result.stderr
    return result


def job(*ranks, **options):
    """Runs one command on each rank. Returning at all shows that every rank has ended."""
    return run(command_of(ranks), **options)


def answer(first, *servers):
    return json.loads(job([*first, "--json"], *servers).stdout)
