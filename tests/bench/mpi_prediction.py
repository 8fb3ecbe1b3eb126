#!/usr/bin/env python3
"""Plans a model of Llama-3.1-405B's shapes for 64 simulated GPUs on eight local ranks.

Nothing runs, so every time that it prints is the planner's prediction. The model is a sparse file,
and the simulated speeds are round figures for H100s, NVLink and a 400 Gb/s network.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import random_gguf
from mpi_ranks import LAUNCHER, answer_of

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
STEPS = {"prefill": ["--prefill", "512"], "decode": ["--prefill", "0"]}


def plan_of(options: argparse.Namespace, work: Path, step: str) -> Any:
    programs = options.build / "bin"
    first = [programs / "tensoryard-llm", work / "405b.gguf", "--bench", *STEPS[step], "--dry-run"]
    first += ["--context", "8192", "--devices", "mpi", "--json", *NETWORK]
    first += ["--set", f"plan.strategy={options.strategy}"]
    serve = [programs / "tensoryard", "serve", "--config", work / "server.ini"]
    command = [*LAUNCHER, "-n", "1", *first, ":", "-n", options.servers, *serve]
    return answer_of(list(map(str, command)))[f"{step}_plan"]


def row_of(step: str, plan: Any) -> str:
    gpus = [device for device in plan["devices"] if device["weight_bytes"] > 0]
    cells = [
        step,
        plan["strategy"],
        str(len(gpus)),
        f"{max(gpu['peak_bytes'] for gpu in gpus) / 2**30:.1f}",
        str(len(plan["transfers"])),
        f"{sum(transfer['bytes'] for transfer in plan['transfers']) / 2**20:.1f}",
        f"{plan['predicted_ms']:.0f}",
        f"{plan['planning_ms'] / 1e3:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--strategy", default="layer")
    parser.add_argument("--servers", type=int, default=8, help="with eight GPUs each")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        tensors = list(random_gguf.tensors_of(SHAPE, "F16"))
        random_gguf.write_gguf(work / "405b.gguf", random_gguf.metadata_of(SHAPE), tensors, None)
        sections = "".join(f"[device.sim:{gpu}]\n" for gpu in range(8))
        (work / "server.ini").write_text(SERVER + sections)
        print(
            "| step | strategy | GPUs | fullest, GiB | transfers | MiB moved | ms | planning, s |"
        )
        print("|---" * 8 + "|")
        for step in STEPS:
            print(row_of(step, plan_of(options, work, step)), flush=True)


if __name__ == "__main__":
    main()
