/* Finds kernels in the device's code object, and launches them. */
#include "calls.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(gpu_arguments) <= AMD_ARGUMENT_BYTES, "a call holds any kernel's arguments");
_Static_assert(sizeof(amd_parameters) <= 4096, "the runtime passes no more to a kernel");

/* A function's `module` is its translated program, if it has one. */
ty_status hip_load(const ty_device *device, gpu_function *function, ty_error *error) {
    const hip_device *own = device->own;
    const gpu_kernel *key = &function->key;
    hipFunction_t handle = NULL;
    ty_status status =
        DEVICE_CALL(device, error, hipModuleGetFunction, &handle, own->module, key->name);
    if (status != TY_OK) {
        ty_error_prefix(error, "finding the kernel %s", key->name);
        return status;
    }
    amd_program *program = NULL;
    if (key->program.length > 0) {
        program = malloc(sizeof *program);
        if (program == NULL) {
            return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a program");
        }
        hip_translate_program(&key->program, program);
    }
    function->handle = handle;
    function->module = program;
    return TY_OK;
}

void hip_unload(const ty_device *device, gpu_function *function) {
    (void)device;
    free(function->module);
}

/* The runtime reads as many parameters as the kernel declares. */
void hip_call_init(hip_call *call, const gpu_command *command) {
    const gpu_function *function = command->function;
    amd_parameters *parameters = &call->parameters;
    memset(parameters, 0, sizeof *parameters);
    memcpy(parameters->call.arguments, &command->arguments, sizeof command->arguments);
    amd_settings *settings = &parameters->call.settings;
    memcpy(settings->constants, function->key.constants, sizeof settings->constants);
    settings->first_block = command->first_block;
    settings->blocks = command->blocks;
    settings->threads = command->threads;
    if (function->module != NULL) {
        parameters->program = *(const amd_program *)function->module;
        memcpy(parameters->program.words, &command->words, sizeof command->words);
    }
    call->pointers[0] = &parameters->call;
    call->pointers[1] = &parameters->program;
    call->node = (hipKernelNodeParams){
        .func = function->handle,
        .gridDim = {command->blocks, 1, 1},
        .blockDim = {command->threads, 1, 1},
        .sharedMemBytes = command->shared_bytes,
        .kernelParams = call->pointers,
    };
}

ty_status hip_launch(const ty_device *device, gpu_queue *queue, gpu_command *command,
                     bool follows_kernel, ty_error *error) {
    (void)follows_kernel;
    hip_call call;
    hip_call_init(&call, command);
    return DEVICE_CALL(device, error, hipModuleLaunchKernel, call.node.func, command->blocks, 1, 1,
                       command->threads, 1, 1, command->shared_bytes, (hipStream_t)queue,
                       call.pointers, NULL);
}
