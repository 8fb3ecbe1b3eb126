"""One ONNX model on the machine's devices."""

import ctypes
import os
import weakref
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_int32, c_uint64, c_void_p, sizeof
from typing import Any

from .library import FOREVER, Call, PlanOutput, Port, check, core, create, onnx
from .tensor import HOST, Tensor, borrow, stream_code

PLAN_TEXT = 1


def take_text(text: c_void_p) -> str:
    result = ctypes.string_at(text).decode(errors="replace")
    core.ty_text_release(text)
    return result


def port_names(model: c_void_p, role: str) -> list[str]:
    names = []
    for index in range(getattr(core, f"ty_model_{role}_count")(model, 0)):
        port = Port(sizeof(Port))
        check(getattr(core, f"ty_model_{role}"), model, 0, index, byref(port))
        names.append(port.name.decode())
    return names


def handles_of(tensors: list[Any]) -> "ctypes.Array[c_void_p]":
    return (c_void_p * len(tensors))(*(tensor and tensor.handle for tensor in tensors))


class Session:
    """`settings` are SECTION.KEY: VALUE, over the machine's own. For one thread at a time."""

    def __init__(
        self, path: str | os.PathLike[str], settings: Mapping[str, object] | None = None
    ) -> None:
        config = self.own(core.ty_config_release, create(core.ty_config_create))
        check(core.ty_config_load_machine, config)
        for key, value in (settings or {}).items():
            check(core.ty_config_set, config, key.encode(), str(value).encode())
        self.context = self.own(core.ty_context_release, create(core.ty_context_create, config))
        model = self.own(core.ty_model_release, create(onnx.ty_onnx_load, os.fsencode(path)))
        self.input_names = port_names(model, "input")
        self.output_names = port_names(model, "output")
        self.handle = create(core.ty_session_create, self.context, model, None)
        self.cancel_flag = c_int32()
        # The flag must outlive the session, whose release waits for pending runs.
        weakref.finalize(
            self, lambda h, _: core.ty_session_release(h), self.handle, self.cancel_flag
        )
        check(core.ty_session_set_cancel_flag, self.handle, byref(self.cancel_flag))
        self.last_run = c_uint64()

    def own(self, release: Any, handle: c_void_p) -> c_void_p:
        weakref.finalize(self, release, handle)
        return handle

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any] | None = None,
        stream: int | None = None,
    ) -> dict[str, Tensor]:
        """Takes anything that has `__dlpack__`, and writes into `outputs` where they are given.

        Other outputs are allocated where the inputs are. With inputs on a GPU and a `stream`, such
        as `torch.cuda.current_stream().cuda_stream`, the run is work on that stream, and this does
        not wait for it.
        """
        outputs = outputs or {}
        if set(inputs) != set(self.input_names) or not set(outputs) <= set(self.output_names):
            raise ValueError(f"the model takes {self.input_names}, and gives {self.output_names}")
        given = [borrow(self.context, inputs[name], stream) for name in self.input_names]
        results = [
            borrow(self.context, outputs[name], stream) if name in outputs else None
            for name in self.output_names
        ]
        slots = handles_of(results)
        call = Call(sizeof(Call), 0, len(given), len(results), handles_of(given), slots)
        places = [tensor.memory() for tensor in given + results if tensor is not None]
        gpu = next((place for place in places if place.device_type != HOST), None)
        self.cancel_flag.value = 0
        if gpu is None:
            check(core.ty_session_call, self.handle, byref(call))
        else:
            self.create_missing(call, results, gpu.device)
            arguments = (gpu.device, c_void_p(stream), byref(self.last_run))
            check(core.ty_session_submit_on, self.handle, byref(call), *arguments)
            if stream is None:
                self.wait()
        made = [tensor or Tensor(c_void_p(slots[i])) for i, tensor in enumerate(results)]
        if gpu is not None and stream is not None:
            for tensor in made:
                tensor.stream, tensor.wait = stream_code(gpu.device_type, stream), self.wait
        return dict(zip(self.output_names, made, strict=True))

    def create_missing(self, call: Call, results: list[Tensor | None], device: bytes) -> None:
        """Their shapes come from a dry run, so passing `outputs` is faster."""
        if all(results):
            return
        plan = c_void_p()
        try:
            check(core.ty_session_plan, self.handle, byref(call), byref(plan))
            for index in (index for index, tensor in enumerate(results) if tensor is None):
                output = PlanOutput(sizeof(PlanOutput))
                check(core.ty_plan_get_output, plan, index, byref(output))
                form = (output.dtype, output.rank, output.shape)
                handle = create(core.ty_tensor_create_on, self.context, c_char_p(device), *form)
                results[index], call.outputs[index] = Tensor(handle), handle
        finally:
            core.ty_plan_release(plan)

    def wait(self) -> None:
        """Waits for the runs on streams, and raises the failure of any."""
        if self.last_run.value != 0:
            check(core.ty_session_wait, self.handle, self.last_run, FOREVER)

    def cancel(self) -> None:
        """From another thread: makes the `run` in progress raise."""
        self.cancel_flag.value = 1

    def plan(self) -> str:
        """What the latest run put where, and why."""
        core.ty_session_last_plan.restype = c_void_p
        plan = c_void_p(core.ty_session_last_plan(self.handle))
        try:
            return take_text(create(core.ty_plan_report, plan, PLAN_TEXT))
        finally:
            core.ty_plan_release(plan)

    def begin_trace(self) -> None:
        check(core.ty_session_trace_begin, self.handle)

    def end_trace(self) -> str:
        """The runs since `begin_trace`, as Chrome trace JSON."""
        return take_text(create(core.ty_session_trace_end, self.handle))
