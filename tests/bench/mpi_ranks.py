#!/usr/bin/env python3
"""Times work over local MPI ranks, on the loopback of one machine, under Open MPI.

    mpi_ranks.py layers MODEL.onnx   a layer split over ranks, beside the same split in one process
    mpi_ranks.py exchanges           FFT transposes as collectives, and point to point

The sides take turns, and each figure is the median over the rounds of that side's median run.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

LAUNCHER = (
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1"
    " --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo --mca mpi_yield_when_idle 0"
).split()
TRANSPORTS = {"shared memory": "self,vader", "TCP": "self,tcp"}


def launched(
    build: Path, transport: str, first: list[str], servers: int, threads: int
) -> list[str]:
    serve = [str(build / "bin" / "tensoryard"), "serve", "--devices=cpu", f"--threads={threads}"]
    ranks = ["-n", "1", *first, ":", "-n", str(servers), *serve]
    return [*LAUNCHER, "--mca", "btl", TRANSPORTS[transport], *ranks]


def take_turns(commands: dict[str, list[str]], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            times[name].append(answer_of(command)["median_ms"])
    return {name: statistics.median(values) for name, values in times.items()}


def answer_of(command: list[str]) -> Any:
    return json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))


def time_layers(options: argparse.Namespace, work: Path) -> None:
    # The CPU plugin under a second name gives one process a second device, and no copy to make.
    library = next(options.build.resolve().glob("lib*/tensoryard/plugins/libtensoryard-cpu.so"))
    (work / "twin.ini").write_text(f"[plugin]\nname = twin\nlibrary = {library}\nprobe = inline\n")
    common = [str(options.model), "--json", f"--threads={options.threads}"]
    common += ["--dim=batch=1", "--dim=sequence=128", "--set=plan.strategy=layer"]
    common += ["--set=plan.split=1,1", f"--set=core.plugin_path={work}"]
    program = str(options.build / "bin" / "tensoryard")

    def sides(*words: str) -> dict[str, list[str]]:
        first = [program, *words, *common]
        commands = {"one process": [*first, "--devices=cpu:0,twin:0"]}
        for transport in TRANSPORTS:
            for name, devices, servers in (
                ("rank 0 and 1", "cpu:0,mpi", 1),
                ("ranks 1 and 2", "mpi", 2),
            ):
                commands[f"{name}, {transport}"] = launched(
                    options.build,
                    transport,
                    [*first, f"--devices={devices}"],
                    servers,
                    options.threads,
                )
        return commands

    plans = {name: answer_of(command) for name, command in sides("plan").items()}
    times = take_turns(sides("bench", "--host-tensors", f"--runs={options.runs}"), options.rounds)
    print("| where | nodes on each device | ms | ratio |\n|---|---|---|---|")
    for name, time in times.items():
        owners = [node["devices"][0] for node in plans[name]["nodes"]]
        counts = " + ".join(str(owners.count(owner)) for owner in dict.fromkeys(owners))
        print(f"| {name} | {counts} | {time:.1f} | {time / times['one process']:.3f} |")


def time_exchanges(options: argparse.Namespace) -> None:
    modes = ("never", "always", "auto")
    print("| transport | FFT | never, ms | always, ms | auto, ms |\n|---|---|---|---|---|")
    for transport in TRANSPORTS:
        for length in options.lengths:
            fft = [str(options.build / "bin" / "example-fft"), "--json", "--devices", "mpi"]
            fft += [word for axis in "xyz" for word in (f"--{axis}", str(length))]
            fft += ["--set", "plan.strategy=tensor", "--runs", str(max(9, 2**22 // length**3 // 4))]
            commands = {
                mode: launched(
                    options.build,
                    transport,
                    [*fft, "--set", f"plugin.mpi.collectives={mode}"],
                    options.servers,
                    1,
                )
                for mode in modes
            }
            times = take_turns(commands, options.rounds).values()
            print(
                f"| {transport} | {length}³ | {' | '.join(f'{t:.3f}' for t in times)} |", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=3)
    kinds = parser.add_subparsers(dest="kind", required=True)
    layers = kinds.add_parser("layers")
    layers.add_argument("model", type=Path)
    layers.add_argument("--threads", type=int, default=2, help="of each device")
    layers.add_argument("--runs", type=int, default=10)
    exchanges = kinds.add_parser("exchanges")
    exchanges.add_argument("--servers", type=int, default=2)
    exchanges.add_argument("--lengths", type=int, nargs="+", default=[16, 48, 128])
    options = parser.parse_args()
    if options.kind == "exchanges":
        time_exchanges(options)
        return
    with tempfile.TemporaryDirectory() as work:
        time_layers(options, Path(work))


if __name__ == "__main__":
    main()
