""".npy files as people save them, through a model that returns its input."""

import io

import numpy as np
import pytest
from command import refusal, save_model, tensoryard
from onnx import TensorProto, helper

VALUES = np.arange(24).reshape(2, 3, 4) * 37 % 101


def arguments_for(folder, contents, element_type, rank=3):
    shape = [f"n{axis}" for axis in range(rank)]
    model = save_model(
        folder / "identity.onnx",
        [helper.make_node("Identity", ["x"], ["y"])],
        [("x", element_type, shape)],
        [("y", element_type, shape)],
    )
    (folder / "x.npy").write_bytes(contents)
    return "run", model, "--input", f"x={folder / 'x.npy'}", "--output-dir", folder


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


def check_round_trip(folder, contents, array):
    native = array.dtype.newbyteorder("=")
    element_type = helper.np_dtype_to_tensor_dtype(native)
    tensoryard(*arguments_for(folder, contents, element_type, array.ndim))
    np.testing.assert_array_equal(
        np.load(folder / "output_0.npy"), array.astype(native), strict=True
    )


@pytest.mark.parametrize("code", "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 b1 c8".split())
def test_every_type_big_endian_and_in_fortran_order(tmp_path, code):
    array = np.asfortranarray((VALUES * (1 + 2j) if code == "c8" else VALUES).astype(">" + code))
    check_round_trip(tmp_path, saved(array), array)


@pytest.mark.parametrize(
    ("version", "shape"), [((1, 0), ()), ((2, 0), (5,)), ((3, 0), (2, 3)), ((1, 0), (2, 0))]
)
def test_every_header_version_and_odd_shapes(tmp_path, version, shape):
    array = np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
    check_round_trip(tmp_path, saved(array, version), array)


def test_a_header_from_another_writer(tmp_path):
    array = VALUES.astype("<f4")
    header = '{"shape":(2L,3L, 4L,),"fortran_order":False,"descr":"<f4"}\n'
    check_round_trip(tmp_path, with_header(header, array.tobytes()), array)


def test_bf16_is_read_from_f32_or_opaque_pairs_and_saved_as_f32(tmp_path):
    array = VALUES.astype(np.float32)
    pairs = (array.view(np.uint32) >> 16).astype(np.uint16).view("V2")
    for contents in (saved(array), saved(pairs)):
        tensoryard(*arguments_for(tmp_path, contents, TensorProto.BFLOAT16))
        np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), array, strict=True)


GOOD = saved(VALUES.astype(np.float32))
SHAPED = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
DAMAGED = {
    "not a .npy file": b"1.0,2.0\n",
    "zip archive": b"PK\x03\x04" + bytes(60),
    "it is truncated": GOOD[:40],
    "takes 96 bytes, and 92 follow": GOOD[:-4],
    "more than one array": GOOD + GOOD,
    "version 9": GOOD[:6] + b"\x09" + GOOD[7:],
    "pickled": saved(np.array([{}])),
    "structured": saved(np.zeros(2, [("a", "f4")])),
    "<U1": saved(np.array(["a"])),
    "more than 8 axes": saved(np.zeros((1,) * 9, np.float32)),
    "not a count": with_header(SHAPED % "(-1,)"),
    "over the limit": with_header(SHAPED % f"({2**62}, 64)"),
    "takes 4398046511104 bytes": with_header(SHAPED % f"({2**40},)"),
    "needs descr": with_header("{'shape': ()}"),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, cause):
    message = refusal(*arguments_for(tmp_path, DAMAGED[cause], TensorProto.FLOAT))
    assert "x.npy" in message and cause in message
