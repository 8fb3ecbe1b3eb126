"""PyTorch as the GPU benchmarks' peer: the same models, with random weights, in f16 on CUDA."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import export_models

WARMUP_RUNS = 10
TIMED_RUNS = 50


def to_gpu(item: Any, name: str) -> Any:
    import torch

    item = item.cuda().half()
    return item.to(memory_format=torch.channels_last) if name == "resnet50" else item


@cache
def module_of(name: str) -> Any:
    from transformers.models.vit import modeling_vit

    # While it is captured or compiled, ViT would make a mask that hides nothing, and so lose the
    # fastest attention kernels.
    modeling_vit.create_bidirectional_mask = lambda *_, **__: None
    return to_gpu(export_models.build_module(name, random=True), name)


def inputs_of(name: str, batch: int) -> list[Any]:
    import torch

    tensors = map(torch.from_numpy, export_models.example_inputs(name, batch).values())
    return [to_gpu(each, name) if each.is_floating_point() else each.cuda() for each in tensors]


def median_ms(run: Callable[[], object]) -> float:
    import torch

    times = []
    for _ in range(WARMUP_RUNS + TIMED_RUNS):
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARMUP_RUNS:]) * 1e3


def eager_ms(name: str, batch: int) -> float:
    import torch

    module, inputs = module_of(name), inputs_of(name, batch)
    with torch.inference_mode():
        return median_ms(lambda: module(*inputs))


def graphed_ms(name: str, batch: int, compiled: bool) -> float:
    """The time to replay a CUDA graph of eager mode, or of torch.compile with frozen weights."""
    import torch

    module, inputs = module_of(name), inputs_of(name, batch)
    if compiled:
        import torch._inductor.config

        torch._inductor.config.freezing = True
        torch.compiler.reset()
        module = torch.compile(module, dynamic=False)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        # Libraries set themselves up in their first calls, which a capture forbids.
        for _ in range(3):
            module(*inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            module(*inputs)
    return median_ms(graph.replay)
