"""The converter refuses what would give some other model. test_transformers.py checks the rest."""

import json

import gguf
import pytest
from convert_to_gguf import convert, splitting_name

CONFIG = {
    "model_type": "qwen2",
    "num_hidden_layers": 1,
    "max_position_embeddings": 64,
    "hidden_size": 32,
    "intermediate_size": 64,
    "vocab_size": 10,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
}
YARN = {"type": "yarn", "factor": 4.0}


def converted(folder, weights="model.safetensors", **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    (folder / weights).write_bytes((2).to_bytes(8, "little") + b"{}")
    convert(folder, folder / "model.gguf")
    return gguf.GGUFReader(folder / "model.gguf").fields


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"hidden_act": "gelu"}, "activation gelu"),
        ({"rope_scaling": YARN | {"truncate": False}}, "truncate"),
        ({"rope_scaling": YARN | {"mscale": 1, "mscale_all_dim": 2}}, "mscale"),
        ({"weights": "pytorch_model.bin"}, "no .safetensors file"),
    ],
)
def test_what_the_file_cannot_hold_is_refused(tmp_path, changes, message):
    with pytest.raises(SystemExit, match=message):
        converted(tmp_path, **changes)
    assert not (tmp_path / "model.gguf").exists()


def test_a_pre_tokenizer_that_adds_a_space_is_refused():
    assert splitting_name({"type": "ByteLevel", "add_prefix_space": False}) == "gpt-2"
    with pytest.raises(SystemExit, match="pre-tokenizer"):
        splitting_name({"type": "ByteLevel", "add_prefix_space": True})


def test_a_sliding_window_is_kept_only_if_it_is_used(tmp_path):
    key = "qwen2.attention.sliding_window"
    assert key not in converted(tmp_path, sliding_window=8, use_sliding_window=False)
    assert converted(tmp_path, sliding_window=8, use_sliding_window=True)[key].contents() == 8
