"""The C libraries, and the structs that this package passes to them."""

import ctypes
import os
from ctypes import POINTER, c_char, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p

MAX_RANK = 8
FOREVER = c_uint64(2**64 - 1)


class Error(RuntimeError):
    """A failed call. `status` is its ty_status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ErrorRecord(ctypes.Structure):
    _fields_ = (("status", c_int32), ("message", c_char * 2044))


class Port(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("dtype", c_uint32),
        ("name", c_char_p),
        ("rank", c_int32),
        ("flags", c_uint32),
        ("shape", c_int64 * MAX_RANK),
        ("extent_names", c_char_p * MAX_RANK),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("function", c_uint32),
        ("input_count", c_uint32),
        ("output_count", c_uint32),
        ("inputs", POINTER(c_void_p)),
        ("outputs", POINTER(c_void_p)),
        ("scalars", c_void_p),
        ("scalar_count", c_uint32),
        ("reserved", c_uint32),
    )


class PlanOutput(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("dtype", c_uint32),
        ("name", c_char_p),
        ("device", c_char_p),
        ("rank", c_uint32),
        ("reserved", c_uint32),
        ("shape", c_int64 * MAX_RANK),
    )


class NativeMemory(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("device", c_char_p),
        ("device_type", c_uint32),
        ("device_ordinal", c_int32),
        ("address", c_uint64),
        ("strides", c_int64 * MAX_RANK),
    )


def load(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(os.path.join(os.environ.get("TENSORYARD_LIBRARIES", ""), f"lib{name}.so.1"))


core = load("tensoryard")
onnx = load("tensoryard-onnx")


def check(function: "ctypes._NamedFuncPointer", *arguments: object) -> None:
    """Calls a function that returns a status, and whose last parameter is the error."""
    record = ErrorRecord()
    status = function(*arguments, ctypes.byref(record))
    if status != 0:
        raise Error(status, record.message.decode(errors="replace"))


def create(function: "ctypes._NamedFuncPointer", *arguments: object) -> c_void_p:
    """The same for one that gives a handle or a pointer, just before the error."""
    handle = c_void_p()
    check(function, *arguments, ctypes.byref(handle))
    return handle
