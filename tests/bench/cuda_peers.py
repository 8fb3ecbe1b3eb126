#!/usr/bin/env python3
"""The dit and fft examples on one GPU, beside the same work in PyTorch.

The two take turns, so that both meet the same clocks. Times are medians of wall time around a
synchronised run, with inputs on the GPU.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

WIDTH, HEADS, MLP, TOKENS, BLOCKS = 3072, 24, 12288, 4608, 4
SIDE = 512
RUNS = 21
LIMIT = 1.1

Work = Callable[[], torch.Tensor]


def random(scale: float, *shape: int) -> torch.Tensor:
    return (torch.rand(shape, device="cuda", dtype=torch.half) * 2 - 1) * scale


def linear(inputs: int, outputs: int) -> Callable[[torch.Tensor], torch.Tensor]:
    weight, bias = random(1.7 * inputs**-0.5, outputs, inputs), random(0.03, outputs)
    return lambda x: functional.linear(x, weight, bias)


def dit_block() -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    modulation, qkv = linear(WIDTH, 6 * WIDTH), linear(WIDTH, 3 * WIDTH)
    projection, up, down = linear(WIDTH, WIDTH), linear(WIDTH, MLP), linear(MLP, WIDTH)

    def block(x: torch.Tensor, conditioning: torch.Tensor) -> torch.Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = modulation(conditioning)[0].chunk(6)
        normal = functional.layer_norm(x, (WIDTH,), scale1 + 1, shift1, 1e-6)
        heads = qkv(normal).view(1, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads)
        x = torch.addcmul(x, projection(mixed.transpose(1, 2).reshape(TOKENS, WIDTH)), gate1)
        normal = functional.layer_norm(x, (WIDTH,), scale2 + 1, shift2, 1e-6)
        return torch.addcmul(x, down(functional.gelu(up(normal), approximate="tanh")), gate2)

    return block


def dit() -> Work:
    blocks = [dit_block() for _ in range(BLOCKS)]
    tokens, conditioning = random(1, TOKENS, WIDTH), random(1, 1, WIDTH)

    def work() -> torch.Tensor:
        x, activated = tokens, functional.silu(conditioning)
        for block in blocks:
            x = block(x, activated)
        return x

    return work


def fft() -> Work:
    signal = torch.randn((SIDE,) * 3, device="cuda", dtype=torch.complex64)
    return lambda: torch.fft.fftn(signal)


def pytorch_ms(work: Work) -> float:
    times = []
    for _ in range(RUNS + 2):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="the folder of the example programs")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    common = ["--devices", arguments.device, "--json", "--runs", str(RUNS)]
    for setting in ["core.fallback=forbid", *arguments.set]:
        common += ["--set", setting]
    sizes = {"width": WIDTH, "heads": HEADS, "mlp": MLP, "tokens": TOKENS, "blocks": BLOCKS}
    rows = (("dit", dit, {**sizes, "type": "f16"}), ("fft", fft, dict.fromkeys("xyz", SIDE)))
    is_within = True
    print("ms    Tensoryard  PyTorch  ratio")
    for name, make_work, flags in rows:
        command = [str(arguments.bin / f"example-{name}"), *common]
        command += [word for key, value in flags.items() for word in (f"--{key}", str(value))]
        work = make_work()
        own_times, peer_times = [], []
        for _ in range(arguments.turns):
            own_times.append(json.loads(subprocess.check_output(command))["median_ms"])
            peer_times.append(pytorch_ms(work))
        own, peer = statistics.median(own_times), statistics.median(peer_times)
        print(f"{name:5} {own:10.3f} {peer:8.3f} {own / peer:6.2f}", flush=True)
        is_within = is_within and own <= LIMIT * peer
    return 0 if is_within else 1


if __name__ == "__main__":
    sys.exit(main())
