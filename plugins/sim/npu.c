/* A device that compiles whole partitions into memory of its own, and the types of an NPU. */
#include "sim.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool is_byte(ty_dtype dtype) {
    return dtype == TY_I8 || dtype == TY_U8;
}

/* The scales and offsets of quantised arithmetic are wider, and are compiled in. */
static bool is_parameter(const ty_node *node, uint32_t index) {
    const ty_operand *operand = ty_node_operand(node, index);
    uint32_t epilogue = ty_op_epilogue_start(node->op);
    bool scales =
        node->op == TY_OP_QUANTIZE || node->op == TY_OP_DEQUANTIZE
            ? index > 0
            : epilogue != 0 && index >= epilogue && is_byte(ty_node_input(node, 0)->dtype);
    return scales && (operand->flags & TY_OPERAND_CONSTANT) != 0 &&
           (operand->dtype == TY_F32 || operand->dtype == TY_I32);
}

ty_dtype sim_npu_foreign_type(const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        ty_dtype dtype = ty_node_operand(node, i)->dtype;
        if (!is_byte(dtype) && dtype != TY_F16 && !is_parameter(node, i)) {
            return dtype;
        }
    }
    return 0;
}

static ty_status check_private_tensors(ty_device *device, const ty_partition *partition,
                                       ty_error *error) {
    bool compiles = (device->settings.description.flags & TY_DEVICE_COMPILES) != 0;
    uint64_t code_bytes = partition->node_count * device->settings.code_bytes;
    if (code_bytes > partition->private_bytes) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                          "a partition has no room for its code");
    }
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        const ty_partition_tensor *tensor = &partition->tensors[i];
        bool is_private = (tensor->flags & TY_TENSOR_PRIVATE) != 0;
        bool constant = (tensor->flags & TY_TENSOR_CONSTANT) != 0;
        bool sound =
            is_private ? compiles && tensor->slot == partition->slot_count &&
                             constant == (tensor->data != NULL) &&
                             tensor->offset + tensor->bytes <= partition->private_bytes - code_bytes
                       : !(compiles && constant);
        if (!sound) {
            return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                              "tensor %u breaks the rules for private tensors", i);
        }
    }
    return TY_OK;
}

ty_status sim_compile(ty_executable *executable, ty_error *error) {
    ty_device *device = executable->device;
    const ty_partition *partition = executable->partition;
    uint64_t bytes = partition->private_bytes;
    TY_TRY(check_private_tensors(device, partition, error));
    if (bytes == 0) {
        return TY_OK;
    }
    TY_TRY(sim_check_room(device, bytes, error));
    executable->private_memory = malloc((size_t)bytes);
    if (executable->private_memory == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY,
                       "out of host memory to simulate %s of an executable",
                       ty_bytes_text(bytes).text);
    }
    memset(executable->private_memory, SIM_POISON, (size_t)bytes);
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        const ty_partition_tensor *tensor = &partition->tensors[i];
        if (tensor->data != NULL) {
            memcpy(executable->private_memory + tensor->offset, tensor->data,
                   (size_t)tensor->bytes);
        }
    }
    sim_count_bytes(device, bytes);
    device->counters.private_bytes += bytes;
    return TY_OK;
}
