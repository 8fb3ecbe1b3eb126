"""Each architecture and rotary scaling against transformers, with small random weights."""

import pytest
from convert_to_gguf import convert
from llm_command import relative_error, run_ids, some_ids

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
SHORT = {"original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    "architecture, rotary, options",
    [
        ("llama", {}, {"attention_bias": True, "mlp_bias": True}),
        ("llama", LLAMA3 | SHORT, {"tie_word_embeddings": True}),
        ("llama", {"rope_type": "linear", "factor": 4.0}, {}),
        ("qwen2", {}, {"tie_word_embeddings": True}),
        ("qwen2", YARN | SHORT, {}),
        ("qwen3", YARN | SHORT | {"beta_fast": 4, "beta_slow": 2, "attention_factor": 0.8}, {}),
        ("qwen3", {}, {"head_dim": 48}),
    ],
)
def test_logits_and_greedy_tokens(tmp_path, architecture, rotary, options):
    try:
        import torch
        import transformers
    except ImportError:
        pytest.exit("skipped: needs torch and transformers", returncode=77)

    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=300,
        hidden_size=128,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        rope_parameters={"rope_type": "default", "rope_theta": 10000.0} | rotary,
        **options,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    # The usual small weights would make attention uniform, and hide a wrong rotation.
    for name, values in model.named_parameters():
        values.normal_(1 if "norm" in name else 0, 0.12)
    model.save_pretrained(tmp_path)
    convert(tmp_path, tmp_path / "model.gguf", "f32")

    ids = some_ids(150)
    logits, result = run_ids(tmp_path / "model.gguf", ids, "--batch", 64, tokens=8)
    expected = model(torch.tensor([ids + result["token_ids"][:-1]])).logits[0, len(ids) - 1 :]
    error = relative_error(logits, expected[0].numpy())
    print(f"{architecture} {rotary.get('rope_type', '')}: relative error {error:.1e}")
    assert error < 3e-3
    assert result["token_ids"] == expected.argmax(1).tolist()
