"""Tensors, which pass to and from other libraries as DLPack capsules."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p, py_object
from typing import Any

from .library import NativeMemory, check, core, create

HOST = 1
CUDA = 2
VERSIONED = b"dltensor_versioned"
UNVERSIONED = b"dltensor"
# A capsule keeps a pointer to its name, so these must last.
USED = {VERSIONED: b"used_dltensor_versioned", UNVERSIONED: b"used_dltensor"}
DELETER_OFFSET = {VERSIONED: 16, UNVERSIONED: 56}

Destructor = ctypes.CFUNCTYPE(None, c_void_p)


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


# These take addresses, since a capsule that is being destroyed may gain no reference.
capsule_has_name = python_function("PyCapsule_IsValid", c_int, c_void_p, c_char_p)
capsule_pointer = python_function("PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)
capsule_rename = python_function("PyCapsule_SetName", c_int, c_void_p, c_char_p)
capsule_create = python_function("PyCapsule_New", py_object, c_void_p, c_char_p, Destructor)


@Destructor
def delete_if_unused(capsule: int) -> None:
    for name, offset in DELETER_OFFSET.items():
        if capsule_has_name(capsule, name):
            managed = capsule_pointer(capsule, name)
            Destructor.from_address(managed + offset)(managed)


class Tensor:
    """A result, for `numpy.from_dlpack` or `torch.from_dlpack`."""

    def __init__(self, handle: c_void_p) -> None:
        self.handle = handle
        self.release = weakref.finalize(self, core.ty_tensor_release, handle)
        # Set while a run on a stream may still be writing it.
        self.stream: int | None = None
        self.wait: Callable[[], None] | None = None

    def memory(self) -> NativeMemory:
        memory = NativeMemory(ctypes.sizeof(NativeMemory))
        check(core.ty_tensor_native, self.handle, ctypes.byref(memory))
        return memory

    def __dlpack_device__(self) -> tuple[int, int]:
        memory = self.memory()
        return memory.device_type, memory.device_ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a Tensoryard tensor is only shared, never copied")
        if self.wait is not None and stream not in (self.stream, -1):
            self.wait()
        if max_version is not None and max_version[0] >= 1:
            name, export = VERSIONED, core.ty_tensor_to_dlpack
        else:
            name, export = UNVERSIONED, core.ty_tensor_to_dlpack_unversioned
        capsule = capsule_create(create(export, self.handle), name, delete_if_unused)
        # A library that refuses it drops it with an exception set, which a destructor written in
        # Python does not survive. A finalizer runs with that exception put aside.
        weakref.finalize(self, id, capsule)
        return capsule


def stream_code(device_type: int, stream: int | None) -> int | None:
    """How DLPack names a stream: CUDA's default one is 1, and the host has none."""
    if device_type == HOST:
        return None
    return stream or int(device_type == CUDA)


def borrow(context: c_void_p, array: Any, stream: int | None) -> Tensor:
    """Its owner makes `stream` wait for whatever is still writing it."""
    code = stream_code(array.__dlpack_device__()[0], stream)
    try:
        capsule = array.__dlpack__(stream=code, max_version=(1, 0))
    except TypeError:  # A library from before DLPack 1.0.
        capsule = array.__dlpack__(stream=code)
    if capsule_has_name(id(capsule), VERSIONED):
        name, take = VERSIONED, core.ty_tensor_from_dlpack
    else:
        name, take = UNVERSIONED, core.ty_tensor_from_dlpack_unversioned
    handle = create(take, context, c_void_p(capsule_pointer(id(capsule), name)))
    capsule_rename(id(capsule), USED[name])
    return Tensor(handle)
