"""Split files, and the refusal of damaged, hostile and unknown ones."""

import os
import struct

import gguf
import numpy as np
import pytest
from llm_command import refusal, run_ids, write_model
from random_gguf import encode_string


def refused(path, status=2):
    message = refusal(path, "--token-ids", 1, status=status)
    assert str(path.parent) in message
    return message


def header(tensors=0, keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def key(value, name="key"):
    return header(keys=1) + encode_string(name) + value


def tensor(shape=(8,), kind=0, offset=0, name="t"):
    return encode_string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def tensors(*descriptions):
    return header(len(descriptions)) + b"".join(descriptions) + bytes(256)


HOSTILE = {
    "is empty": b"",
    "no GGUF file": b"<!DOCTYPE html>",
    "end of the file": header()[:-1],
    "claims 18446744073709551615 tensors": header(tensors=2**64 - 1),
    "60000 keys at offset 24": header(keys=60000),
    "bytes of text": header(keys=1) + struct.pack("<Q", 2**64 - 8) + bytes(20),
    "key: 2305843009213693952 values": key(struct.pack("<IIQ", 9, 10, 2**61)),
    "key: 1099511627776 values": key(struct.pack("<IIQ", 9, 8, 2**40)),
    "13 is no type": key(struct.pack("<IQ", 13, 0)),
    "nested": key(struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 100000),
    "key appears twice": header(keys=2) + (encode_string("key") + bytes(5)) * 2,
    "alignment is 0": key(struct.pack("<II", 4, 0), "general.alignment"),
    "\\x1b[2J": key(struct.pack("<IQ", 99, 0), "\x1b[2J"),
    "a\\xe2\\x80\\xaeb": key(struct.pack("<IQ", 99, 0), "a\u202eb"),
    "5 axes": tensors(tensor((1,) * 5)),
    "makes it empty": tensors(tensor((0, 4))),
    "larger than 2^48": tensors(tensor((2**32, 2**32))),
    "not whole blocks": tensors(tensor((48,), kind=2)),
    "offset 18446744073709551584": tensors(tensor(offset=2**64 - 32)),
    "cut short": tensors(tensor((1000,))),
    "no multiple of the alignment": tensors(tensor(offset=4)),
    "overlaps": tensors(tensor((16,)), tensor(offset=32, name="u")),
    "tensor t appears twice": tensors(tensor(), tensor(offset=32)),
    "1 to 64 bytes": tensors(tensor(name="x" * 65)),
    "general.architecture is missing": header(),
}
UNKNOWN = {
    "version 1": header(version=1),
    "big-endian": header(version=3 << 24),
    "t: the type IQ2_XS": tensors(tensor((256,), kind=17)),
    "type numbered 4000000000": tensors(tensor(kind=4000000000)),
}


@pytest.mark.parametrize("message", [*HOSTILE, *UNKNOWN])
def test_a_bad_header_is_refused(tmp_path, message):
    path = tmp_path / "model.gguf"
    path.write_bytes((HOSTILE | UNKNOWN)[message])
    assert message in refused(path, 3 if message in UNKNOWN else 2)


def test_a_huge_sparse_file_is_not_read_through(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(key(struct.pack("<IIQ", 9, 8, 2**33)))
    os.truncate(path, 2**37)
    assert "256 MiB" in refused(path)
    path.unlink()


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refused(tmp_path / "pipe")
    assert "No such file" in refused(tmp_path / "absent")


@pytest.mark.parametrize(
    "metadata, status, message",
    [
        ({"general.architecture": "mamba"}, 3, 'architecture "mamba"'),
        ({"llama.expert_count": 8}, 3, "mixture of experts"),
        ({"llama.attention.causal": False}, 3, "llama.attention.causal is false"),
        ({"llama.rope.scaling.type": "longrope"}, 3, '"longrope"'),
        ({"llama.feed_forward_length": np.int32([64, 32])}, 3, "varies"),
        ({"llama.block_count": None}, 2, "llama.block_count is missing"),
        ({"llama.block_count": 2**31}, 2, "llama.block_count is 2147483648"),
        ({"llama.block_count": 2}, 2, "blk.1.attn_norm.weight is missing"),
        ({"llama.block_count": "one"}, 2, "should be an integer"),
        ({"llama.attention.head_count": 0}, 2, "head_count is 0"),
        ({"llama.attention.head_count_kv": 3}, 2, "cannot share"),
        ({"llama.feed_forward_length": 65}, 2, "ffn_gate.weight is 64 by 32"),
        ({"llama.rope.dimension_count": 18}, 2, "dimension_count is 18"),
        ({"llama.rope.freq_base": float("nan")}, 2, "freq_base is nan"),
    ],
)
def test_bad_metadata_is_refused(tmp_path, metadata, status, message):
    assert message in refused(write_model(tmp_path / "model.gguf", metadata=metadata), status)


def test_a_tensor_with_no_role_is_refused(tmp_path):
    extra = ("blk.0.attn_sinks.weight", (2,), "F32")
    model = write_model(tmp_path / "model.gguf", edit=lambda tensors: [*tensors, extra])
    assert extra[0] in refused(model, 3)


def split(whole, **options):
    reader = gguf.GGUFReader(whole)
    writer = gguf.GGUFWriter(whole.with_name("part.gguf"), "llama", split_max_tensors=5, **options)
    for name, field in reader.fields.items():
        if name.startswith("llama."):
            writer.add_key_value(name, field.contents(), field.types[0])
    for item in reader.tensors:
        writer.add_tensor(item.name, item.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(whole.parent.glob("part-*"))


@pytest.mark.parametrize("bare_first", [False, True])
def test_any_part_of_a_split_model_gives_the_whole(tmp_path, bare_first):
    whole = write_model(tmp_path / "whole.gguf")
    parts = split(whole, small_first_shard=bare_first)
    assert len(parts) == 3 + bare_first
    expected, _ = run_ids(whole, [1, 2, 3])
    for part in (parts[0], parts[-1]):
        assert np.array_equal(run_ids(part, [1, 2, 3])[0], expected)


def test_missing_and_misplaced_parts_are_named(tmp_path):
    first, second, third = split(write_model(tmp_path / "whole.gguf"))
    second.unlink()
    assert f"{second}: No such file" in refused(first)
    third.rename(second)
    assert f"{second} says that it is part 3 of 3" in refused(first)
    assert "must end in -00001-of-00003.gguf" in refused(first.rename(tmp_path / "renamed.gguf"))
