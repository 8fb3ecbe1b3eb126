"""Four pretrained networks of different kinds, as modules that PyTorch's exporters can take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Inputs = dict[str, np.ndarray]


@dataclass
class Network:
    # From whether the weights are random, and the layers to keep.
    load: Callable[[bool, int], Any]
    # From the loaded module and the inputs in order, to a tuple of tensors.
    forward: Callable[..., tuple[Any, ...]]
    # From the layers and the extents of the symbolic axes.
    inputs: Callable[..., Inputs]
    layers: int
    # The symbolic axes of each input, by the start of its name.
    axes: dict[str, dict[int, str]]
    # Extents to export with, then others to check with.
    extents: list[dict[str, int]]


def tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).integers(100, 30000, shape, dtype=np.int64)


def normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def padding_mask(batch: int, length: int) -> np.ndarray:
    """Each row after the first hides a longer tail."""
    lengths = length - np.arange(batch) * length // (batch + 1)
    return (np.arange(length) < lengths[:, None]).astype(np.int64)


def load_gpt2(random: bool, layers: int) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    if random:
        return GPT2LMHeadModel(GPT2Config(n_layer=layers))
    return GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", n_layer=layers)


def run_gpt2(module: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
    from transformers import DynamicCache

    cache = DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    result = module(
        input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
    )
    present = [part for layer in cache.layers for part in (layer.keys, layer.values)]
    return (result.logits, *present)


def gpt2_inputs(layers: int, batch: int, new: int, past: int) -> Inputs:
    return {
        "input_ids": tokens(batch, new),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
        **{f"past_{i}": normal(i, batch, 12, past, 64) for i in range(2 * layers)},
    }


def load_t5(random: bool, layers: int) -> Any:
    from transformers import T5Config, T5ForConditionalGeneration

    depth = {"num_layers": layers, "num_decoder_layers": layers}
    if random:
        return T5ForConditionalGeneration(T5Config(**depth))
    return T5ForConditionalGeneration.from_pretrained("google-t5/t5-small", **depth)


def run_t5(module: Any, ids: Any, mask: Any, decoded: Any) -> tuple[Any, ...]:
    result = module(input_ids=ids, attention_mask=mask, decoder_input_ids=decoded, use_cache=False)
    return result.logits, result.encoder_last_hidden_state


def t5_inputs(_layers: int, batch: int, source: int, target: int) -> Inputs:
    return {
        "input_ids": tokens(batch, source),
        "attention_mask": padding_mask(batch, source),
        "decoder_input_ids": tokens(batch, target),
    }


def load_whisper(random: bool, layers: int) -> Any:
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    depth = {"encoder_layers": layers, "decoder_layers": layers}
    if random:
        return WhisperForConditionalGeneration(WhisperConfig(**depth))
    return WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", **depth)


def run_whisper(module: Any, features: Any, decoded: Any) -> tuple[Any, ...]:
    # With no mask the library looks for packed sequences, which TorchScript cannot export.
    mask = decoded >= 0
    result = module(features, None, decoded, decoder_attention_mask=mask, use_cache=False)
    return result.logits, result.encoder_last_hidden_state


def whisper_inputs(_layers: int, target: int) -> Inputs:
    return {"input_features": normal(0, 1, 80, 3000), "decoder_input_ids": tokens(1, target)}


def load_resnet(random: bool, _layers: int) -> Any:
    if random:
        import torchvision

        return torchvision.models.resnet18()
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True)


NETWORKS = {
    "distilgpt2": Network(
        load_gpt2,
        run_gpt2,
        gpt2_inputs,
        layers=6,
        axes={
            "input_ids": {0: "batch", 1: "new"},
            "attention_mask": {0: "batch", 1: "total"},
            "position_ids": {0: "batch", 1: "new"},
            "past": {0: "batch", 2: "past"},
        },
        extents=[
            {"batch": 2, "new": 3, "past": 5},
            {"batch": 1, "new": 11, "past": 0},
            {"batch": 3, "new": 1, "past": 11},
        ],
    ),
    "t5-small": Network(
        load_t5,
        run_t5,
        t5_inputs,
        layers=6,
        axes={
            "input_ids": {0: "batch", 1: "source"},
            "attention_mask": {0: "batch", 1: "source"},
            "decoder_input_ids": {0: "batch", 1: "target"},
        },
        extents=[{"batch": 2, "source": 9, "target": 4}, {"batch": 3, "source": 37, "target": 7}],
    ),
    "whisper-tiny": Network(
        load_whisper,
        run_whisper,
        whisper_inputs,
        layers=4,
        axes={"input_features": {}, "decoder_input_ids": {1: "target"}},
        extents=[{"target": 3}, {"target": 6}],
    ),
    "resnet18": Network(
        load_resnet,
        lambda module, image: (module(image),),
        lambda _layers, batch: {"image": normal(0, batch, 3, 224, 224)},
        layers=18,
        axes={"image": {0: "batch"}},
        extents=[{"batch": 2}, {"batch": 3}],
    ),
}
