"""Times tensoryard-llm on GPUs, on Llama-3-8B's shapes with random weights.

    gpu_llm.py BIN_FOLDER --devices cuda:0 vulkan:0 [--types Q4_0 Q4_K F16] [--folder FOLDER]

Prints a table in Markdown. The models take up to 16 GB each; with --folder they are kept there, and
used again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import random_gguf

SHAPE = "llama3-8b"


def model_path(folder: Path, kind: str) -> Path:
    path = folder / f"{SHAPE}-{kind}.gguf"
    if not path.exists():
        partial = path.with_suffix(".partial")
        subprocess.run([sys.executable, random_gguf.__file__, SHAPE, kind, partial], check=True)
        partial.rename(path)
    return path


def bytes_per_token(kind: str) -> int:
    """All the weights but the embedding, of which a token reads one row."""
    tensors = random_gguf.tensors_of(random_gguf.SHAPES[SHAPE], kind)
    return sum(
        random_gguf.byte_count(shape, stored)
        for name, shape, stored in tensors
        if name != "token_embd.weight"
    )


def measure(program: Path, model: Path, device: str, runs: int, warmup: float) -> dict[str, float]:
    command = [str(program), str(model), "--bench", "--json", "--devices", device]
    command += ["--runs", str(runs), "--warmup", str(warmup), "--set", "core.fallback=forbid"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{model.name} on {device}: {done.stderr.strip()}")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bin", type=Path)
    parser.add_argument("--devices", nargs="+", default=["cuda:0"])
    parser.add_argument("--types", nargs="+", default=["Q4_0", "Q4_K", "F16"])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--warmup", type=float, default=1, help="seconds")
    parser.add_argument("--bandwidth", type=float, default=3.08, help="TB/s; an H100's by default")
    chosen = parser.parse_args()
    program = chosen.bin / "tensoryard-llm"

    print("| device | type | prefill 512 | decode 128 | share of the bandwidth limit |")
    print("|---|---|---|---|---|")
    for kind in chosen.types:
        with tempfile.TemporaryDirectory() as temporary:
            model = model_path(chosen.folder or Path(temporary), kind)
            for device in chosen.devices:
                figures = measure(program, model, device, chosen.runs, chosen.warmup)
                prefill = figures["prefill_tokens_per_second"]
                decode = figures["decode_tokens_per_second"]
                share = decode * bytes_per_token(kind) / (chosen.bandwidth * 1e12)
                row = f"| `{device}` | {kind} | {prefill:,.0f} | {decode:.0f} | {share:.0%} |"
                print(row, flush=True)


if __name__ == "__main__":
    main()
