#!/usr/bin/env python3
"""Plans a model of Llama-3.1-405B's shapes for 64 simulated GPUs on eight local ranks.

Nothing runs, so every time that it prints is the planner's prediction. The model is a sparse file,
and the simulated speeds are round figures for H100s, NVLink and a 400 Gb/s network.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import random_gguf
from mpi_ranks import LAUNCHER

SHAPE = random_gguf.Shape(126, 16384, 53248, 128, 8, 128, 128256)
SERVER = """
[core]
devices = sim
[device.sim]
memory = 80 GB
gflops = 700000
bandwidth = 3000 GB
link_bandwidth = 43 GB
peer_bandwidth = 400 GB
"""
NETWORK = ["--set", "plugin.mpi.bandwidth=50GB", "--set", "plugin.mpi.latency=0.005ms"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--strategy", default="layer")
    parser.add_argument("--servers", type=int, default=8, help="with eight GPUs each")
    parser.add_argument("--full", action="store_true", help="print the whole plans")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        model, config = Path(work) / "405b.gguf", Path(work) / "server.ini"
        tensors = list(random_gguf.tensors_of(SHAPE, "F16"))
        random_gguf.write_gguf(model, random_gguf.metadata_of(SHAPE), tensors, None)
        config.write_text(SERVER + "".join(f"[device.sim:{gpu}]\n" for gpu in range(8)))
        programs = options.build / "bin"
        first = [programs / "tensoryard-llm", model, "--token-ids", ",".join(["1"] * 512)]
        first += ["--context", "8192", "--dry-run", "--devices", "mpi", *NETWORK]
        first += ["--set", f"plan.strategy={options.strategy}"]
        first += [] if options.full else ["--json"]
        serve = [programs / "tensoryard", "serve", "--config", config]
        command = [*LAUNCHER, "-n", "1", *first, ":", "-n", str(options.servers), *serve]
        printed = subprocess.check_output(list(map(str, command)), text=True)
    if options.full:
        print(printed)
        return
    print("| step | strategy | GPUs | fullest, GiB | transfers | MiB moved | ms | planning, s |")
    print("|---" * 8 + "|")
    for step in ("prefill", "decode"):
        plan = json.loads(printed)[f"{step}_plan"]
        gpus = [device for device in plan["devices"] if device["name"].startswith("mpi:")]
        fullest = max(device["peak_bytes"] for device in gpus) / 2**30
        transfers = len(plan["transfers"])
        moved = sum(transfer["bytes"] for transfer in plan["transfers"]) / 2**20
        print(
            f"| {step} | {plan['strategy']} | {len(gpus)} | {fullest:.1f} | {transfers}"
            f" | {moved:.1f} | {plan['predicted_ms']:.0f} | {plan['planning_ms'] / 1e3:.1f} |"
        )


if __name__ == "__main__":
    main()
