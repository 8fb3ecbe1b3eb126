"""Converts a Hugging Face llama, qwen2 or qwen3 model with a byte-level BPE tokenizer to GGUF.

    convert_to_gguf.py FOLDER model.gguf [--type f16]

Needs the gguf package. The folder holds config.json, *.safetensors and tokenizer.json.
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

ROLES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """A safetensors file's tensors, as f32. NumPy has no bf16, so the format is read directly."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, about in json.loads(bytes(data[8:start])).items():
        if name == "__metadata__":
            continue
        begin, end = about["data_offsets"]
        values = data[start + begin : start + end].view(
            {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}[about["dtype"]]
        )
        if about["dtype"] == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        yield name, np.asarray(values, np.float32).reshape(about["shape"])


def gguf_name(name: str) -> str:
    role, kind = name.rsplit(".", 1)
    if not role.startswith("model.layers."):
        return f"{ROLES[role]}.{kind}"
    _, _, layer, role = role.split(".", 3)
    return f"blk.{layer}.{ROLES[role]}.{kind}"


def interleave(values: np.ndarray, head_width: int) -> np.ndarray:
    """GGUF's llama rotates neighbouring rows of a head, where transformers rotates its halves."""
    halves = values.reshape(-1, 2, head_width // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def llama3_divisors(rotary: dict[str, Any], base: float, head_width: int) -> np.ndarray:
    turns = rotary["original_max_position_embeddings"] / (
        2 * math.pi * base ** (np.arange(0, head_width, 2) / head_width)
    )
    low, high = rotary["low_freq_factor"], rotary["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return (1 / (kept + (1 - kept) / rotary["factor"])).astype(np.float32)


def add_yarn(writer: gguf.GGUFWriter, rotary: dict[str, Any]) -> None:
    if not rotary.get("truncate", True) or (rotary.get("mscale") and rotary.get("mscale_all_dim")):
        raise SystemExit("YaRN with mscale, or with truncate off, is not implemented")
    writer.add_rope_scaling_yarn_beta_fast(rotary.get("beta_fast") or 32)
    writer.add_rope_scaling_yarn_beta_slow(rotary.get("beta_slow") or 1)
    if rotary.get("attention_factor") is not None:
        # GGUF's factor multiplies the usual one, which that of transformers replaces.
        usual = 1 + 0.1 * math.log(max(rotary["factor"], 1))
        writer.add_rope_scaling_attn_factors(rotary["attention_factor"] / usual)


def add_rotation(writer: gguf.GGUFWriter, config: dict[str, Any], head_width: int) -> None:
    rotary = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rotary.get("rope_theta") or config["rope_theta"]
    writer.add_rope_freq_base(base)
    writer.add_rope_dimension_count(head_width)
    kind = rotary.get("rope_type") or rotary.get("type") or "default"
    if kind == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(rotary, base, head_width))
    elif kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rotary["factor"])
        if "original_max_position_embeddings" in rotary:
            writer.add_rope_scaling_orig_ctx_len(rotary["original_max_position_embeddings"])
        if kind == "yarn":
            add_yarn(writer, rotary)
    elif kind != "default":
        raise SystemExit(f"the rotary scaling {kind} is not implemented")


def splitting_name(description: dict[str, Any]) -> str:
    """GGUF's name for a pre-tokenizer, known by how it treats digits."""
    steps = description.get("pretokenizers", [description])
    pattern = steps[0].get("pattern", {}).get("Regex", "")
    for mark, name in ((r"\p{L}+|\p{N}{1,3}| ?", "llama-bpe"), (r"\p{L}+|\p{N}| ?", "qwen2")):
        if mark in pattern:
            return name
    names = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}
    kinds = tuple(step.get("type") for step in steps)
    if kinds not in names or steps[-1].get("add_prefix_space"):
        raise SystemExit(f"the pre-tokenizer {description} is not implemented")
    return names[kinds]


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    if not (folder / "tokenizer.json").exists():
        writer.add_tokenizer_model("none")
        return
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = [(f"[PAD{i}]", gguf.TokenType.UNUSED) for i in range(config["vocab_size"])]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting_name(tokenizer["pre_tokenizer"] or {}))
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token("SpecialToken" in json.dumps(tokenizer["post_processor"]))
    for key, add in (("bos", writer.add_bos_token_id), ("eos", writer.add_eos_token_id)):
        if (ids := config.get(f"{key}_token_id")) is not None:
            add(ids[0] if isinstance(ids, list) else ids)


def convert(folder: Path, path: Path, kind: str = "f16") -> None:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    architecture = config["model_type"]
    if architecture not in ("llama", "qwen2", "qwen3"):
        raise SystemExit(f"the architecture {architecture} is not implemented")
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        raise SystemExit(f"the activation {config['hidden_act']} is not implemented")
    parts = sorted(folder.glob("*.safetensors"))
    if not parts:
        raise SystemExit(f"{folder} has no .safetensors file")
    head_width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config.get("use_sliding_window") and config.get("sliding_window"):
        writer.add_sliding_window(config["sliding_window"])
    add_rotation(writer, config, head_width)
    add_tokenizer(writer, folder, config)
    for part in parts:
        for name, values in read_tensors(part):
            if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
                values = interleave(values, head_width)
            dtype = gguf.GGMLQuantizationType[kind.upper() if values.ndim == 2 else "F32"]
            writer.add_tensor(gguf_name(name), gguf.quantize(values, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("path", type=Path)
    parser.add_argument("--type", choices=["f32", "f16", "bf16", "q8_0"], default="f16")
    arguments = parser.parse_args()
    convert(arguments.folder, arguments.path, arguments.type)
