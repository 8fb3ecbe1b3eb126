/* Preparing: a partition is held to everything that the ABI and the device's limits promise. */
#include "sim.h"

#include <inttypes.h>
#include <stdlib.h>

/* Bytes of a slot. */
typedef struct extent {
    uint32_t tensor;
    uint32_t slot;
    uint64_t begin;
    uint64_t end;
} extent;

/* Also turns a packed operand into the plain window that it stands for. */
static ty_status check_operand(ty_device *device, const ty_partition *partition,
                               const ty_node *node, uint32_t index, const ty_support *support,
                               extent *out_extent, ty_error *error) {
    ty_operand *operand = (ty_operand *)&node->operands[index];
    bool output = index >= node->input_count;
    if (operand->tensor >= partition->tensor_count) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "%s uses tensor %u of %u", node->name,
                          operand->tensor, partition->tensor_count);
    }
    const ty_partition_tensor *tensor = &partition->tensors[operand->tensor];
    if (output && (tensor->flags & TY_TENSOR_CONSTANT) != 0) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "%s writes a constant", node->name);
    }
    if (operand->packing != 0) {
        if (output || operand->packing != support->packing[index].layout) {
            return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                              "operand %u of %s has a packing that was not asked for", index,
                              node->name);
        }
        *operand = sim_packed_window(operand);
    }
    int64_t begin = 0;
    int64_t end = 0;
    ty_operand_range(operand, &begin, &end);
    if (begin < 0 || (uint64_t)ty_dtype_bytes(operand->dtype, end) > tensor->bytes) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                          "operand %u of %s spans elements %" PRId64 " to %" PRId64
                          ", outside its tensor of %" PRIu64 " bytes",
                          index, node->name, begin, end, tensor->bytes);
    }
    uint64_t span = ty_operand_span(operand);
    uint64_t limit = device->settings.description.max_binding;
    if (limit != 0 && span > limit) {
        return sim_refuse(device, error, TY_OVER_LIMIT,
                          "operand %u of %s spans %" PRIu64 " bytes, above max_binding, %" PRIu64,
                          index, node->name, span, limit);
    }
    if (span > device->counters.largest_binding) {
        device->counters.largest_binding = span;
    }
    uint64_t start = tensor->offset + (uint64_t)ty_dtype_bytes(operand->dtype, begin);
    *out_extent = (extent){operand->tensor, tensor->slot, start, start + span};
    return TY_OK;
}

/* Windows on one tensor may interleave without touching, so only different tensors are compared. */
static ty_status check_overlaps(ty_device *device, const ty_node *node, const extent *extents,
                                uint32_t count, ty_error *error) {
    for (uint32_t written = node->input_count; written < count; written++) {
        for (uint32_t other = 0; other < written; other++) {
            const extent *a = &extents[written];
            const extent *b = &extents[other];
            if (a->tensor != b->tensor && a->slot == b->slot && a->begin < b->end &&
                b->begin < a->end) {
                return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                                  "what %s writes overlaps its operand %u", node->name, other);
            }
        }
    }
    return TY_OK;
}

static ty_status check_abilities(ty_device *device, const ty_partition *partition,
                                 const ty_node *node, ty_error *error) {
    uint32_t needs = 0;
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = &node->operands[i];
        needs |= ty_operand_is_dynamic(operand) ? TY_DEVICE_SCALARS : 0U;
        needs |= partition->tensors[operand->tensor].flags & TY_TENSOR_STATE ? TY_DEVICE_STATE : 0U;
    }
    for (uint32_t i = 0; i < node->program_length; i++) {
        needs |= node->program[i].opcode == TY_EXPR_SCALAR ? TY_DEVICE_SCALARS : 0U;
    }
    if (node->op == TY_OP_UPDATE && node->attributes.update.scalar != 0) {
        needs |= TY_DEVICE_SCALARS;
    }
    uint32_t lacks = needs & ~device->settings.description.flags;
    if (lacks != 0) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "%s uses %s, which it does not take",
                          node->name, lacks & TY_DEVICE_STATE ? "state" : "run-time scalars");
    }
    return TY_OK;
}

static ty_status check_node(ty_device *device, const ty_partition *partition,
                            const ty_partition_node *entry, ty_error *error) {
    const ty_node *node = entry->node;
    ty_support support = {.struct_size = sizeof support};
    sim_judge(&device->settings, node, &support);
    if (!support.supported) {
        return sim_refuse(device, error, TY_UNSUPPORTED, "%s was declined: %s", node->name,
                          support.reason);
    }
    extent extents[TY_MAX_INPUTS + TY_MAX_OUTPUTS + 1] = {0};
    uint32_t count = node->input_count + node->output_count;
    for (uint32_t i = 0; i < count; i++) {
        TY_TRY(check_operand(device, partition, node, i, &support, &extents[i], error));
    }
    if (support.scratch_bytes != 0) {
        uint32_t number = entry->scratch_tensor - 1;
        if (number >= partition->tensor_count ||
            partition->tensors[number].bytes < support.scratch_bytes) {
            return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                              "%s lacks its %" PRIu64 " bytes of scratch", node->name,
                              support.scratch_bytes);
        }
        const ty_partition_tensor *scratch = &partition->tensors[number];
        extents[count++] = (extent){number, scratch->slot, scratch->offset,
                                    scratch->offset + support.scratch_bytes};
    }
    TY_TRY(check_overlaps(device, node, extents, count, error));
    return check_abilities(device, partition, node, error);
}

/* Checks the tensors in the first `slot_count` slots. */
static ty_status check_tensors(ty_device *device, const ty_partition *partition,
                               const ty_address *slots, uint32_t slot_count, ty_error *error) {
    uint64_t alignment = device->settings.description.alignment;
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        const ty_partition_tensor *tensor = &partition->tensors[i];
        if (tensor->slot >= partition->slot_count && (tensor->flags & TY_TENSOR_PRIVATE) == 0) {
            return sim_refuse(device, error, TY_INVALID_ARGUMENT, "tensor %u is in slot %u of %u",
                              i, tensor->slot, partition->slot_count);
        }
        if (tensor->slot >= slot_count) {
            continue;
        }
        ty_address address = ty_partition_address(partition, slots, i);
        sim_buffer *buffer = NULL;
        TY_TRY(sim_buffer_find(device, address, tensor->bytes, &buffer, error));
        if (address.offset % alignment != 0) {
            return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                              "tensor %u starts at %" PRIu64 ", not a multiple of %" PRIu64, i,
                              address.offset, alignment);
        }
    }
    return TY_OK;
}

ty_status sim_check_submission(ty_device *device, const ty_executable *executable,
                               const ty_submission *submission, ty_error *error) {
    const ty_partition *partition = executable->partition;
    if (executable->device != device || executable->retired) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                          "an executable is retired, or belongs to another device");
    }
    if (submission->scalar_count < partition->scalar_count) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "a submission has %u scalars of %u",
                          submission->scalar_count, partition->scalar_count);
    }
    for (uint32_t i = 0; i < partition->fixed_slot_count; i++) {
        if (submission->slots[i].buffer != partition->fixed_slots[i].buffer ||
            submission->slots[i].offset != partition->fixed_slots[i].offset) {
            return sim_refuse(device, error, TY_INVALID_ARGUMENT, "fixed slot %u has moved", i);
        }
    }
    return check_tensors(device, partition, submission->slots, partition->slot_count, error);
}

static ty_status reject_late(const ty_device *device, const ty_partition *partition,
                             ty_error *error) {
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < partition->node_count; i++) {
        const ty_node *node = ty_partition_node_at(partition, i)->node;
        if (sim_op_set_has(&device->settings.rejected, node->op)) {
            partition->out_rejected[i] = 1;
            status = ty_fail(error, TY_UNSUPPORTED, "%s is rejected: %s is among its rejected_ops",
                             node->name, ty_op_name(node->op));
        }
    }
    return status;
}

static ty_status accept_partition(ty_device *device, const ty_partition *given,
                                  ty_executable *executable, ty_error *error) {
    const ty_partition *clone = executable->partition;
    TY_TRY(sim_admit(device, SIM_PREPARE, error));
    if (given->retired != NULL) {
        if (given->retired->device != device || given->retired->references != 1) {
            return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                              "a retired executable is busy, or belongs to another device");
        }
        given->retired->retired = true;
        device->counters.retired_offers++;
    }
    TY_TRY(check_tensors(device, clone, clone->fixed_slots, clone->fixed_slot_count, error));
    for (uint32_t i = 0; i < clone->node_count; i++) {
        TY_TRY(check_node(device, clone, &clone->nodes[i], error));
    }
    TY_TRY(reject_late(device, given, error));
    TY_TRY(sim_compile(executable, error));
    device->counters.prepares++;
    device->counters.executables++;
    return TY_OK;
}

ty_status sim_prepare(ty_device *device, const ty_partition *partition,
                      ty_executable **out_executable, ty_error *error) {
    ty_executable *executable = malloc(sizeof *executable);
    if (executable == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for an executable");
    }
    *executable = (ty_executable){.device = device, .references = 1};
    ty_status status = ty_partition_clone(partition, &executable->partition, error);
    if (status == TY_OK) {
        sim_lock(device);
        status = accept_partition(device, partition, executable, error);
        sim_unlock(device);
    }
    if (status != TY_OK) {
        free(executable->partition);
        free(executable);
        return status;
    }
    *out_executable = executable;
    return TY_OK;
}

void sim_executable_unreference(ty_executable *executable) {
    if (--executable->references == 0) {
        free(executable->private_memory);
        free(executable->partition);
        free(executable);
    }
}

void sim_executable_release(ty_device *device, ty_executable *executable) {
    sim_lock(device);
    if (executable->references > 1) {
        sim_report_misuse(device, NULL, TY_INVALID_ARGUMENT,
                          "an executable was released while it is pending");
    }
    sim_counters *counters = &executable->device->counters;
    counters->executables--;
    counters->bytes -= executable->partition->private_bytes;
    counters->private_bytes -= executable->partition->private_bytes;
    sim_executable_unreference(executable);
    sim_unlock(device);
}
