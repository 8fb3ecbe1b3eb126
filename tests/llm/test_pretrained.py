"""SmolLM2-135M-Instruct, from the hub or from the folder that SMOLLM2 names.

Some tests need transformers, or llama.cpp's programs on the PATH, and are skipped without them.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import texts
from convert_to_gguf import convert
from llm_command import answer, relative_error, run_ids, tokenize
from numpy_model import Model
from tokenizers import Tokenizer

QUESTION = (
    "<|im_start|>system\nAnswer in one short sentence.<|im_end|>\n"
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
)
PROSE = Path("/usr/share/common-licenses/GPL-3")


@pytest.fixture(scope="module")
def source():
    if "SMOLLM2" in os.environ:
        return Path(os.environ["SMOLLM2"])
    from huggingface_hub import hf_hub_download

    try:
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)
    except Exception as error:  # The client raises several unrelated kinds.
        pytest.exit(f"skipped: SmolLM2 cannot be downloaded: {error}", returncode=77)
    return Path(path).parent


@pytest.fixture(scope="module")
def model(source, folder):
    path = folder / "smollm2.gguf"
    convert(source, path)
    yield path
    path.unlink()


def test_it_answers_a_question_and_stops(model, on_device):
    result = answer(model, "--prompt", QUESTION, *on_device)
    assert result["text"].startswith("The capital of France is Paris.")
    assert result["stop"] == "end"


def test_token_ids_equal_the_reference(source, model):
    text = texts.medley(["<|im_start|>", "<|im_end|>", "\x04"])
    assert (
        tokenize(model, text)
        == Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids
    )


def test_logits_agree_with_transformers(source, model, on_device):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    reference = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for text in (QUESTION, " ".join(texts.SAMPLES[:5])):
        ids = tokenize(model, text)
        with torch.no_grad():
            expected = reference(torch.tensor([ids]), logits_to_keep=1).logits[0, -1].numpy()
        error = relative_error(run_ids(model, ids, *on_device)[0], expected)
        print(f"{len(ids)} tokens: relative error {error:.1e}")
        assert error < 1e-2


def quantise(model, kind):
    if not shutil.which("llama-quantize"):
        pytest.skip("needs llama.cpp's programs")
    path = model.with_name(f"{kind}.gguf")
    subprocess.run(["llama-quantize", model, path, kind], capture_output=True, check=True)
    return path


def test_quantised_logits_agree_with_numpy(model, on_device):
    path = quantise(model, "Q4_K_M")
    ids = tokenize(model, "Once upon a time, there was a")
    logits, _ = run_ids(path, ids, *on_device)
    error = relative_error(logits, Model(path).logits(ids)[-1])
    path.unlink()
    print(f"Q4_K_M: relative error {error:.1e}")
    assert error < 1e-2


@pytest.mark.parametrize(
    "kind", ["F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_0", "Q6_K", "Q5_K_M", "Q4_K_M"]
)
def test_perplexity_is_within_a_hundredth_of_the_peers(model, on_device, kind):
    if not shutil.which("llama-perplexity") or not PROSE.exists():
        pytest.skip(f"needs llama.cpp's programs and {PROSE}")
    path = quantise(model, kind)
    flags = ["-m", path, "-f", PROSE, "-c", "512", "-b", "512", "-dev", "none"]
    peer = subprocess.run(["llama-perplexity", *flags], capture_output=True, check=True)
    expected = float(re.search(rb"PPL = ([\d.]+)", peer.stdout + peer.stderr)[1])
    found = answer(path, "--perplexity", PROSE, *on_device)["perplexity"]
    path.unlink()
    print(f"{kind}: {found:.4f}, llama.cpp {expected:.4f}, {found / expected - 1:+.2%}")
    assert found == pytest.approx(expected, rel=0.01)
