"""Token ids against the tokenizers and sentencepiece packages, with vocabularies trained here."""

import io
import json

import numpy as np
import pytest
import sentencepiece
import texts
from llm_command import answer, llm, refusal, tokenize, write_byte_model, write_with_tokenizer
from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers, trainers

# As in the tokenizer.json of Llama 3, with {1,3}, and of Qwen.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def splitter(name):
    own_pattern = name in ("llama-bpe", "qwen2")
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not own_pattern)]
    if own_pattern:
        pattern = Regex(WORDS % ("{1,3}" if name == "llama-bpe" else ""))
        steps.insert(0, pre_tokenizers.Split(pattern, "isolated"))
    if name == "smollm":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    return pre_tokenizers.Sequence(steps)


@pytest.fixture(scope="module")
def trained():
    """Trained with no splitting, so that its merges cross every boundary that a pattern sets."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, show_progress=False)
    lines = texts.corpus().splitlines(keepends=True) + texts.SAMPLES[:-1] * 20
    tokenizer.train_from_iterator(lines, trainer)
    return json.loads(tokenizer.to_str())["model"]


@pytest.mark.parametrize("name", ["gpt-2", "smollm", "llama-bpe", "qwen2"])
def test_byte_pairs_match_the_tokenizers_package(folder, trained, name):
    vocabulary = dict(trained["vocab"])
    vocabulary.setdefault("Ġtrailing", len(vocabulary))  # No merge leads to it.
    merges = [tuple(pair) for pair in trained["merges"]]
    reference = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=name == "llama-bpe"))
    reference.pre_tokenizer = splitter(name)
    added = ["<|s|>", "<|s|>more", "<é ok>"]
    reference.add_special_tokens(added[:2])
    reference.add_tokens([AddedToken(added[2], normalized=False)])
    model = write_with_tokenizer(
        folder / "pairs.gguf",
        sorted(vocabulary, key=vocabulary.get) + added,
        [1] * len(vocabulary) + [3, 3, 4],
        model="gpt2",
        pre=name,
        merges=[" ".join(pair) for pair in merges],
        bos_token_id=len(vocabulary),
    )
    begin = [len(vocabulary)] if name == "llama-bpe" else []
    text = texts.medley([*added, "<|s"])
    assert tokenize(model, text) == begin + reference.encode(text).ids
    reference.encode_special_tokens = True
    assert tokenize(model, text, "--literal") == begin + reference.encode(text).ids


def sentencepiece_model(path, byte_fallback=True, prefix=True, squeeze=False):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts.corpus().splitlines()),
        model_writer=proto,
        model_type="bpe",
        vocab_size=900,
        normalization_rule_name="identity",
        byte_fallback=byte_fallback,
        add_dummy_prefix=prefix,
        remove_extra_whitespaces=squeeze,
        allow_whitespace_only_pieces=True,
        user_defined_symbols=["<u>", "<u>>"],
        num_threads=1,
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    ids = range(reference.vocab_size())
    tokens = [reference.id_to_piece(i) for i in ids]
    kinds = [2, 3, 3, 4, 4] + [6 if reference.is_byte(i) else 1 for i in ids[5:]]
    keys = {"scores": np.float32([reference.get_score(i) for i in ids]), "bos_token_id": 1}
    keys |= {"add_space_prefix": prefix, "remove_extra_whitespaces": squeeze}
    return write_with_tokenizer(path, tokens, kinds, model="llama", **keys), reference


@pytest.mark.parametrize(
    "options", [{}, {"byte_fallback": False, "squeeze": True}, {"prefix": False}], ids=str
)
def test_sentencepiece_matches_its_package(folder, options):
    model, reference = sentencepiece_model(folder / "pieces.gguf", **options)
    for text in (texts.medley(["<u>", "<u>>", "<s>", "▁"]), "<u> x", "  a  ", " ", ""):
        assert tokenize(model, text, "--literal") == [1, *reference.encode(text)]


def test_sentencepiece_reads_control_tokens_and_writes_text(folder):
    model, reference = sentencepiece_model(folder / "pieces.gguf")
    expected = [1, *reference.encode("one"), 2, *reference.encode("two")]
    assert tokenize(model, "<s>one</s>two") == expected
    result = answer(model, "--prompt", "a", "--temperature", 9, "--seed", 1, "--tokens", 200)
    ids = result["prompt_ids"] + result["token_ids"]
    assert "a" + result["text"] == reference.decode(ids).replace(" ⁇ ", "\ufffd")


def test_a_long_word_takes_no_longer_than_its_length(folder):
    tokens = ["a" * 2**power for power in range(5)]
    merges = [f"{token} {token}" for token in tokens[:-1]]
    keys = {"model": "gpt2", "pre": "qwen2", "merges": merges}
    model = write_with_tokenizer(folder / "word.gguf", tokens, [1] * 5, **keys)
    assert tokenize(model, "a" * (2**18 + 1)) == [4] * 2**14 + [0]
    assert b"cannot spell 2 of its bytes" in llm(model, "--prompt", "aé", "--tokenize").stderr


@pytest.mark.parametrize(
    "keys, status, message",
    [
        ({"model": "bert"}, 3, 'tokenizer "bert"'),
        ({"model": "none"}, 2, "use --token-ids"),
        ({"pre": "falcon"}, 3, 'pre-tokenizer "falcon"'),
        ({"merges": None}, 2, "merges is missing"),
        ({"merges": np.int32([1])}, 2, "should be an array of string"),
        ({"eos_token_id": 258}, 2, "eos_token_id is 258"),
        ({"add_bos_token": True, "bos_token_id": None}, 2, "bos_token_id is missing"),
        ({"model": "llama", "scores": np.float32([0])}, 2, "1 items for 258 tokens"),
        ({"model": "llama", "scores": np.float32([np.nan] * 258)}, 2, "NaN"),
    ],
)
def test_a_bad_vocabulary_is_refused(folder, keys, status, message):
    model = write_byte_model(folder / "bad.gguf", **keys)
    assert message in refusal(model, "--prompt", "a", status=status)
