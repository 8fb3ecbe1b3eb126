"""Writes a language model with random weights as a GGUF file. Needs only NumPy.

    random_gguf.py llama3-8b Q4_K model.gguf [--layers 4]

Every matrix has the one type, with values of variance 1 / inputs, so logits are of about size 1.
Each is cut from a repeating pool of random blocks, so the file is written as fast as it is copied.
The model has no tokenizer: give it token ids. llama.cpp loads it too.
"""

import argparse
import os
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

Value: TypeAlias = str | int | float | bool | list[str] | np.ndarray
Tensor = tuple[str, tuple[int, ...], str]  # name, shape, type


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    head_width: int
    vocabulary: int
    architecture: str = "llama"
    tied: bool = False


SHAPES = {
    "llama3-8b": Shape(32, 4096, 14336, 32, 8, 128, 128256),
    "llama3-1b": Shape(16, 2048, 8192, 32, 8, 64, 128256, tied=True),
    "small": Shape(4, 1024, 2816, 8, 2, 128, 4099),
    "tiny": Shape(2, 256, 512, 4, 2, 64, 515),
    "tiny-qwen2": Shape(2, 256, 512, 4, 2, 64, 515, "qwen2", tied=True),
    "tiny-qwen3": Shape(2, 256, 512, 4, 2, 128, 515, "qwen3"),
}


@dataclass(frozen=True)
class Layout:
    """A type's blocks. Random bytes in one give values of this deviation and mean, per unit of its
    f16 scale; the f16 offset, at `offset_at`, is set to cancel that mean."""

    number: int
    elements: int
    bytes: int
    deviation: float = 1
    scale_at: int = 0
    offset_at: int | None = None
    offset_ratio: float = 0


TYPES = {
    "F32": Layout(0, 1, 4),
    "F16": Layout(1, 1, 2),
    "BF16": Layout(30, 1, 2),
    "Q4_0": Layout(2, 32, 18, 4.64),
    "Q5_0": Layout(6, 32, 22, 9.25),
    "Q5_1": Layout(7, 32, 24, 9.23, offset_at=2, offset_ratio=-15.5),
    "Q8_0": Layout(8, 32, 34, 73.9),
    "Q4_K": Layout(12, 256, 144, 258, offset_at=2, offset_ratio=7.5),
    "Q5_K": Layout(13, 256, 176, 527, offset_at=2, offset_ratio=15.5),
    "Q6_K": Layout(14, 256, 210, 1365, scale_at=208),
}
ALIGNMENT = 32
POOL_ELEMENTS = 256 * 16411  # A prime count of blocks, so that rows rarely repeat.


def byte_count(shape: tuple[int, ...], kind: str) -> int:
    return int(np.prod(shape)) // TYPES[kind].elements * TYPES[kind].bytes


def random_blocks(random: np.random.Generator, kind: str, elements: int, size: float) -> np.ndarray:
    """The bytes of that many values, with a mean of 0 and a deviation of `size`."""
    layout = TYPES[kind]
    if layout.elements == 1:
        values = random.standard_normal(elements, np.float32) * np.float32(size)
        if kind == "BF16":
            return (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
        return values.astype(np.float16 if kind == "F16" else np.float32).view(np.uint8)
    count = elements // layout.elements
    blocks = random.integers(0, 256, (count, layout.bytes), np.uint8)
    scales = size / layout.deviation * random.uniform(0.7, 1.3, (count, 1))
    if layout.offset_at is None:
        scales *= random.choice([-1, 1], (count, 1))
    for start, ratio in ((layout.scale_at, 1.0), (layout.offset_at, layout.offset_ratio)):
        if start is not None:
            blocks[:, start : start + 2] = (scales * ratio).astype(np.float16).view(np.uint8)
    return blocks.reshape(-1)


def encode_string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def encode_value(value: Value) -> bytes:
    if isinstance(value, np.ndarray):
        kind = {"int32": 5, "float32": 6}[value.dtype.name]
        return struct.pack("<IIQ", 9, kind, value.size) + value.tobytes()
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(encode_string, value))
    if isinstance(value, str):
        return struct.pack("<I", 8) + encode_string(value)
    if isinstance(value, bool):
        return struct.pack("<I?", 7, value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def write_gguf(
    path: Path,
    metadata: dict[str, Value],
    tensors: list[Tensor],
    contents: Callable[[Tensor], list[np.ndarray]] | None,
) -> None:
    """`contents` gives a tensor's bytes, in pieces. Without it the file is sparse."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(encode_string(key) + encode_value(value) for key, value in metadata.items())
    size = 0
    pieces = []
    for tensor in tensors:
        name, shape, kind = tensor
        header += encode_string(name)
        header += struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape[::-1], TYPES[kind].number, size
        )
        size += 0 if contents else byte_count(shape, kind)
        for piece in contents(tensor) if contents else []:
            pieces.append((piece, size))
            size += piece.nbytes
        size += -size % ALIGNMENT
    header += bytes(-len(header) % ALIGNMENT)
    with open(path, "w+b") as file:
        file.write(header)
        file.truncate(len(header) + size)
    if not pieces:
        return
    # Writes to one file take turns, but faults on its mapping do not.
    data = np.memmap(path, np.uint8, "r+", len(header))

    def copy(item: tuple[np.ndarray, int]) -> None:
        piece, start = item
        data[start : start + piece.nbytes] = piece.reshape(-1).view(np.uint8)

    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 16)) as threads:
        list(threads.map(copy, pieces))


def metadata_of(shape: Shape) -> dict[str, Value]:
    sizes: dict[str, Value] = {
        "block_count": shape.layers,
        "context_length": 8192,
        "embedding_length": shape.width,
        "feed_forward_length": shape.hidden,
        "vocab_size": shape.vocabulary,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.key_heads,
        "attention.key_length": shape.head_width,
        "attention.value_length": shape.head_width,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": shape.head_width,
        "rope.freq_base": 500000.0,
    }
    return {
        "general.architecture": shape.architecture,
        "tokenizer.ggml.model": "none",
        **{f"{shape.architecture}.{key}": value for key, value in sizes.items()},
    }


def tensors_of(shape: Shape, kind: str) -> Iterator[Tensor]:
    queries, keys = shape.heads * shape.head_width, shape.key_heads * shape.head_width
    yield "token_embd.weight", (shape.vocabulary, shape.width), kind
    for layer in range(shape.layers):
        prefix = f"blk.{layer}."
        yield prefix + "attn_norm.weight", (shape.width,), "F32"
        for letter, rows in (("q", queries), ("k", keys), ("v", keys)):
            yield f"{prefix}attn_{letter}.weight", (rows, shape.width), kind
            if shape.architecture == "qwen2":
                yield f"{prefix}attn_{letter}.bias", (rows,), "F32"
            if shape.architecture == "qwen3" and letter != "v":
                yield f"{prefix}attn_{letter}_norm.weight", (shape.head_width,), "F32"
        yield prefix + "attn_output.weight", (shape.width, queries), kind
        yield prefix + "ffn_norm.weight", (shape.width,), "F32"
        yield prefix + "ffn_gate.weight", (shape.hidden, shape.width), kind
        yield prefix + "ffn_up.weight", (shape.hidden, shape.width), kind
        yield prefix + "ffn_down.weight", (shape.width, shape.hidden), kind
    yield "output_norm.weight", (shape.width,), "F32"
    if not shape.tied:
        yield "output.weight", (shape.vocabulary, shape.width), kind


def random_contents(tensors: list[Tensor], seed: int = 0) -> Callable[[Tensor], list[np.ndarray]]:
    random = np.random.default_rng(seed)
    elements = min(POOL_ELEMENTS, 256 * (max(int(np.prod(t[1])) for t in tensors) // 128 + 1))
    pools: dict[tuple[str, float], np.ndarray] = {}
    tied = all(name != "output.weight" for name, _, _ in tensors)

    def contents(tensor: Tensor) -> list[np.ndarray]:
        name, shape, kind = tensor
        if len(shape) == 1:
            centre = 0 if name.endswith("bias") else 1
            return [(centre + random.uniform(-0.3, 0.3, shape)).astype(np.float32)]
        size = 1.0 if name == "token_embd.weight" and not tied else shape[1] ** -0.5
        if (kind, size) not in pools:
            pools[kind, size] = random_blocks(random, kind, elements, size)
        pool = pools[kind, size]
        start = byte_count((int(random.integers(elements // 32)) * 32,), kind)
        left = byte_count(shape, kind)
        pieces = []
        while left > 0:
            pieces.append(pool[start : start + left])
            left -= pieces[-1].size
            start = 0
        return pieces

    return contents


def write_model(path: Path, shape: Shape, kind: str, seed: int = 0) -> None:
    tensors = list(tensors_of(shape, kind))
    write_gguf(path, metadata_of(shape), tensors, random_contents(tensors, seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("type", type=str.upper, choices=TYPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, help="instead of the shape's own count")
    parser.add_argument("--vocabulary", type=int, help="instead of the shape's own size")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    shape = SHAPES[arguments.shape]
    shape = replace(
        shape,
        layers=arguments.layers or shape.layers,
        vocabulary=arguments.vocabulary or shape.vocabulary,
    )
    write_model(arguments.path, shape, arguments.type, arguments.seed)


if __name__ == "__main__":
    main()
