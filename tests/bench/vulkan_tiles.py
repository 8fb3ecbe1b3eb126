"""Times the Vulkan plugin's kernels under many tiles: the data behind its choices.

Usage: vulkan_tiles.py BENCH_VULKAN_KERNELS [GROUP...], with TENSORYARD_PLUGINS set.
Prints every result, then each node's fastest settings beside the plugin's own choice.
"""

import fcntl
import os
import subprocess
import sys
import tempfile
from itertools import takewhile

LARGE = [
    "matmul f16 constant " + shape
    for shape in (
        "m=4608 n=12288 k=3072",
        "m=4096 n=2304 k=768 bias",
        "m=4096 n=768 k=768 bias residual",
        "m=4096 n=3072 k=768 bias gelu",
        "m=4096 n=768 k=3072 bias residual",
        "m=100352 n=256 k=64 bias residual relu",
        "m=100352 n=64 k=256 bias relu",
        "m=6272 n=1024 k=256 bias residual relu",
        "m=1568 n=512 k=2048 bias relu",
    )
] + ["matmul f16 m=4608 n=12288 k=3072"]
SMALL = [
    "matmul f16 constant " + shape
    for shape in (
        "m=128 n=2304 k=768 bias",
        "m=128 n=768 k=768 bias residual",
        "m=197 n=3072 k=768 bias gelu",
        "m=128 n=768 k=3072 bias residual",
        "m=3136 n=256 k=64 bias residual relu",
        "m=196 n=256 k=1024 bias relu",
    )
]


def convolutions(batch: int) -> list[str]:
    shapes = [f"in={64 << i} size={56 >> i} kernel=3" for i in range(4)]
    shapes += [
        "in=3 out=64 size=224 kernel=7 stride=2",
        "in=3 out=768 size=224 kernel=16 stride=16",
    ]
    return [f"conv f16 constant bias relu batch={batch} {shape}" for shape in shapes]


ATTENTION = [
    "attention f16 batch=32 heads=12 queries=128 width=64 mask",
    "attention f16 batch=32 heads=12 queries=197 width=64",
    "attention f16 batch=1 heads=12 queries=197 width=64",
    "attention f16 batch=1 heads=24 queries=4608 width=128",
]
SINGLE = ["matmul constant m=4096 n=3072 k=768 bias gelu", "matmul constant m=128 n=768 k=768 bias"]
OTHERS = [
    "norm f16 m=4096 n=768",
    "norm f16 m=128 n=768",
    "add f16 m=8192 n=8192",
    "add f16 m=1 n=8",
    "copy f16 m=8192 n=8192 transposed",
    "softmax m=8192 n=4096",
    "sum m=1 n=67108864",
    "pool f16 batch=32 in=64 size=112 kernel=3 stride=2",
    "attention batch=32 heads=12 queries=128 width=64 mask",
    "fft batch=256 m=256 n=256",
]


LAYER = ["n=6144 k=4096", "n=4096 k=4096 bias", "n=14336 k=4096", "n=4096 k=14336 bias"]
DECODE_ATTENTION = [
    f"attention f16 wide heads=32 groups=8 queries=1 keys={keys} width=128"
    for keys in (16, 128, 384, 1024, 8192)
]


def layer(weights: str, rows: int = 1) -> list[str]:
    """The products of a language model's layer."""
    return [f"matmul {weights} wide transposed constant m={rows} {shape}" for shape in LAYER]


def tiles(text: str, matrices: str = "auto") -> list[str]:
    return [f"matrices={matrices} tile={tile}" for tile in text.split()]


GROUPS: dict[str, tuple[list[str], list[str]]] = {
    "large": (
        LARGE,
        tiles("128,128,64,128,16,1 128,128,64,128,4,1 128,256,64,256,8,1 128,64,64,128,4,1")
        + tiles("128,128,32,128,2,1 128,64,64,256,1,1", "khr"),
    ),
    "small": (
        SMALL,
        tiles("64,64,64,128,4,1 64,64,64,128,4,4 32,32,128,128,4,1")
        + tiles("32,32,64,128,2,1 32,32,128,128,2,4", "khr"),
    ),
    "conv": (convolutions(32), tiles("128,128,32,128,2,1 128,64,64,256,1,1 64,64,64,128,2,1")),
    "small-conv": (convolutions(1), tiles("32,32,64,128,2,4 64,64,64,256,2,8")),
    "attention": (
        ATTENTION,
        [*tiles("64,32,16,128,1,1 64,64,16,128,1,1 128,64,16,256,1,1"), "matrices=khr"],
    ),
    "single": (SINGLE, tiles("128,64,16,128,2,1 64,64,16,128,2,1")),
    "blocks": (
        layer("q4_0") + layer("q4_k"),
        tiles("1,32,1,512,4,1 1,32,1,1024,4,1 1,16,1,512,4,1 1,64,1,512,2,1"),
    ),
    "halves": (layer("f16"), tiles("1,8,1,256,2,1 1,4,1,128,4,1 1,2,1,256,2,1 1,4,1,512,1,1")),
    "decode-attention": (DECODE_ATTENTION, tiles("1,1,1,256,4,1 4,1,1,256,2,32 1,1,1,512,2,32")),
    "prefill": (
        layer("q4_0", 512) + layer("f16", 512),
        tiles("128,256,64,256,4,1 128,128,64,128,4,2") + ["matrices=khr"],
    ),
    "others": (OTHERS, []),
}


def measure(program: str, group: str) -> dict[str, list[tuple[float, str]]]:
    """Starts every process, lets them all compile, and only then lets them take turns to time."""
    results: dict[str, list[tuple[float, str]]] = {}
    with tempfile.NamedTemporaryFile() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        runs = []
        nodes, choices = GROUPS[group]
        for settings in ["default", *choices]:
            process = subprocess.Popen(
                ["timeout", "--foreground", "60", program, settings, *nodes],
                env={**os.environ, "BENCH_LOCK": lock.name},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            assert process.stdout
            runs.append((settings, process, process.stdout))
        first_lines = [output.readline() for _, _, output in runs]
        fcntl.flock(lock, fcntl.LOCK_UN)
        for (settings, _, output), first in zip(runs, first_lines, strict=True):
            lines = list(takewhile(lambda line: line != "# done\n", output))
            print(f"{settings}\n{first}{''.join(lines)}", flush=True)
            for words in (line.split() for line in lines if line.startswith(" ")):
                results.setdefault(" ".join(words[4:]), []).append((float(words[0]), settings))
        for _, process, _ in runs:
            process.communicate()
    return results


def main() -> None:
    # A driver stalls when dozens of processes open it at once, so the groups take turns.
    results = [measure(sys.argv[1], group) for group in sys.argv[2:] or GROUPS]
    for node, times in (item for result in results for item in result.items()):
        chosen = [time for time, settings in times if settings == "default"]
        fastest = "; ".join(f"{time} us {settings}" for time, settings in sorted(times)[:2])
        print(f"{node}: chosen {chosen} us; {fastest}")


if __name__ == "__main__":
    main()
