#!/usr/bin/env python3
"""Writes the benchmark models as ONNX files, with symbolic `batch` and `sequence` dimensions.

Other benchmarks import `build_module` and `example_inputs` to run the same models in PyTorch.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch

REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "vit": "google/vit-base-patch16-224",
    "resnet50": "microsoft/resnet-50",
}
NAMES = tuple(REPOSITORIES)
TEXT_MODELS = ("minilm", "bert")
MINILM_ONNX = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
OPSET = 17
VOCABULARY = 30522


def example_inputs(
    name: str, batch: int = 1, sequence: int = 128, padded: bool = False
) -> dict[str, np.ndarray]:
    """Seeded inputs, in the model's order. With `padded`, each row hides a different tail."""
    generator = np.random.default_rng(0)
    if name not in TEXT_MODELS:
        return {"pixel_values": generator.standard_normal((batch, 3, 224, 224), dtype=np.float32)}
    mask = np.ones((batch, sequence), dtype=np.int64)
    if padded:
        for row in range(batch):
            mask[row, max(1, sequence * (row + 1) // (batch + 1)) :] = 0
    return {
        "input_ids": generator.integers(1000, VOCABULARY, (batch, sequence), dtype=np.int64),
        "attention_mask": mask,
        "token_type_ids": np.zeros((batch, sequence), dtype=np.int64),
    }


def input_flags(inputs: dict[str, np.ndarray], folder: Path) -> list[str]:
    """Saves the inputs in the folder, and gives the arguments that pass them to `tensoryard`."""
    flags = []
    for key, value in inputs.items():
        np.save(folder / f"{key}.npy", value)
        flags += ["--input", f"{key}={folder / key}.npy"]
    return flags


def output_name(name: str) -> str:
    return "last_hidden_state" if name in TEXT_MODELS else "logits"


def pretrained_network(name: str) -> Any:
    import transformers

    if name in TEXT_MODELS:
        return transformers.BertModel.from_pretrained(REPOSITORIES[name], add_pooling_layer=False)
    return transformers.AutoModelForImageClassification.from_pretrained(REPOSITORIES[name])


def untrained_network(name: str) -> Any:
    import transformers

    labels = {number: str(number) for number in range(1000)}
    if name == "resnet50":
        return transformers.ResNetForImageClassification(transformers.ResNetConfig(id2label=labels))
    if name == "vit":
        return transformers.ViTForImageClassification(transformers.ViTConfig(id2label=labels))
    config = transformers.BertConfig()
    if name == "minilm":
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, intermediate_size=1536
        )
    return transformers.BertModel(config, add_pooling_layer=False)


def randomise(network: Any) -> None:
    """Fills every weight so that activations stay near 1, and no two tensors are equal."""
    import torch

    generator = torch.Generator().manual_seed(0)
    for key, tensor in network.state_dict(keep_vars=True).items():
        if not tensor.is_floating_point():
            continue
        if key.endswith(".layer.2.normalization.weight"):
            # The end of a residual branch: sixteen of these add up.
            low, high = 0.2, 0.4
        elif tensor.dim() == 1 and key.endswith(("weight", "running_var")):
            low, high = 0.8, 1.2
        elif tensor.dim() in (1, 3):
            low, high = -0.1, 0.1
        else:
            gain = 2.0 if tensor.dim() == 4 else 0.5
            high = (3 * gain / tensor[0].numel()) ** 0.5
            low = -high
        tensor.data.uniform_(low, high, generator=generator)


def random_network(name: str) -> Any:
    import torch

    # The library's own initialisation takes several times as long as everything else here.
    with torch.device("meta"):
        network = untrained_network(name)
    network.to_empty(device="cpu")
    for key, buffer in network.named_buffers():
        buffer.zero_()
        if key.endswith("position_ids"):
            buffer += torch.arange(buffer.shape[-1])
    randomise(network)
    return network


def build_module(name: str, random: bool = False) -> torch.nn.Module:
    """An f32 module on the CPU that takes `example_inputs` in order, and returns one tensor."""
    import torch

    keys = list(example_inputs(name))

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = random_network(name) if random else pretrained_network(name)

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.network(**dict(zip(keys, inputs, strict=True)))[0]

    return Positional().float().eval().requires_grad_(False)


def export(name: str, path: Path, random: bool) -> None:
    if name == "minilm" and not random:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(*MINILM_ONNX), path)
        return

    import torch

    # A padded batch of two, so that tracing takes no short cut that other inputs would break.
    inputs = example_inputs(name, batch=2, sequence=16, padded=True)
    axes = {0: "batch", 1: "sequence"} if name in TEXT_MODELS else {0: "batch"}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            build_module(name, random),
            tuple(torch.from_numpy(value) for value in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=[output_name(name)],
            dynamic_axes=dict.fromkeys([*inputs, output_name(name)], axes),
            opset_version=OPSET,
            dynamo=False,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--random", action="store_true", help="seeded weights, and no download")
    arguments = parser.parse_intermixed_args()
    names = arguments.names or NAMES
    for name in set(names) - set(NAMES):
        parser.error(f"unknown model {name}; choose from {', '.join(NAMES)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    if len(names) > 1:
        command = [sys.executable, __file__, str(arguments.folder)]
        flags = ["--random"] if arguments.random else []
        children = [subprocess.Popen([*command, name, *flags]) for name in names]
        statuses = [child.wait() for child in children]
        return int(any(statuses))

    path = arguments.folder / f"{names[0]}.onnx"
    partial = path.with_suffix(".partial")
    export(names[0], partial, arguments.random)
    partial.replace(path)
    print(path)
    return 0


if __name__ == "__main__":
    sys.exit(main())
