#!/usr/bin/env python3
"""Prints docs/onnx-ops.md from the files that `node_cases.py --save` wrote, one for each device."""

import json
import sys
from collections import Counter
from pathlib import Path

HEADING = """# ONNX ops by plugin

How many of ONNX 1.22's plain node cases pass on each plugin, under `fallback = forbid`.
[onnx.md](onnx.md#conformance) has the method, the hardware and the command that writes this page.
The others are refused by name; with a fallback, those that the CPU has would run there.
"(expanded)" stands for the cases that spell an op out in several nodes.
"""


def row(*cells) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    results = [json.loads(Path(path).read_text()) for path in sys.argv[1:]]
    plugins = [result["devices"].split(":")[0] for result in results]
    plain = [
        [(op, verdict) for _, op, is_plain, verdict, _ in result["cases"] if is_plain]
        for result in results
    ]
    totals = Counter(op for op, _ in plain[0])
    if any(Counter(op for op, _ in cases) != totals for cases in plain):
        sys.exit("The files do not hold the same cases.")
    passed = [Counter(op for op, verdict in cases if verdict == "passed") for cases in plain]
    faults = [
        sum(case[3] not in ("passed", "refused", "unplaced") for case in result["cases"])
        for result in results
    ]
    print(HEADING)
    print(row("op", "cases", *plugins))
    print("|---" * (2 + len(plugins)) + "|")
    print(row("**all ops**", f"{totals.total():,}", *(f"{each.total():,}" for each in passed)))
    print(row("**wrong or crashed, of all cases**", f"{len(results[0]['cases']):,}", *faults))
    for op, count in sorted(totals.items()):
        print(row(op, count, *(each[op] if each[op] < count else "all" for each in passed)))


if __name__ == "__main__":
    main()
