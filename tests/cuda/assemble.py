"""Checks, with no GPU, that specialised kernels assemble for each architecture.

    assemble.py CHECK PLUGIN MOCK_FOLDER PTXAS ARCHITECTURE...

The conformance cases are prepared and submitted under the mock driver, which hands each module to
ptxas. No kernel runs, so wrong results are expected, and any other failure is not.
"""

import os
import re
import subprocess
import sys

HALF_PRODUCT = ["--only", "matmul f16[", "--every", "45"]
HALF_ATTENTION = ["--only", "attention f16[", "--every", "6"]
QUANTISED = ["--only", "f32[<=40,256] q4_k", "--only", "rotated decode interleaved"]
SAME_CODE_AS_OTHERS = ("86", "89", "100")
HOPPER_TILES = ("64x64", "64x128", "128x64", "128x128", "128x192", "128x256")


def selections(architecture: str) -> list[list[str]]:
    """Every op is sampled on one architecture, and more thinly on the others."""
    if architecture in SAME_CODE_AS_OTHERS:
        return [HALF_PRODUCT]
    if architecture != "90":
        return [["--skip", "^contract", "--every", "97"], HALF_PRODUCT, HALF_ATTENTION, QUANTISED]
    tiles = [f"prefer_kernel=hopper_product_{tile}" for tile in HOPPER_TILES]
    return [
        ["--skip", "^contract", "--every", "23"],
        QUANTISED,
        [*HALF_ATTENTION, "--set", "prefer_kernel=hopper_attention"],
        *([*HALF_PRODUCT, "--set", tile] for tile in tiles),
    ]


def main() -> int:
    check, plugin, mock, ptxas, *architectures = sys.argv[1:]
    known = subprocess.run([ptxas, "--help"], capture_output=True, text=True, check=True).stdout
    failures = 0
    for architecture in architectures:
        if f"'sm_{architecture}'" not in known:
            print(f"sm_{architecture}: skipped, since this toolkit does not reach it")
            continue
        environment = os.environ | {
            "LD_LIBRARY_PATH": mock,
            "MOCK_CUDA_ARCHITECTURE": architecture,
            "MOCK_CUDA_ASSEMBLER": f"'{ptxas}' -O1",
        }
        for selection in selections(architecture):
            command = [check, plugin, "--set", "libraries=false", *selection]
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, check=False
            )
            submitted = done.stdout.count("results agree with the reference")
            print(f"sm_{architecture}, {' '.join(selection)}: {submitted} cases were submitted")
            if submitted == 0 or submitted != len(re.findall("^FAILED", done.stdout, re.MULTILINE)):
                failures += 1
                print(done.stderr[-4000:], done.stdout[-4000:])
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
