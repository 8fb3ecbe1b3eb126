#!/usr/bin/env python3
"""Runs fuzz-NAME on the seeds of NAME_seeds.py and the past findings in findings/NAME.

With --corpus the files are kept there, and libFuzzer adds its own. Arguments that this script does
not know, such as -max_total_time=600, go to the target.
"""

import argparse
import importlib
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--bin", type=Path, default=os.environ.get("TENSORYARD_BIN", "build/bin"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=-1, help="changed files; no end by default")
    parser.add_argument("--corpus", type=Path, metavar="DIR")
    arguments, others = parser.parse_known_args()
    seeds = importlib.import_module(f"{arguments.name}_seeds").seeds
    options = os.environ.get("ASAN_OPTIONS", "") + ":allocator_may_return_null=1"
    with tempfile.TemporaryDirectory() as temporary:
        corpus = arguments.corpus or Path(temporary)
        corpus.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(seeds(random.Random(arguments.seed))):
            (corpus / f"seed-{number}").write_bytes(data)
        for path in (Path(__file__).parent / "findings" / arguments.name).glob("*"):
            (corpus / path.name).write_bytes(path.read_bytes())
        command = [arguments.bin / f"fuzz-{arguments.name}", corpus, *others]
        command += [f"-runs={arguments.runs}", f"-seed={arguments.seed}"]
        # Memory that is asked for and never touched is no finding.
        command += ["-malloc_limit_mb=1000000000"]
        environment = {**os.environ, "ASAN_OPTIONS": options}
        result = subprocess.run(command, stderr=subprocess.PIPE, errors="replace", env=environment)
    last_run = result.stderr.split("Running: ")[-1]
    print(last_run[-8000:], end="")
    return int(result.returncode != 0)


if __name__ == "__main__":
    sys.exit(main())
