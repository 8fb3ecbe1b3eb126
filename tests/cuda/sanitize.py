"""Runs every op case of tensoryard-check under compute-sanitizer, in batches side by side.

A case counts once its batch has passed and the sanitizer has reported nothing. With --record, such
cases are kept in a file, and a later run of the same build goes on with the rest.

Exit status: 0 every case is clean; 1 one failed, or the time ran out; 77 there is no GPU.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SKIPPED = 77
CLEAN = re.compile(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards")
VERDICT = re.compile(r"^(passed|unsupported) (.*?)(?:: .*)?$", re.MULTILINE)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tool", choices=["memcheck", "racecheck"])
    parser.add_argument("check", help="the tensoryard-check command")
    parser.add_argument("plugin")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--only", action="append", default=[], metavar="TEXT")
    parser.add_argument("--skip", action="append", default=[], metavar="TEXT")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--batch", type=int, default=32, choices=range(1, 65), metavar="CASES")
    parser.add_argument("--seconds", type=float, default=86400, help="stop after this long")
    parser.add_argument("--record", type=Path, metavar="FILE")
    return parser.parse_args()


def flags(name, values):
    return [word for value in values for word in (name, value)]


def output_within(command, seconds):
    """A command's status and output. The status is None if the time ran out."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        try:
            text = process.communicate(timeout=seconds)[0]
            return process.returncode, text
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None, process.communicate()[0]


def run_batch(arguments, names, deadline):
    """The verdicts of a clean batch, by name; none of any other."""
    start = time.monotonic()
    if start >= deadline:
        return {}
    command = ["compute-sanitizer", "--tool", arguments.tool, "--error-exitcode", "1"]
    command += [arguments.check, arguments.plugin, "--inline", "--verbose"]
    command += flags("--set", arguments.set) + flags("--only", (f"^{name}" for name in names))
    status, text = output_within(command, deadline - start)
    verdicts = {name: verdict for verdict, name in VERDICT.findall(text)}
    if status is None:
        current = next((name for name in names if name not in verdicts), "its end")
        print(f"out of time after {time.monotonic() - start:.0f} s, at {current}", flush=True)
        return {}
    if status != 0 or not CLEAN.search(text):
        print(f"FAILED with status {status}:\n{VERDICT.sub('', text).strip()[:4000]}", flush=True)
        return {}
    print(f"{time.monotonic() - start:5.1f} s for {len(names)} from {names[0]}", flush=True)
    if arguments.record:
        with arguments.record.open("a") as record:
            record.write("".join(f"{verdict} {name}\n" for name, verdict in verdicts.items()))
    return verdicts


def main():
    arguments = parse_arguments()
    trial = [arguments.check, arguments.plugin, *flags("--set", arguments.set)]
    if not shutil.which("compute-sanitizer") or (
        output_within([*trial, "--only", "^contract entry"], 120)[0] == SKIPPED
    ):
        print("skipped: there is no GPU, or no compute-sanitizer")
        return SKIPPED
    # The contract checks make driver calls fail on purpose, which the sanitizer would report.
    chosen = flags("--only", arguments.only) + flags("--skip", ["^contract", *arguments.skip])
    names = subprocess.check_output([arguments.check, "--list", *chosen], text=True).splitlines()
    verdicts = {}
    if arguments.record and arguments.record.exists():
        verdicts = {name: each for each, name in VERDICT.findall(arguments.record.read_text())}

    # Neighbours share kernels, so a batch of them compiles few.
    left = [name for name in names if name not in verdicts]
    size = max(1, min(arguments.batch, len(left) // arguments.jobs))
    batches = [left[first : first + size] for first in range(0, len(left), size)]
    deadline = time.monotonic() + arguments.seconds
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for found in pool.map(lambda batch: run_batch(arguments, batch, deadline), batches):
            verdicts |= found

    results = [verdicts.get(name) for name in names]
    print(
        f"{arguments.tool}: {results.count('passed')} clean, "
        f"{results.count('unsupported')} unsupported, {results.count(None)} failed or not run"
    )
    return 1 if None in results else 0


if __name__ == "__main__":
    sys.exit(main())
